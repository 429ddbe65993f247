// The definitions for bucketize.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/sharding/bucketize.hpp"

namespace embshard {

EMBSHARD_INLINE void bucketize(const bag_batch& batch, std::span<const feature_cuts> features, bucketized_batch& out) {
  const bag_batch bags = detail::checked_bags(batch, detail::reduction::sum);
  const std::size_t entries = features.empty() ? 1 : features[0].starts.size();
  std::size_t listed = 0;
  for (const feature_cuts& cuts : features) {
    if (cuts.starts.size() != entries || entries < 2 || !std::is_sorted(cuts.starts.begin(), cuts.starts.end()))
      detail::fail(errc::bad_plan, "feature ", &cuts - features.data(),
                   " needs a rising start for each shard and an end, and as many shards as the others");
    listed += std::min(cuts.bags, bags.size() + 1);
  }
  if (listed != bags.size())
    detail::fail(errc::size_mismatch, "the features do not have the batch's ", bags.size(), " bags between them");
  const auto checked_id = [&](const feature_cuts& cuts, std::size_t position) {
    const std::int64_t id = bags.ids()[position];
    if (id < 0 || static_cast<std::uint64_t>(id) < cuts.starts.front() ||
        static_cast<std::uint64_t>(id) >= cuts.starts.back())
      detail::fail(errc::bad_id, "id ", detail::index_text(bags.ids(), position), " at position ", position,
                   " is out of range [", cuts.starts.front(), ", ", cuts.starts.back(), ")");
    return id;
  };
  detail::sort_by_shard(bags, features, entries - 1, checked_id, out);
}

}  // namespace embshard
