// The definitions for model_plan.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "embshard/detail/base/columns.hpp"
#include "embshard/detail/base/readable_text.hpp"
#include "embshard/detail/planner/usual_speeds.hpp"
#include "embshard/sharding/model_plan.hpp"

namespace embshard {

EMBSHARD_INLINE std::string to_string(const model_plan& planned) {
  std::vector<std::vector<std::string>> shards = {
      {"table", "sharding", "device", "rows", "columns", "size", "cache", "time"}};
  const auto caches_of = [&](const shard& piece) {
    std::string on_host = piece.cache_bytes == 0 ? "" : detail::bytes_text(piece.cache_bytes);
    if (piece.hbm_cache_bytes == 0) return on_host;
    return detail::concat(on_host, on_host.empty() ? "" : ", and ", detail::bytes_text(piece.hbm_cache_bytes), " on ",
                          planned.devices.at(piece.hbm_cache_tier).name);
  };
  for (const table_plan& table : planned.tables) {
    for (std::size_t i = 0; i < table.layout.shards.size(); ++i) {
      const shard& piece = table.layout.shards[i];
      shards.push_back({i == 0 ? table.name : "",
                        std::string(i == 0 ? detail::sharding_names[static_cast<std::size_t>(table.sharding)] : ""),
                        planned.devices.at(piece.tier).name, to_string(piece.rows), to_string(piece.columns),
                        detail::bytes_text(table.bytes_of(i)), caches_of(piece),
                        i == 0 ? detail::time_text(table.batch_ns) : ""});
    }
  }
  std::vector<std::vector<std::string>> devices = {{"device", "tier", "host", "used", "capacity", "time"}};
  for (std::size_t i = 0; i < planned.devices.size(); ++i) {
    const device_spec& device = planned.devices[i];
    const device_load load = i < planned.loads.size() ? planned.loads[i] : device_load{};
    devices.push_back({device.name, device.tier, std::to_string(device.host), detail::bytes_text(load.bytes),
                       detail::bytes_text(device.capacity), detail::time_text(load.batch_ns)});
  }
  std::string assumed;
  for (const device_spec& device : planned.devices) {
    if (detail::has_assumed_speeds(device)) assumed += (assumed.empty() ? "" : ", ") + detail::printable(device.name);
  }
  if (!assumed.empty()) {
    assumed = "The times rest on assumptions about the speeds of " + assumed +
              ", and can be many times too low. `embshard plan --measure` measures them.\n";
  }
  return detail::concat(detail::in_columns(shards), "\n", detail::in_columns(devices),
                        "\nEstimated time of a batch: ", detail::time_text(planned.batch_ns), "\n", assumed);
}

}  // namespace embshard
