// The planner's caches in HBM. Room is held for them before the tables that they serve have shards, and dealt out
// after.
//
// A reader passes by the caches of other GPUs than its own, so a table has all its caches of one host on one GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "embshard/detail/planner/cost_model.hpp"
#include "embshard/sharding/model_plan.hpp"

namespace embshard::detail {

/// Those of one table, which has no rows in HBM.
class hbm_caches {
 public:
  hbm_caches(const table_costs& table, model_plan& planned) : table_(table), planned_(planned) {}

  /// The most that they could take now.
  [[nodiscard]] std::uint64_t most_bytes() const {
    std::uint64_t total = 0;
    for (const auto& [host, gpu] : roomiest_gpus()) total = std::min(total + room_on(gpu), whole_bytes());
    return total;
  }

  /// Holds up to `bytes`, as evenly over the hosts as their room allows. Returns how many rows that is.
  double hold(std::uint64_t bytes) {
    gpus_ = roomiest_gpus();
    std::multimap<std::uint64_t, std::size_t> by_room;
    for (const auto& [host, gpu] : gpus_) by_room.emplace(room_on(gpu), gpu);
    std::uint64_t total = 0;
    for (const auto& [room, gpu] : by_room) {
      const std::uint64_t part = std::min(room, (bytes - total) / (by_room.size() - held_.size()));
      held_[gpu] = part;
      planned_.loads[gpu].bytes += part;
      total += part;
    }
    return table_.cache_rows(static_cast<double>(total), table_.spec.dim, hbm_level);
  }

  void release() {
    for (const auto& [gpu, bytes] : held_) planned_.loads[gpu].bytes -= bytes;
  }

  /// Shares what was held among the shards by their sizes, once all tables have released theirs.
  void deal_out(table_plan& cut) {
    double held_bytes = 0, all_bytes = 0;
    for (const auto& [gpu, bytes] : held_) held_bytes += static_cast<double>(bytes);
    if (held_bytes == 0) return;
    for (const shard& part : cut.layout.shards) all_bytes += bytes_to_cache(part);
    for (shard& part : cut.layout.shards) {
      const auto found = gpus_.find(planned_.devices[part.tier].host);
      if (part.rows.empty() || found == gpus_.end()) continue;
      const std::size_t gpu = found->second;
      const auto wanted = static_cast<std::uint64_t>(held_bytes * (bytes_to_cache(part) / all_bytes));
      const std::uint64_t bytes = std::min(wanted, room_on(gpu));
      if (bytes < least_bytes(part)) continue;
      part.hbm_cache_bytes = bytes;
      part.hbm_cache_tier = gpu;
      planned_.loads[gpu].bytes += bytes;
    }
  }

 private:
  [[nodiscard]] std::uint64_t room_on(std::size_t device) const {
    return planned_.devices[device].capacity - planned_.loads[device].bytes;
  }

  /// By host, for the hosts that may have shards of the table.
  [[nodiscard]] std::map<std::size_t, std::size_t> roomiest_gpus() const {
    std::set<std::size_t> hosts;
    for (const device_spec& device : planned_.devices) {
      if (level_of(device.tier) != hbm_level && table_.allows(device)) hosts.insert(device.host);
    }
    std::map<std::size_t, std::size_t> gpus;
    for (std::size_t index = 0; index < planned_.devices.size(); ++index) {
      const device_spec& device = planned_.devices[index];
      if (level_of(device.tier) != hbm_level || !table_.allows(device) || !hosts.contains(device.host)) continue;
      std::size_t& best = gpus.emplace(device.host, index).first->second;
      if (room_on(index) > room_on(best)) best = index;
    }
    return gpus;
  }

  [[nodiscard]] std::uint64_t row_bytes(std::size_t columns) const {
    return static_cast<std::uint64_t>(table_.cache_bytes(1, columns, hbm_level));
  }

  [[nodiscard]] std::uint64_t whole_bytes() const { return table_.spec.rows * row_bytes(table_.spec.dim); }

  [[nodiscard]] double share_of(const shard& part) const {
    return table_.share_of(part.rows.size() / table_.ids_per_unit());
  }

  /// For all its rows.
  [[nodiscard]] double bytes_to_cache(const shard& part) const {
    return share_of(part) * static_cast<double>(table_.spec.rows * row_bytes(part.columns.size()));
  }

  /// A header, and enough sets of 32 rows for tags of 32 bits to tell the rows apart.
  [[nodiscard]] std::uint64_t least_bytes(const shard& part) const {
    return 1024 + 32 * (1 + (table_.spec.rows >> 31)) * row_bytes(part.columns.size());
  }

  const table_costs& table_;
  model_plan& planned_;
  std::map<std::size_t, std::size_t> gpus_;    ///< By host.
  std::map<std::size_t, std::uint64_t> held_;  ///< By device.
};

}  // namespace embshard::detail
