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
  return with_rows_of(table, [&](detail::staged_rows& staged) { staged.add(ids, values, columns); });
}

EMBSHARD_INLINE row_update& row_update::set(const weight_route& route, std::size_t trainer_shard, index_span ids,
                                            std::span<const float> values) {
  route.split(trainer_shard, ids, values,
              [&, this](std::size_t /*owner*/, index_span own, index_range columns, std::span<const float> piece) {
                set(route.table(), own, matrix(route.table(), piece, columns.size()), columns);
              });
  return *this;
}

EMBSHARD_INLINE row_update& row_update::erase(const std::string& table, index_span ids) {
  return with_rows_of(table, [&](detail::staged_rows& staged) { staged.erase(ids); });
}

EMBSHARD_INLINE row_update& row_update::assign(const std::string& table, index_span ids, index_span rows) {
  return with_rows_of(table, [&](detail::staged_rows& staged) { staged.assign(ids, rows); });
}

EMBSHARD_INLINE row_update& row_update::set_rows(const std::string& table, index_span rows,
                                                 const matrix_source& values) {
  return with_rows_of(table, [&](detail::staged_rows& staged) { staged.add_by_row(rows, values); });
}

EMBSHARD_INLINE row_update& row_update::with_rows_of(const std::string& table,
                                                     detail::function_ref<void(detail::staged_rows&)> stage) {
  const std::size_t index = detail::index_of(*schema_, table);
  detail::naming_table(table, [&, this] { stage(tables_.try_emplace(index, (*schema_)[index]).first->second); });
  return *this;
}

EMBSHARD_INLINE std::size_t row_update::dim_of(const std::string& table) const {
  return (*schema_)[detail::index_of(*schema_, table)].dim;
}

}  // namespace embshard
