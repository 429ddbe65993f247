// The definitions for virtual_table.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/serving/virtual_table.hpp"

namespace embshard {
namespace detail {

inline std::vector<std::int64_t> ids_for_rows(index_span ids, std::uint64_t rows) {
  if (ids.size() != rows) fail(errc::size_mismatch, "there are ", ids.size(), " ids for ", rows, " rows");
  std::vector<std::int64_t> copy(ids.size());
  for (std::size_t row = 0; row < copy.size(); ++row) copy[row] = id_at(ids, row);
  return copy;
}

}  // namespace detail

EMBSHARD_INLINE matrix_source virtual_matrix(matrix_source weight, index_span weight_id, index_span bucket,
                                             std::uint64_t id_count) {
  detail::naming_table(weight.name, [&] {
    std::vector<std::int64_t> ids = detail::ids_for_rows(weight_id, weight.rows);
    weight.ids = detail::virtual_source_of({detail::id_buckets(id_count, bucket, weight.rows)}, std::move(ids));
  });
  return weight;
}

EMBSHARD_INLINE matrix_source virtual_matrix(matrix_source weight, index_span ids, std::optional<std::int64_t> no_id) {
  detail::naming_table(
      weight.name, [&] { weight.ids = detail::virtual_source_of({}, detail::ids_for_rows(ids, weight.rows), no_id); });
  return weight;
}

EMBSHARD_INLINE matrix_source empty_virtual_matrix(std::string name, std::size_t dim) {
  return virtual_matrix(detail::naming_table(name, [&] { return matrix(name, std::span<const float>(), dim); }), {});
}

}  // namespace embshard
