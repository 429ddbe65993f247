// A device's speeds, and those that the planner assumes where it is told none.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "embshard/sharding/model_spec.hpp"

namespace embshard::detail {

struct tier_costs {
  std::string_view name;
  double bandwidth, row_ns;
  double shard_ns;  ///< For each shard of a batch, which keeps a table from being cut for nothing.
};

/// Fastest first. Round figures for a data-centre GPU, one core, and an NVMe drive read by one thread.
inline constexpr std::array<tier_costs, 3> planned_tiers = {
    {{"hbm", 1e12, 0.05, 3000}, {"cpu", 1e10, 5, 100}, {"ssd", 2e9, 2500, 500}}};
inline constexpr std::size_t hbm_level = 0, cpu_level = 1, ssd_level = 2;

/// The position of a device's tier in `planned_tiers`, or their number.
inline std::size_t level_of(std::string_view tier) {
  return static_cast<std::size_t>(std::find_if(planned_tiers.begin(), planned_tiers.end(),
                                               [&](const tier_costs& costs) { return costs.name == tier; }) -
                                  planned_tiers.begin());
}

inline double row_ns_on(const device_spec& device, double row_bytes) {
  const tier_costs& usual = planned_tiers[level_of(device.tier)];
  return (device.row_ns != 0 ? device.row_ns : usual.row_ns) +
         1e9 * row_bytes / (device.bandwidth != 0 ? device.bandwidth : usual.bandwidth);
}

inline double shard_ns_on(const device_spec& device) {
  return device.costs.shard_ns != 0 ? device.costs.shard_ns : planned_tiers[level_of(device.tier)].shard_ns;
}

inline bool has_assumed_speeds(const device_spec& device) { return device.row_ns == 0 || device.bandwidth == 0; }

}  // namespace embshard::detail
