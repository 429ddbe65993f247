// What the planner makes: a plan for each table, with its estimates.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "embshard/sharding/model_spec.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard {

/// The shards of one table in a model's plan, with their estimates.
struct table_plan {
  std::string name;
  sharding_kind sharding = sharding_kind::table_wise;
  plan layout = {};                             ///< A shard's `tier` is a position among the devices.
  std::vector<std::uint64_t> shard_bytes = {};  ///< What each shard takes of its device.
  double batch_ns = 0;                          ///< The estimated time of all its shards.
  std::string precision = {};                   ///< The precision that the sizes are for, or empty.

  /// Returns the bytes that a shard takes of its device, or 0 in a plan that was made by hand.
  [[nodiscard]] std::uint64_t bytes_of(std::size_t shard) const {
    return shard < shard_bytes.size() ? shard_bytes[shard] : 0;
  }
};

/// What a plan puts on one device.
struct device_load {
  std::uint64_t bytes = 0;  ///< The bytes of its shards and caches, and of the id maps of virtual tables.
  double batch_ns = 0;
};

/// A plan for every table of a model, as `plan_model` returns it. It is plain data.
struct model_plan {
  std::vector<device_spec> devices;
  std::vector<table_plan> tables = {};
  std::vector<device_load> loads = {};  ///< The load of each device.
  double batch_ns = 0;                  ///< The busiest device's time in each tier, added up.

  /// Returns the plan of the table of this name, or throws `errc::not_found`.
  [[nodiscard]] const table_plan& of(const std::string& name) const {
    const auto found =
        std::find_if(tables.begin(), tables.end(), [&](const table_plan& table) { return table.name == name; });
    if (found == tables.end()) detail::fail(errc::not_found, "the plan has no table '", name, "'");
    return *found;
  }
};

/// The plan as two tables of text: a line for each shard, and one for each device. It ends with the estimated time of a
/// batch, and names the devices whose speeds were assumed.
std::string to_string(const model_plan& planned);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/sharding/model_plan.ipp"
#endif
