// The planner's estimates: what a shard takes of a device, in bytes and in time, and what a cache would save.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "embshard/detail/storage/block_size.hpp"
#include "embshard/sharding/model_spec.hpp"
#include "embshard/sharding/strategies.hpp"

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

inline double row_ns_on(const device_spec& device, std::size_t row_bytes) {
  const tier_costs& usual = planned_tiers[level_of(device.tier)];
  return (device.row_ns != 0 ? device.row_ns : usual.row_ns) +
         1e9 * static_cast<double>(row_bytes) / (device.bandwidth != 0 ? device.bandwidth : usual.bandwidth);
}

/// A cache of this many rows, and the share of lookups that it serves.
struct hit_point {
  double rows, hits;
};

/// Rows are ranked by the first half of the sample, and their hits counted in the second, so that rows which were
/// merely lucky do not pass for hot ones. For the same reason, counts lose three standard deviations.
inline std::vector<hit_point> hit_curve(const std::vector<std::int64_t>& sample) {
  const std::size_t half = sample.size() / 2;
  std::unordered_map<std::int64_t, std::size_t> uses;
  for (std::size_t i = 0; i < half; ++i) ++uses[sample[i]];
  std::map<std::size_t, hit_point, std::greater<>> by_uses;
  for (const auto& [id, count] : uses) ++by_uses[count].rows;
  for (std::size_t i = half; i < sample.size(); ++i) {
    if (const auto found = uses.find(sample[i]); found != uses.end()) ++by_uses[found->second].hits;
  }
  std::vector<hit_point> curve = {{0, 0}};
  double hits = 0;
  for (const auto& [count, more] : by_uses) {
    hits += more.hits;
    curve.push_back({curve.back().rows + more.rows,
                     std::max(hits - 3 * std::sqrt(hits), 0.0) / static_cast<double>(sample.size() - half)});
  }
  return curve;
}

/// One table. Its rows are counted in units: single rows, or the buckets of a virtual table.
class table_costs {
 public:
  const table_spec& spec;

  table_costs(const table_spec& table, const model_spec& model, std::size_t hosts)
      : spec(table),
        ids_(table.pooling_factor * static_cast<double>(model.batch_size * hosts)),
        network_ns_(1e9 * (1 - 1 / static_cast<double>(hosts)) / model.network_bandwidth),
        curve_(hit_curve(table.sample)) {
    std::erase_if(curve_, [&](const hit_point& point) { return point.rows >= static_cast<double>(table.rows); });
    curve_.push_back({static_cast<double>(table.rows), 1});
  }

  [[nodiscard]] std::uint64_t units() const { return spec.buckets != 0 ? spec.buckets : spec.rows; }
  [[nodiscard]] std::uint64_t ids_per_unit() const { return spec.buckets != 0 ? spec.id_count / spec.buckets : 1; }
  [[nodiscard]] double share_of(std::uint64_t count) const {
    return count == 0 ? 0 : static_cast<double>(count) / static_cast<double>(units());
  }
  [[nodiscard]] double ids() const { return ids_; }
  [[nodiscard]] const std::vector<hit_point>& curve() const { return curve_; }
  [[nodiscard]] std::size_t cached_row_bytes() const { return size_of(spec.dim).total() + 8; }
  [[nodiscard]] std::size_t hbm_cached_row_bytes(std::size_t columns) const {
    return round_up(size_of(columns).total(), 16) + 5;
  }

  /// From now on it describes only the ids that miss a cache in HBM. A cache behind that one never sees the hottest
  /// rows, and so holds the next.
  void put_behind_hbm_cache(double rows) {
    const double hits = hit_rate(rows / static_cast<double>(spec.rows));
    ids_ *= 1 - hits;
    std::vector<hit_point> rest = {{0, 0}};
    for (const hit_point& point : curve_) {
      if (point.rows > rows && point.hits < 1)
        rest.push_back({point.rows - rows, std::max(point.hits - hits, 0.0) / (1 - hits)});
    }
    rest.push_back({static_cast<double>(spec.rows), 1});
    curve_ = std::move(rest);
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
    return rows == 0 ? 0 : round_up(4096 + ceil_div(rows, (block - block_checksum_bytes) / size.total()) * block, 4096);
  }

  /// For a shard that gets `share` of the table's ids, and sends its rows to other hosts unless it is a copy.
  [[nodiscard]] double time(const device_spec& device, double share, std::size_t columns, bool is_copy = false) const {
    const std::size_t row_bytes = size_of(columns).total();
    return planned_tiers[level_of(device.tier)].shard_ns +
           ids_ * share * (row_ns_on(device, row_bytes) + (is_copy ? 0 : network_ns_ * static_cast<double>(row_bytes)));
  }

