// Finds out, without building a model, whether it could be served.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/load/file_read.hpp"
#include "embshard/detail/load/load_tables.hpp"
#include "embshard/detail/load/model_outputs.hpp"
#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard::detail {

/// Builds the map as loading would. If there are buckets it takes some at a time, so that memory stays bounded.
inline void check_virtual_ids(const virtual_source& ids) {
  constexpr std::uint64_t rows_at_once = 1 << 22;
  if (!ids.space.buckets) return void(index_of_rows(ids, {0, ids.rows}));
  std::uint64_t first = 0;
  for (const std::uint64_t end : ids.space.buckets->starts) {
    if (end != first && (end - first >= rows_at_once || end == ids.rows))
      index_of_rows(ids, {std::exchange(first, end), end});
  }
}

/// All that can be checked without reading rows.
inline void check_servable(const std::vector<table_config>& model) {
  std::vector<std::pair<std::string, const table_use*>> uses;
  for (const table_config& table : model) {
    const matrix_source& source = table.source;
    naming_table(source.name, [&] {
      check_dim(source.dim);
      check_has_ids_for_rows(source);
      check_not_outdated(table);
      const bool is_virtual = source.ids != nullptr;
      check_use(source.name, table.use, source.format, source.dim, id_count_of(source), is_virtual);
      if (is_virtual && !table.use.rules.pruning.is_identity())
        fail(errc::invalid_argument, "a virtual table takes no pruning map");
      if (is_virtual) check_virtual_ids(*source.ids);
      table.use.rules.pruning.for_each([&](std::int64_t id, std::int64_t row) {
        if (row != -1 && static_cast<std::uint64_t>(row) >= source.rows)
          fail(errc::bad_id, "its pruning map gives id ", id, " row ", row, ", but it has ", source.rows, " rows");
      });
    });
    uses.emplace_back(source.name, &table.use);
  }
  outputs_of(uses);
}

/// The same source, whose `read` throws at a row with a scale or bias that is not finite.
inline matrix_source refusing_bad_scales(matrix_source source) {
  const row_size size = source.format.size(source.dim);
  const bool is_of_blocks = source.format.bits == 0 && source.format.name != opaque::name();
  if ((size.params == 0 && !is_of_blocks) || !source.read) return source;
  source.read = [given = source, decode = source.format.decode, size, dim = source.dim, is_of_blocks,
                 has_blocks = source.format.bits == 0 || size.params != source.format.size(1).params](
                    std::uint64_t first, std::span<std::byte> out) {
    read_checked(given, first, out);
    const std::vector<std::byte> zeros(size.codes);
    std::vector<float> values;
    const auto decodes = [&](const std::byte* codes, const std::byte* params, std::size_t columns) {
      values.resize(columns);
      decode({codes, params}, values);
      return std::all_of(values.begin(), values.end(), [](float value) { return is_finite(value); });
    };
    for (std::size_t row = 0; row < out.size() / size.total(); ++row) {
      const std::byte *codes = &out[row * size.total()], *params = codes + size.codes;
      // Codes of zero test the parameters alone, and one column is enough for those of a whole row.
      if ((is_of_blocks || !decodes(zeros.data(), params, has_blocks ? dim : 1)) && !decodes(codes, params, dim))
        fail(errc::bad_value, "row ", first + row, " has a scale or bias that is not finite");
    }
  };
  return source;
}

}  // namespace embshard::detail
