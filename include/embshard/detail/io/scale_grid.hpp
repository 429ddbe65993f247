// Which of a table's codes each entry of a scale tensor serves. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/io/model_config.hpp"
#include "embshard/detail/io/stored_tensor.hpp"

namespace embshard::detail {

/// A scale, or a zero point, for each block of a table. The last blocks may be short.
struct scale_grid {
  matrix_source entries;
  block_shape block;
  std::uint64_t first_entry = 0;  ///< The row of `entries` that serves the table's first.
  unsigned divisor = 1;           ///< The `SCB` of bitsandbytes is a row's largest value, whose code is 127.

  /// The rows of `entries` that serve some of the table's.
  [[nodiscard]] index_range entries_for(index_range rows) const {
    return {first_entry + rows.begin / block.rows, first_entry + ceil_div(rows.end, block.rows)};
  }

  /// For each of `rows`, one value for each block of columns.
  [[nodiscard]] std::vector<float> values_for(index_range rows) const {
    const std::vector<float> read = floats_of_rows(entries, entries_for(rows));
    std::vector<float> values;
    values.reserve(rows.size() * entries.dim);
    for (std::uint64_t row = rows.begin; row < rows.end; ++row) {
      const std::size_t start = (row / block.rows - rows.begin / block.rows) * entries.dim;
      for (std::size_t i = 0; i < entries.dim; ++i) values.push_back(read[start + i] / static_cast<float>(divisor));
    }
    return values;
  }

  [[nodiscard]] std::string described() const {
    return concat(" blocks ", block.rows, " ", block.columns, " from ", first_entry, " over ", divisor);
  }
};

inline bool is_cut_into(std::uint64_t extent, std::uint64_t block, std::uint64_t count) {
  return block != 0 && (extent - 1) / block + 1 == count;
}

/// The size of the blocks that cut `extent` into `count`, or 0 if that does not follow. Writers either cut evenly, or
/// by a power of two with a short last block. If both fit, only FP8 has a rule, which is 128.
inline std::uint64_t block_size_for(std::uint64_t extent, std::uint64_t count, bool is_fp8) {
  if (count == 1) return extent;
  const std::uint64_t even = ceil_div(extent, count), power = std::bit_ceil(even);
  if (!is_cut_into(extent, power, count)) return extent % count == 0 ? even : 0;
  return extent % count != 0 || power == even || (is_fp8 && power == 128) ? power : 0;
}

/// For codes of shape `[rows, layers, width]`, the blocks must not straddle layers. Returns 0 if they would.
inline std::uint64_t block_in_layers(const std::vector<std::uint64_t>& codes,
                                     const std::vector<std::uint64_t>& scales) {
  if (scales.size() > 3 || scales[1] != codes[1]) return 0;
  const std::uint64_t count = scales.size() == 3 ? scales[2] : 1;
  return codes[2] % count == 0 ? codes[2] / count : 0;
}

/// The blocks that `scales` has an entry for. `codes` is not empty. `columns` is their width, if the caller knows it.
inline block_shape blocks_of(const stored_tensor& codes, const stored_tensor& scales, std::uint64_t columns) {
  const auto refuse = [&](const auto&... parts) {
    fail(errc::size_mismatch, scales.described(), ", which does not say which of the ", codes.rows(), " rows and ",
         codes.columns(), " columns of '", codes.name, "' each entry serves", parts...);
  };
  if (scales.bytes == 0 || (scales.shape.size() == 1 && scales.rows() != 1 && scales.rows() != codes.rows()))
    refuse(": give it one entry for all, for each piece, for each row, or for each block in two dimensions");
  if (codes.shape.size() == 3 && scales.rows() != 1 && scales.rows() != codes.rows()) refuse();
  if (columns != 0 && !is_cut_into(codes.columns(), columns, scales.columns()))
    refuse(" if ", columns, " columns share a scale");
  if (columns == 0 && scales.columns() != 1) {
    if (codes.shape.size() == 3) columns = block_in_layers(codes.shape, scales.shape);
    if (codes.shape.size() == 3 ? columns == 0 : scales.shape[1] != scales.columns()) refuse();
  }
  const bool is_fp8 = codes.dtype != "I8";
  block_shape block{block_size_for(codes.rows(), scales.rows(), is_fp8),
                    columns != 0 ? columns : block_size_for(codes.columns(), scales.columns(), is_fp8)};
  const bool is_plain =
      (scales.rows() == 1 || scales.rows() == codes.rows()) && (columns != 0 || scales.columns() == 1);
  if (is_plain) return block;
  for (const block_shape& stated : configured_blocks(system::directory_of(codes.parts[0].file->path()))) {
    if (is_cut_into(codes.rows(), stated.rows, scales.rows()) &&
        is_cut_into(codes.columns(), stated.columns, scales.columns()))
      return {std::min(stated.rows, codes.rows()), columns != 0 ? columns : stated.columns};
  }
  if (block.rows == 0 || block.columns == 0)
    refuse(R"(: put {"quantization_config": {"weight_block_size": [ROWS, COLUMNS]}} in a config.json beside it)");
  return block;
}

}  // namespace embshard::detail
