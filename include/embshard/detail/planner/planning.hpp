// One attempt at a plan.
//
// Tier by tier, fastest first, it asks what saves the most time for each byte (tier_budget.hpp), and then how to
// spread that over the tier's devices (tier_packer.hpp). Both steps are greedy. The plan is timed when it is whole
// (estimate.hpp).
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "embshard/detail/planner/estimate.hpp"
#include "embshard/detail/planner/hbm_caches.hpp"
#include "embshard/detail/planner/id_map_loads.hpp"
#include "embshard/detail/planner/tier_budget.hpp"
#include "embshard/detail/planner/tier_packer.hpp"

namespace embshard::detail {

/// For speed, with caches in HBM or only in host memory; then without caches, whose tables take room twice; and then
/// just so that it fits.
enum class planning_aim : std::uint8_t { speed_with_hbm_caches, speed, speed_without_caches, fitting };

class planning {
 public:
  model_plan planned;

  planning(const model_spec& model, const std::vector<table_costs>& tables, planning_aim aim)
      : planned{model.devices, {}, id_map_loads(model)}, tables_(tables), aim_(aim), progress_(tables.size()) {
    for (const table_costs& table : tables) {
      planned.tables.push_back({.name = table.spec.name, .precision = table.spec.format.name});
      hbm_caches_.emplace_back(table, planned);
    }
    for (std::size_t level = 0; level < planned_tiers.size(); ++level) fill(level);
    for (hbm_caches& caches : hbm_caches_) caches.release();
    for (std::size_t index = 0; index < tables.size(); ++index) {
      hbm_caches_[index].deal_out(planned.tables[index]);
      add_caches(index);
    }
    plan_estimate(planned).set_times(tables);
  }

  planning(const planning&) = delete;
  planning& operator=(const planning&) = delete;

  [[nodiscard]] bool fits() const {
    for (std::size_t index = 0; index < tables_.size(); ++index) {
      if (shortfall(index) != 0) return false;
    }
    return true;
  }

  /// The bytes of a table that found no place, as the slowest tier that it may be on would hold them.
  [[nodiscard]] std::uint64_t shortfall(std::size_t index) const {
    const table_costs& table = tables_[index];
    std::size_t level = ssd_level;
    while (fastest_device(table, level, level + 1) == nullptr) --level;
    return table.bytes(table.units() - progress_[index].placed, table.spec.dim, level);
  }

  /// The most room that is left on one device that the table may be on.
  [[nodiscard]] std::uint64_t largest_room(std::size_t index) const {
    std::uint64_t room = 0;
    for (std::size_t device = 0; device < planned.devices.size(); ++device) {
      if (tables_[index].allows(planned.devices[device]))
        room = std::max(room, planned.devices[device].capacity - planned.loads[device].bytes);
    }
    return room;
  }

 private:
  struct progress {
    std::uint64_t placed = 0;
    std::uint64_t cache_bytes = 0;
    double cached_rows = 0;  ///< As if the cache were in front of the whole table.
  };

  /// Of those that the table may be on, in the first of these tiers that has any.
  [[nodiscard]] const device_spec* fastest_device(const table_costs& table, std::size_t first_level,
                                                  std::size_t end_level) const {
    const device_spec* best = nullptr;
    const auto rank = [&](const device_spec& device) {
      return std::pair(level_of(device.tier),
                       row_ns_on(device, static_cast<double>(table.size_of(table.spec.dim).total())));
    };
    for (const device_spec& device : planned.devices) {
      const std::size_t level = level_of(device.tier);
      if (level >= first_level && level < end_level && table.allows(device) &&
          (best == nullptr || rank(device) < rank(*best)))
        best = &device;
    }
    return best;
  }

  [[nodiscard]] std::uint64_t most_cache_bytes(std::size_t index, std::size_t level) const {
    const table_costs& table = tables_[index];
    if (!table.spec.may_cache || table.must_be_copied() || aim_ > planning_aim::speed) return 0;
    if (level == cpu_level) return ~std::uint64_t{0};
    const bool is_wanted = level == hbm_level && aim_ == planning_aim::speed_with_hbm_caches &&
                           (!table.spec.sample.empty() || table.spec.skew != 0);
    return is_wanted ? hbm_caches_[index].most_bytes() : 0;
  }

  [[nodiscard]] std::vector<tier_claim> claims_on(std::size_t level) const {
    std::vector<tier_claim> claims;
    for (std::size_t index = 0; index < tables_.size(); ++index) {
      const table_costs& table = tables_[index];
      const device_spec* here = fastest_device(table, level, level + 1);
      const device_spec* next = fastest_device(table, level + 1, planned_tiers.size());
      const bool is_done = progress_[index].placed == table.units() && !planned.tables[index].layout.shards.empty();
      if (here == nullptr || is_done) continue;
      const auto time_an_id = [&](const device_spec& device) {
        return row_ns_on(device, static_cast<double>(table.size_of(table.spec.dim).total())) +
               table.id_ns(device, table.spec.dim, true) + shard_ns_on(device) / std::max(table.ids(), 1.0);
      };
      claims.push_back(
          {&table, table.units() - progress_[index].placed, next == nullptr ? 0 : time_an_id(*next) - time_an_id(*here),
           next != nullptr && level_of(next->tier) == ssd_level, next == nullptr, most_cache_bytes(index, level)});
    }
    return claims;
  }

  /// The share of a table's ids for which a shard in this tier reads a row.
  [[nodiscard]] double read_share(const table_costs& table, std::size_t level) const {
    return level == ssd_level ? table.curve().at(progress_[index_of(table)].cached_rows).reads : 1;
  }

