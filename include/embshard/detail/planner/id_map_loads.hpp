// The host memory that the id maps of virtual tables take, wherever their rows are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "embshard/detail/planner/cost_model.hpp"
#include "embshard/sharding/model_plan.hpp"

namespace embshard::detail {

/// The most that an id map takes for each row.
inline constexpr std::uint64_t id_map_row_bytes = 24;

/// By device. Each host needs the whole map of a table that takes any id, and is taken to have an even share of the
/// buckets of any other. A host with no `cpu` device has set no bound.
inline std::vector<device_load> id_map_loads(const model_spec& model) {
  std::map<std::size_t, std::uint64_t> left_by_host;
  for (const device_spec& device : model.devices) left_by_host[device.host] = 0;
  std::uint64_t bytes = 0;
  for (const table_spec& table : model.tables) {
    if (!table.takes_any_id && table.buckets == 0) continue;
    const std::uint64_t rows = table.takes_any_id ? table.rows : ceil_div(table.rows, left_by_host.size());
    bytes += round_up(id_map_row_bytes * std::max<std::uint64_t>(rows, 1), 64);
  }
  left_by_host.clear();
  std::vector<device_load> loads(model.devices.size());
  for (std::size_t i = 0; i < loads.size(); ++i) {
    if (level_of(model.devices[i].tier) != cpu_level) continue;
    std::uint64_t& left = left_by_host.try_emplace(model.devices[i].host, bytes).first->second;
    left -= loads[i].bytes = std::min(left, model.devices[i].capacity);
  }
  for (const auto& [host, left] : left_by_host) {
    if (left != 0)
      fail(errc::bad_plan, "the model does not fit: the id maps of its virtual tables take ", bytes,
           " bytes of host memory, and host ", host, " has ", bytes - left);
  }
  return loads;
}

}  // namespace embshard::detail
