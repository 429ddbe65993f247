// Ids from the whole 64-bit range, and a managed-collision table with a simple rule.
#pragma once

#include <numeric>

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

/// Rows whose entry is -1 have no id. Each row is a shard, so an id without a row reads row `id % rows`.
inline es::matrix_source managed_matrix(es::matrix_source rows, const ids& row_ids) {
  es::detail::collision_rule rule{.starts = std::vector<std::uint64_t>(rows.rows + 1)};
  std::iota(rule.starts.begin(), rule.starts.end(), 0);
  rows.ids = es::detail::virtual_source_of({{}, std::make_shared<decltype(rule)>(rule)}, row_ids, -1);
  return rows;
}

}  // namespace testing
