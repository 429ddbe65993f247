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

#include "embshard/detail/live/staged_rows.hpp"
#include "embshard/kernel/cpu/quantize.hpp"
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
/// Of the calls that name an id or a row, the last wins. An id that the table's pruning map drops is skipped. Each
/// `set` copies what it is given, and throws for an unknown table, an id out of range, a wrong size, or a row that the
/// precision cannot hold. No row of such a call can then be applied.
class row_update {
 public:
  /// Call `live_collection::begin_update` to get one.
  explicit row_update(std::shared_ptr<const detail::model_schema> schema) : schema_(std::move(schema)) {}

  /// Gives `ids[i]` the values of row `i` of `values`. Rows in the table's precision are taken as they are.
  row_update& set(const std::string& table, index_span ids, const matrix_source& values);

  /// Gives `ids` new rows from FP32, FP16 or BF16 values, one row after another.
  template <class Range, element = std::remove_const_t<detail::element_of<const Range>>>
  row_update& set(const std::string& table, index_span ids, const Range& values) {
    return set(table, ids, detail::naming_table(table, [&, this] { return matrix(table, values, dim_of(table)); }));
  }

  /// Gives `ids` new values in some columns. They wait as FP32 until a row's other columns have come, which they must
  /// before `apply`.
  row_update& set(const std::string& table, index_span ids, const matrix_source& values, index_range columns);

  /// Gives `ids` new values in the columns of one of a trainer's shards. The arguments are those of
  /// `weight_route::split`.
  row_update& set(const weight_route& route, std::size_t trainer_shard, index_span ids, std::span<const float> values);

  /// Takes `ids` out of a virtual or managed-collision table, and frees their rows. An id that the table lacks is
  /// passed over. Throws `errc::unsupported` for any other table.
  row_update& erase(const std::string& table, index_span ids);

  /// Says that `ids[i]` now has row `rows[i]` of a managed-collision table. The id that had that row loses it. No row
  /// changes its values. Throws `errc::unsupported` for any other table.
  row_update& assign(const std::string& table, index_span ids, index_span rows);

  /// Gives row number `rows[i]` of a managed-collision table the values of row `i` of `values`, whichever id has it.
  /// Such a table takes no `set`. Throws `errc::unsupported` for any other table.
  row_update& set_rows(const std::string& table, index_span rows, const matrix_source& values);

  /// As above, from FP32, FP16 or BF16 values, one row after another.
  template <class Range, element = std::remove_const_t<detail::element_of<const Range>>>
  row_update& set_rows(const std::string& table, index_span rows, const Range& values) {
    return set_rows(table, rows,
                    detail::naming_table(table, [&, this] { return matrix(table, values, dim_of(table)); }));
  }

 private:
  friend class detail::updater;

  [[nodiscard]] std::size_t dim_of(const std::string& table) const;
  row_update& with_rows_of(const std::string& table, detail::function_ref<void(detail::staged_rows&)> stage);

  std::shared_ptr<const detail::model_schema> schema_;
  std::map<std::size_t, detail::staged_rows> tables_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/live/row_update.ipp"
#endif
