// The ids of a virtual table: which are valid, which each row has, and the index that leads back to the rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "embshard/core/memory_ledger.hpp"
#include "embshard/core/range.hpp"
#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/load/collision_rule.hpp"
#include "embshard/detail/load/id_index.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard::detail {

/// The `id_count` of a table whose ids are all 64-bit values.
inline constexpr std::uint64_t every_id = ~std::uint64_t{0};

/// Entry `index` as an id of a virtual table. An unsigned one from 2^63 on is the negative id with the same bits.
inline std::int64_t id_at(index_span ids, std::size_t index) {
  return ids.is_wide() ? load_unaligned<std::int64_t>(ids.at(index)) : ids[index];
}

/// Id `i` is in bucket `i / (id_count / buckets)`.
struct id_buckets {
  std::uint64_t id_count = 0;
  std::vector<std::uint64_t> starts;  ///< The first row of each bucket, and the end.

  id_buckets(std::uint64_t ids, index_span counts, std::uint64_t rows);

  [[nodiscard]] std::size_t count() const { return starts.size() - 1; }
  [[nodiscard]] std::uint64_t size() const { return id_count / count(); }
};

/// What no update changes of a virtual table's ids.
struct id_space {
  /// With them a plan cuts ids. Without them any 64-bit value is an id, and a plan cuts rows.
  std::optional<id_buckets> buckets = {};
  /// Of a managed-collision table, which has no buckets.
  std::shared_ptr<const collision_rule> collisions = {};

  [[nodiscard]] std::uint64_t id_count() const {
    if (buckets) return buckets->id_count;
    return collisions != nullptr ? collisions->id_count().value_or(every_id) : every_id;
  }
  /// The rows of a shard of a plan.
  [[nodiscard]] index_range rows_of(index_range cut) const {
    if (!buckets) return cut;
    return {buckets->starts[cut.begin / buckets->size()], buckets->starts[cut.end / buckets->size()]};
  }
};

/// The id of each row of a source.
struct virtual_source {
  id_space space;
  std::uint64_t rows = 0;
  /// Empty for a live table that moves, which keeps the index that it has.
  std::function<void(std::uint64_t first_row, std::span<std::int64_t> ids)> read = {};
  std::optional<std::int64_t> no_id = {};  ///< What `read` gives for a row without an id. Not with buckets.

  /// Calls `visit(id, row)` for each of some rows that has an id, and counts those rows from 0.
  void for_each(index_range some, function_ref<void(std::int64_t, std::uint64_t)> visit) const;
};

/// A source of `ids`, one for each row.
std::shared_ptr<const virtual_source> virtual_source_of(id_space space, std::vector<std::int64_t> ids,
                                                        std::optional<std::int64_t> no_id = {});

/// The first of -1, -2 and so on that is not among the ids.
std::int64_t unused_id(std::span<const std::int64_t> ids);

/// The number of its valid ids, or `every_id`.
inline std::uint64_t id_count_of(const matrix_source& source) {
  return source.ids != nullptr ? source.ids->space.id_count() : source.rows;
}

inline bool takes_any_id(const matrix_source& source) { return source.ids != nullptr && !source.ids->space.buckets; }

/// Null unless it is a managed-collision table.
inline const collision_rule* collisions_of(const matrix_source& source) {
  return source.ids != nullptr ? source.ids->space.collisions.get() : nullptr;
}

/// Throws if its `rows` were changed after it got its ids.
void check_has_ids_for_rows(const matrix_source& source);

/// The ids of a loaded table.
struct virtual_index {
  id_space space;
  std::shared_ptr<id_index> map;  ///< Null in a live table, whose versions have their own.
};

/// An empty index with room for `ids` ids, which is entered in `ledger`.
std::shared_ptr<id_index> make_id_index(std::uint64_t ids, const memory_ledger& ledger, const std::string& table,
                                        memory_limits limits = {});

/// The index of some rows of a source, which it numbers from 0. Throws for an id that is bad or repeats.
std::shared_ptr<const virtual_index> index_of_rows(const virtual_source& source, index_range rows,
                                                   const memory_ledger& ledger = {}, const std::string& table = {},
                                                   memory_limits limits = {});

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/load/virtual_index.ipp"
#endif
