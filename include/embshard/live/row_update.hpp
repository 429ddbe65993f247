// A batch of new rows, for any of a model's tables.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "embshard/live/staged_rows.hpp"
#include "embshard/live/weight_route.hpp"

namespace embshard {
namespace detail {

using model_schema = std::vector<table_schema>;

inline std::size_t index_of(const model_schema& tables, const std::string& name) {
  for (std::size_t index = 0; index < tables.size(); ++index) {
    if (tables[index].name == name) return index;
  }
  fail(errc::not_found, "the collection has no table '", name, "'");
}

class updater;

}  // namespace detail

/// Collects rows for `live_collection::apply`, and quantizes them as they come. It touches nothing that is in service.
/// Use it from one thread at a time; any number can be in the making.
///
/// The last value for an id wins. An id that the table's pruning map drops is skipped. Each `set` copies what it is
/// given, and throws for an unknown table, an id out of range, a wrong size, or a row that the precision cannot hold.
/// No row of such a call can then be applied.
class row_update {
 public:
  /// Made by `live_collection::begin_update`.
  explicit row_update(std::shared_ptr<const detail::model_schema> schema) : schema_(std::move(schema)) {}

  /// Row `i` of `values` is for `ids[i]`. Rows in the table's precision are taken as they are.
  row_update& set(const std::string& table, index_span ids, const matrix_source& values) {
    return set(table, ids, values, {0, dim_of(table)});
  }

  /// From FP32, FP16 or BF16 values, row after row.
  template <class Range, element = std::remove_const_t<detail::element_of<const Range>>>
  row_update& set(const std::string& table, index_span ids, const Range& values) {
    return set(table, ids, detail::naming_table(table, [&] { return matrix(table, values, dim_of(table)); }));
  }

  /// Only some columns. They wait as FP32 until the row's others have come, which they must before `apply`.
  row_update& set(const std::string& table, index_span ids, const matrix_source& values, index_range columns) {
    const std::size_t index = detail::index_of(*schema_, table);
    detail::naming_table(
        table, [&] { tables_.try_emplace(index, (*schema_)[index]).first->second.add(ids, values, columns); });
    return *this;
  }

  /// What one of a trainer's shards has for `ids`, as in `weight_route::split`.
  row_update& set(const weight_route& route, std::size_t trainer_shard, index_span ids, std::span<const float> values) {
    route.split(trainer_shard, ids, values,
                [&](std::size_t /*owner*/, index_span own, index_range columns, std::span<const float> piece) {
                  set(route.table(), own, matrix(route.table(), piece, columns.size()), columns);
                });
    return *this;
  }

 private:
  friend class detail::updater;

  [[nodiscard]] std::size_t dim_of(const std::string& table) const {
    return (*schema_)[detail::index_of(*schema_, table)].dim;
  }

  std::shared_ptr<const detail::model_schema> schema_;
  std::map<std::size_t, detail::staged_rows> tables_;
};

}  // namespace embshard
