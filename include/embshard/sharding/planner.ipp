// The definitions for planner.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/base/readable_text.hpp"
#include "embshard/detail/planner/planning.hpp"
#include "embshard/detail/planner/spec_checks.hpp"
#include "embshard/sharding/planner.hpp"

namespace embshard {

EMBSHARD_INLINE model_plan plan_model(const model_spec& model) {
  detail::check_devices(model);
  std::set<std::size_t> hosts;
  for (const device_spec& device : model.devices) hosts.insert(device.host);
  std::set<std::string> names;
  std::vector<detail::table_costs> tables;
  for (const table_spec& table : model.tables) {
    detail::naming_table(table.name, [&] { detail::check_table(table, model); });
    if (!names.insert(table.name).second)
      detail::fail(errc::invalid_argument, "two tables are called '", table.name, "'");
    tables.emplace_back(table, model, hosts.size());
  }

  std::uint64_t least = ~std::uint64_t{0};
  std::string worst;
  for (const auto aim :
       {detail::planning_aim::speed, detail::planning_aim::speed_without_caches, detail::planning_aim::fitting}) {
    detail::planning attempt(model, tables, aim);
    std::uint64_t total = 0;
    std::size_t largest = 0;
    for (std::size_t index = 0; index < tables.size(); ++index) {
      total += std::min(attempt.shortfall(index), least - std::min(least, total));
      if (attempt.shortfall(index) > attempt.shortfall(largest)) largest = index;
    }
    if (total == 0 && model.may_cache_in_hbm) {
      // Such a cache saves no room in the tiers behind it, which the greedy steps do not see.
      detail::planning cached(model, tables, detail::planning_aim::speed_with_hbm_caches);
      if (cached.fits() && cached.planned.batch_ns < attempt.planned.batch_ns) return std::move(cached.planned);
    }
    if (total == 0) return std::move(attempt.planned);
    if (total >= least) continue;
    least = total;
    worst = detail::concat(attempt.shortfall(largest), " bytes of table '", tables[largest].spec.name, "', for which ",
                           attempt.largest_room(largest), " bytes at most are left on one device");
  }
  detail::fail(errc::bad_plan, "the model does not fit: ", detail::bytes_text(least), " (", least,
               " bytes) find no room on the devices that may hold them, with ", worst);
}

}  // namespace embshard
