// Ids from the whole 64-bit range, and a managed-collision table with a simple rule.
#pragma once

#include "embshard/detail/load/virtual_index.hpp"
#include "support/random_lookup.hpp"

namespace testing {

/// Distinct. The first are those that something might take for a special value.
inline ids scattered_ids(std::size_t count, dice& random) {
  ids listed = {-1, 0, INT64_MIN, INT64_MAX, -2, -3, 1, INT64_MIN + 1, std::int64_t{1} << 32, UINT32_MAX};
  while (listed.size() < count) listed.push_back(static_cast<std::int64_t>(random.below(SIZE_MAX)));
  listed.resize(count);
  return listed;
}

inline constexpr std::int64_t dropped_id = -77;

/// An id without a row reads row `id % rows`, but for `dropped_id`.
struct remainder_rule final : es::detail::collision_rule {
  std::uint64_t rows;

  explicit remainder_rule(std::uint64_t count) : rows(count) {}
  [[nodiscard]] std::optional<std::uint64_t> row_for_miss(std::int64_t id) const override {
    return id == dropped_id ? std::nullopt : std::optional(static_cast<std::uint64_t>(id) % rows);
  }
};

/// Rows whose entry is -1 have no id.
inline es::matrix_source managed_matrix(es::matrix_source rows, const ids& row_ids) {
  rows.ids = es::detail::virtual_source_of({.collisions = std::make_shared<remainder_rule>(rows.rows)}, row_ids, -1);
  return rows;
}

}  // namespace testing
