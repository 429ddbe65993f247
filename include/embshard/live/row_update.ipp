// The definitions for row_update.hpp.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "embshard/live/row_update.hpp"

namespace embshard {

EMBSHARD_INLINE row_update& row_update::set(const std::string& table, index_span ids, const matrix_source& values) {
  return set(table, ids, values, {0, dim_of(table)});
}

EMBSHARD_INLINE row_update& row_update::set(const std::string& table, index_span ids, const matrix_source& values,
                                            index_range columns) {
  const std::size_t index = detail::index_of(*schema_, table);
  detail::naming_table(
      table, [&, this] { tables_.try_emplace(index, (*schema_)[index]).first->second.add(ids, values, columns); });
  return *this;
}

EMBSHARD_INLINE row_update& row_update::set(const weight_route& route, std::size_t trainer_shard, index_span ids,
                                            std::span<const float> values) {
  route.split(trainer_shard, ids, values,
              [&, this](std::size_t /*owner*/, index_span own, index_range columns, std::span<const float> piece) {
                set(route.table(), own, matrix(route.table(), piece, columns.size()), columns);
              });
  return *this;
}

EMBSHARD_INLINE std::size_t row_update::dim_of(const std::string& table) const {
  return (*schema_)[detail::index_of(*schema_, table)].dim;
}

}  // namespace embshard