  /// With a cache of this part of the rows. Those that the sample lacks count as equally used.
  [[nodiscard]] double hit_rate(double cached_share) const {
    const double rows = cached_share * static_cast<double>(spec.rows);
    const auto next =
        std::find_if(curve_.begin() + 1, curve_.end(), [&](const hit_point& point) { return point.rows > rows; });
    if (next == curve_.end()) return 1;
    return next[-1].hits + (next->hits - next[-1].hits) * (rows - next[-1].rows) / (next->rows - next[-1].rows);
  }

  [[nodiscard]] row_size size_of(std::size_t columns) const {
    return {spec.format.code_bytes(columns), spec.format.size(spec.dim).params};
  }

 private:
  double ids_, network_ns_;
  std::vector<hit_point> curve_;
  std::size_t cpu_alignment_ = 1;
};

inline void check_devices(const model_spec& model) {
  std::set<std::string> names;
  std::set<std::pair<std::size_t, int>> gpus;
  for (const device_spec& device : model.devices) {
    const auto refuse = [&](const auto&... fault) {
      fail(errc::invalid_argument, "device '", device.name, "' ", fault...);
    };
    if (!names.insert(device.name).second) refuse("is listed twice");
    if (device.tier == "hbm" && !gpus.emplace(device.host, device.gpu).second)
      refuse("is GPU ", device.gpu, " of host ", device.host, ", as another is: give each its own 'gpu'");
    if (level_of(device.tier) == planned_tiers.size())
      refuse("has the tier '", device.tier, "', which is none of hbm, cpu and ssd");
    if (!(device.bandwidth == 0 || (device.bandwidth >= 1 && device.bandwidth < 1e18)) ||
        !(device.row_ns >= 0 && device.row_ns < 1e12))
      refuse("needs a bandwidth and a row_ns that are positive and finite");
    if (device.capacity > std::uint64_t{1} << 52 || device.host > 65535)
      refuse("passes the limit of 4 PiB, or of host 65,535");
  }
  if (model.devices.empty() || model.devices.size() > 4096)
    fail(errc::invalid_argument, "the planner takes 1 to 4,096 devices, not ", model.devices.size());
  if (model.batch_size == 0 || model.batch_size >> 32 != 0 || !(model.network_bandwidth >= 1))
    fail(errc::invalid_argument, "the batch size must be 1 to 2^32 - 1, and the network's bandwidth positive");
}

inline void check_table(const table_spec& table, const model_spec& model) {
  check_dim(table.dim);
  if (table.format.size == nullptr) fail(errc::invalid_argument, "it has no format");
  static_cast<void>(table.format.granule_at(table.dim));
  if (table.rows > (std::uint64_t{1} << 50) / table.format.size(table.dim).total())
    fail(errc::invalid_argument, "it passes the limit of 1 PiB");
  if (!(table.pooling_factor >= 0 && table.pooling_factor < 1e9))
    fail(errc::invalid_argument, "its pooling factor must be 0 to 10^9");
  if (table.buckets == 0
          ? table.id_count != 0
          : table.id_count < std::max<std::uint64_t>(table.rows, 1) || table.id_count % table.buckets != 0)
    fail(errc::invalid_argument, "a virtual table needs an id_count of at least its rows, and buckets that divide it");
  if (table.id_count > std::uint64_t{1} << 63) fail(errc::invalid_argument, "its id_count passes the limit of 2^63");
  if (table.takes_any_id && table.buckets != 0)
    fail(errc::invalid_argument, "a table that takes any id has no id_count and no buckets");
  const std::uint64_t ids = std::max(table.rows, table.id_count);
  for (std::size_t i = 0; !table.takes_any_id && i < table.sample.size(); ++i) {
    if (static_cast<std::uint64_t>(table.sample[i]) >= ids)
      fail(errc::bad_id, "id ", table.sample[i], " at position ", i, " of its sample is out of range [0, ", ids, ")");
  }
  for (const std::string& name : table.devices) {
    if (std::none_of(model.devices.begin(), model.devices.end(),
                     [&](const device_spec& device) { return name == device.name || name == device.tier; }))
      fail(errc::not_found, "it may be on '", name, "', but no device has that name or tier");
  }
}

}  // namespace embshard::detail