  void fill(std::size_t level) {
    double budget = 0, devices = 0;
    std::set<double> speeds;
    for (std::size_t index = 0; index < planned.devices.size(); ++index) {
      const device_spec& device = planned.devices[index];
      if (level_of(device.tier) != level) continue;
      budget += static_cast<double>(device.capacity - planned.loads[index].bytes);
      ++devices;
      speeds.insert(row_ns_on(device, 256));
    }
    std::vector<tier_claim> claims = claims_on(level);
    const double spare = share_out(claims, level, budget, aim_ == planning_aim::fitting);

    // Those with the fewest ways out go first, and then those that take longest: for each byte, if some devices
    // are faster than others. To make them fit, those that take most room.
    std::vector<std::tuple<bool, std::ptrdiff_t, bool, double, const tier_claim*>> order;
    double total_ns = 0;
    for (const tier_claim& claim : claims) {
      const table_costs& table = *claim.table;
      progress& state = progress_[index_of(table)];
      if (claim.cache_bytes != 0 && level == cpu_level) {
        state.cache_bytes = claim.cache_bytes;
        state.cached_rows = table.cache_rows(static_cast<double>(claim.cache_bytes), table.spec.dim, level) /
                            table.share_of(claim.units);
      }
      if (claim.units_granted == 0 && claim.units != 0) continue;
      const double time = table.time(*fastest_device(table, level, level + 1),
                                     table.share_of(claim.units_granted) * read_share(table, level), table.spec.dim);
      const auto bytes = static_cast<double>(table.bytes(claim.units_granted, table.spec.dim, level));
      const auto choices = std::count_if(
          planned.devices.begin(), planned.devices.end(),
          [&](const device_spec& device) { return level_of(device.tier) == level && table.allows(device); });
      const double urgency = aim_ == planning_aim::fitting ? bytes : speeds.size() > 1 ? time / (bytes + 1) : time;
      order.emplace_back(!claim.is_forced, choices, table.allows(sharding_kind::row_wise), -urgency, &claim);
      total_ns += time;
    }
    std::sort(order.begin(), order.end());
    tier_packer packer(planned, level, fair_slack * total_ns / std::max(devices, 1.0),
                       aim_ <= planning_aim::speed ? spare : 0);
    // A cache cannot be cut over a host's GPUs, so only what has no other tier goes before it.
    auto next = order.begin();
    for (; next != order.end() && std::get<4>(*next)->is_forced; ++next) pack(*std::get<4>(*next), level, packer);
    if (level == hbm_level) hold_hbm_caches(claims);
    for (; next != order.end(); ++next) pack(*std::get<4>(*next), level, packer);
  }

  void pack(const tier_claim& claim, std::size_t level, tier_packer& packer) {
    progress& state = progress_[index_of(*claim.table)];
    const piece_to_place piece{
        *claim.table, {state.placed, state.placed + claim.units_granted}, read_share(*claim.table, level)};
    const arrangement chosen = packer.choose(piece);
    if (chosen.shards.empty()) return;
    packer.take(piece, chosen, planned.tables[index_of(*claim.table)]);
    state.placed = chosen.shards.back().rows.end;
  }

  /// The largest first.
  void hold_hbm_caches(const std::vector<tier_claim>& claims) {
    std::multimap<std::uint64_t, std::size_t, std::greater<>> by_size;
    for (const tier_claim& claim : claims) {
      if (claim.cache_bytes != 0) by_size.emplace(claim.cache_bytes, index_of(*claim.table));
    }
    for (const auto& [bytes, index] : by_size) {
      if (const double rows = hbm_caches_[index].hold(bytes); rows != 0) tables_[index].put_behind_hbm_cache(rows);
    }
  }

  /// A table's cache is shared among its shards on drives, each in the memory of its own host, as far as there is room.
  void add_caches(std::size_t index) {
    const table_costs& table = tables_[index];
    table_plan& cut = planned.tables[index];
    double stored_bytes = 0;
    const auto is_stored = [&, this](std::size_t i) {
      return level_of(planned.devices[cut.layout.shards[i].tier].tier) == ssd_level;
    };
    for (std::size_t i = 0; i < cut.shard_bytes.size(); ++i)
      stored_bytes += is_stored(i) ? static_cast<double>(cut.shard_bytes[i]) : 0;
    for (std::size_t i = 0; i < cut.shard_bytes.size() && progress_[index].cache_bytes != 0; ++i) {
      if (!is_stored(i)) continue;
      shard& part = cut.layout.shards[i];
      const auto wanted = static_cast<std::uint64_t>(static_cast<double>(progress_[index].cache_bytes) *
                                                     (static_cast<double>(cut.shard_bytes[i]) / stored_bytes));
      for (std::size_t device = 0; device < planned.devices.size(); ++device) {
        const device_spec& memory = planned.devices[device];
        const std::uint64_t bytes = std::min(wanted - part.cache_bytes, memory.capacity - planned.loads[device].bytes);
        if (static_cast<double>(bytes) < table.least_cache_bytes(cpu_level) ||
            !table.may_cache_in(memory, planned.devices[part.tier]))
          continue;
        part.cache_bytes += bytes;
        planned.loads[device].bytes += bytes;
      }
    }
  }

  [[nodiscard]] std::size_t index_of(const table_costs& table) const {
    return static_cast<std::size_t>(&table - tables_.data());
  }

  /// Estimates are not so good that a last bit of imbalance is worth cutting a table for.
  static constexpr double fair_slack = 1.02;

  std::vector<table_costs> tables_;  ///< Copies, since a cache in HBM changes what the slower tiers see.
  planning_aim aim_;
  std::vector<progress> progress_;
  std::vector<hbm_caches> hbm_caches_;
};

}  // namespace embshard::detail
