// The planner's estimates: what a shard takes of a device, in bytes and in time, and what a cache would save.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "embshard/detail/planner/sample_replay.hpp"
#include "embshard/detail/planner/usual_speeds.hpp"
#include "embshard/detail/storage/block_size.hpp"
#include "embshard/detail/tier/host_cache.hpp"
#include "embshard/sharding/model_spec.hpp"
#include "embshard/sharding/strategies.hpp"

namespace embshard::detail {

inline std::size_t rows_in_a_block(std::size_t row_bytes) {
  return (block_bytes_for(row_bytes) - block_checksum_bytes) / row_bytes;
}

inline miss_curve misses_of(const table_spec& table, std::size_t batch_size) {
  const double rows = static_cast<double>(table.rows), ids = table.pooling_factor * static_cast<double>(batch_size);
  return table.sample.empty() ? assumed_misses(rows, table.skew, ids) : sample_replay(table.sample, ids).misses(rows);
}

/// One table. Its rows are counted in units: single rows, or the buckets of a virtual table.
class table_costs {
 public:
  const table_spec& spec;

  table_costs(const table_spec& table, const model_spec& model, std::size_t hosts)
      : spec(table),
        ids_(table.pooling_factor * static_cast<double>(model.batch_size * hosts)),
        bags_(table.bags * static_cast<double>(model.batch_size * hosts)),
        network_ns_(1e9 * (1 - 1 / static_cast<double>(hosts)) / model.network_bandwidth),
        curve_(misses_of(table, model.batch_size)) {}

  [[nodiscard]] std::uint64_t units() const { return spec.buckets != 0 ? spec.buckets : spec.rows; }
  [[nodiscard]] std::uint64_t ids_per_unit() const { return spec.buckets != 0 ? spec.id_count / spec.buckets : 1; }
  [[nodiscard]] double share_of(std::uint64_t count) const {
    return count == 0 ? 0 : static_cast<double>(count) / static_cast<double>(units());
  }
  [[nodiscard]] double ids() const { return ids_; }
  [[nodiscard]] double bags() const { return bags_; }
  [[nodiscard]] const miss_curve& curve() const { return curve_; }

  /// The bytes of a cache of this many rows, in HBM or in host memory.
  [[nodiscard]] double cache_bytes(double rows, std::size_t columns, std::size_t level) const {
    const row_size size = size_of(columns);
    if (level == hbm_level) return rows * static_cast<double>(round_up(size.total(), 16) + 5);
    const std::size_t ways = set_index::most_ways, fixed = host_cache::bytes_for(0, size);
    return static_cast<double>(fixed) + rows * static_cast<double>(host_cache::bytes_for(ways, size) - fixed) / ways;
  }

  [[nodiscard]] double cache_rows(double bytes, std::size_t columns, std::size_t level) const {
    const double fixed = cache_bytes(0, columns, level);
    return std::max(bytes - fixed, 0.0) / (cache_bytes(1, columns, level) - fixed);
  }

  /// A smaller cache is not worth having.
  [[nodiscard]] double least_cache_bytes(std::size_t level) const { return 1024 + cache_bytes(2, spec.dim, level); }

  /// Whether `memory` can hold the cache of its shards on `drive`.
  [[nodiscard]] bool may_cache_in(const device_spec& memory, const device_spec& drive) const {
    return memory.host == drive.host && level_of(memory.tier) == cpu_level && allows(memory);
  }

  /// From now on it describes only the ids that miss a cache in HBM.
  void put_behind_hbm_cache(double rows) {
    ids_ *= curve_.at(rows).misses;
    curve_.put_behind(rows);
    cpu_alignment_ = 16;  // The rows may be loaded as `pinned`.
  }

  [[nodiscard]] bool allows(sharding_kind kind) const {
    return spec.shardings.empty() ||
           std::find(spec.shardings.begin(), spec.shardings.end(), kind) != spec.shardings.end();
  }

  [[nodiscard]] bool must_be_copied() const {
    return !spec.shardings.empty() && std::all_of(spec.shardings.begin(), spec.shardings.end(),
                                                  [](sharding_kind kind) { return kind == sharding_kind::replicated; });
  }

  [[nodiscard]] bool allows(const device_spec& device) const {
    return spec.devices.empty() || std::any_of(spec.devices.begin(), spec.devices.end(), [&](const std::string& name) {
             return name == device.name || name == device.tier;
           });
  }

  [[nodiscard]] std::uint64_t bytes(std::uint64_t count, std::size_t columns, std::size_t level) const {
    const auto rows = spec.buckets == 0
                          ? count
                          : static_cast<std::uint64_t>(std::ceil(share_of(count) * static_cast<double>(spec.rows)));
    const row_size size = size_of(columns);
    if (level == hbm_level) return rows * (round_up(size.codes, 16) + size.params);
    if (level == cpu_level) return rows * round_up(size.total(), cpu_alignment_);
    const std::size_t block = block_bytes_for(size.total());
    return rows == 0 ? 0 : round_up(4096 + ceil_div(rows, rows_in_a_block(size.total())) * block, 4096);
  }

  /// What an id takes besides the reading of its row, which goes to another host unless its shard is a copy.
  [[nodiscard]] double id_ns(const device_spec& device, std::size_t columns, bool is_copy) const {
    return device.costs.id_ns + device.costs.column_ns * static_cast<double>(columns) +
           (is_copy ? 0 : network_ns_ * static_cast<double>(size_of(columns).total()));
  }

  /// Roughly, to compare the places for a shard that gets `share` of the table's ids. estimate.hpp times a whole plan.
  [[nodiscard]] double time(const device_spec& device, double share, std::size_t columns, bool is_copy = false) const {
    const double row_ns = row_ns_on(device, static_cast<double>(size_of(columns).total()));
    return shard_ns_on(device) + ids_ * share * (row_ns + id_ns(device, columns, is_copy));
  }

  [[nodiscard]] row_size size_of(std::size_t columns) const {
    return {spec.format.code_bytes(columns), spec.format.size(spec.dim).params};
  }

 private:
  double ids_, bags_, network_ns_;
  miss_curve curve_;
  std::size_t cpu_alignment_ = 1;
};

}  // namespace embshard::detail
