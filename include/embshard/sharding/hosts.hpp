// TorchRec's shardings for places that come in hosts, and replication.
#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

#include "embshard/sharding/strategies.hpp"

namespace embshard {
namespace detail {

/// Tiers are listed host by host.
inline std::vector<std::size_t> tiers_of_host(std::size_t host, std::size_t per_host, const table_shape& shape) {
  if (per_host == 0 || host >= shape.tiers / per_host)
    fail(errc::bad_plan, "there is no host ", host, " among ", shape.tiers, " tiers in hosts of ", per_host);
  std::vector<std::size_t> tiers(per_host);
  std::iota(tiers.begin(), tiers.end(), host * per_host);
  return tiers;
}

/// Column block `i` is cut into even row shards over the tiers of `groups[i]`, which repeat as needed.
inline plan blocks_over(const std::vector<std::vector<std::size_t>>& groups, std::size_t min_width,
                        const table_shape& shape) {
  if (groups.empty()) fail(errc::bad_plan, "there is no host to put column blocks on");
  const std::size_t width = column_block_width(min_width, shape);
  plan layout;
  for (std::size_t block = 0; block * width < shape.dim; ++block) {
    const std::vector<std::size_t>& tiers = groups[block % groups.size()];
    for (shard piece : row_wise::even(tiers.size()).on_tiers(tiers).cut(shape).shards) {
      piece.columns = {block * width, (block + 1) * width};
      layout.shards.push_back(piece);
    }
  }
  return layout;
}

}  // namespace detail

/// Even row shards over the tiers of one host. Host `h` has the `tiers_per_host` tiers from `h * tiers_per_host`.
struct table_row_wise {
  std::size_t host = 0;
  std::size_t tiers_per_host = 1;

  [[nodiscard]] plan cut(const table_shape& shape) const {
    return detail::blocks_over({detail::tiers_of_host(host, tiers_per_host, shape)}, shape.dim, shape);
  }
};

/// Column blocks, as `column_wise::by_width` cuts them, dealt out in turn over the tiers of one host.
struct table_column_wise {
  std::size_t host = 0;
  std::size_t tiers_per_host = 1;
  std::size_t min_width = 128;

  [[nodiscard]] plan cut(const table_shape& shape) const {
    return column_wise::by_width(min_width).on_tiers(detail::tiers_of_host(host, tiers_per_host, shape)).cut(shape);
  }
};

/// Column blocks dealt out in turn over hosts, each cut into even row shards over its host's tiers.
struct grid {
  std::size_t tiers_per_host = 1;
  std::size_t min_width = 128;
  std::vector<std::size_t> hosts = {};  ///< The hosts to use. An empty list means all.

  [[nodiscard]] plan cut(const table_shape& shape) const {
    std::vector<std::vector<std::size_t>> groups;
    groups.reserve(hosts.size());
    for (const std::size_t host : hosts) groups.push_back(detail::tiers_of_host(host, tiers_per_host, shape));
    for (std::size_t host = 0; hosts.empty() && host * tiers_per_host < shape.tiers; ++host)
      groups.push_back(detail::tiers_of_host(host, tiers_per_host, shape));
    return detail::blocks_over(groups, min_width, shape);
  }
};

/// A whole copy on each of `tiers`, or on every tier. A reader uses one of them: see `reader_options::replica`.
struct replicated {
  std::vector<std::size_t> tiers = {};

  [[nodiscard]] plan cut(const table_shape& shape) const {
    plan layout;
    for (std::size_t copy = 0; copy < (tiers.empty() ? shape.tiers : tiers.size()); ++copy)
      layout.shards.push_back({{0, shape.rows}, {0, shape.dim}, tiers.empty() ? copy : tiers[copy], copy});
    return layout;
  }
};

}  // namespace embshard
