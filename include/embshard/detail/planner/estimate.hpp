// The time of a batch under a finished plan.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "embshard/detail/planner/cost_model.hpp"
#include "embshard/sharding/model_plan.hpp"

namespace embshard::detail {

/// The time to read a row from a host's memory, when `distance` other bytes have been read since it last was.
inline double near_row_ns(const device_spec& memory, double distance, double row_bytes) {
  const auto time_of = [&](const device_costs::near_speed& speed) {
    return speed.row_ns + 1e9 * row_bytes / speed.bandwidth;
  };
  const std::vector<device_costs::near_speed>& speeds = memory.costs.by_size;
  const auto next = std::find_if(speeds.begin(), speeds.end(), [&](const device_costs::near_speed& speed) {
    return static_cast<double>(speed.bytes) >= distance;
  });
  if (next == speeds.end()) return row_ns_on(memory, row_bytes);
  if (next == speeds.begin()) return time_of(*next);
  const auto from = static_cast<double>(next[-1].bytes);
  return std::lerp(time_of(next[-1]), time_of(*next),
                   std::log(distance / from) / std::log(static_cast<double>(next->bytes) / from));
}

class plan_estimate {
 public:
  explicit plan_estimate(model_plan& planned) : planned_(planned), uses_(planned.devices.size()) {}

  /// Sets all the plan's times. Its tables are those of `tables`.
  void set_times(const std::vector<table_costs>& tables) {
    for (device_load& load : planned_.loads) load.batch_ns = 0;
    for (std::size_t index = 0; index < tables.size(); ++index) {
      table_plan& cut = planned_.tables[index];
      cut.batch_ns = 0;
      for (const shard& part : cut.layout.shards) add_shard(tables[index], cut, part);
    }
    std::vector<double> busiest(planned_tiers.size());
    for (std::size_t device = 0; device < planned_.devices.size(); ++device) {
      add_near_reads(device);
      // A batch that reads nothing waits for nothing.
      planned_.loads[device].batch_ns += planned_.devices[device].costs.call_ns * uses_[device].chance;
      double& most = busiest[level_of(planned_.devices[device].tier)];
      most = std::max(most, planned_.loads[device].batch_ns);
    }
    planned_.batch_ns = std::accumulate(busiest.begin(), busiest.end(), 0.0);
  }

 private:
  static constexpr double line_bytes = 64;
  /// A core has about this many reads of memory under way, so the first of a batch takes as many times longer.
  static constexpr double overlapped_reads = 20;
  static constexpr double pacing_share = 0.1;
  /// The output is written in order, which is like reading rows of this size.
  static constexpr double output_run_bytes = 4096;

  /// Bytes of a host's memory that are equally often used.
  struct region {
    table_plan* table;
    double bytes, reads, bytes_a_read;

    [[nodiscard]] double turnover() const { return reads * bytes_a_read / bytes; }
  };

  struct device_use {
    std::vector<region> regions;
    double chance = 0;  ///< That a batch uses the device.
  };

  /// One shard, and the share of its table's ids that it gets.
  struct served_shard {
    const table_costs& table;
    table_plan& cut;
    std::size_t columns;
    double row_share, share;
    bool is_copy;
  };

  void add_time(table_plan& cut, std::size_t device, double nanoseconds) {
    cut.batch_ns += nanoseconds;
    planned_.loads[device].batch_ns += nanoseconds;
  }

  void add_shard(const table_costs& table, table_plan& cut, const shard& part) {
    const bool is_copy = cut.sharding == sharding_kind::replicated;
    const double row_share = table.share_of(part.rows.size() / table.ids_per_unit());
    const served_shard served{table,
                              cut,
                              part.columns.size(),
                              row_share,
                              row_share / (is_copy ? static_cast<double>(cut.layout.shards.size()) : 1),
                              is_copy};
    const device_spec& home = planned_.devices[part.tier];
    const double bags = table.bags() * served.share;
    add_time(
        cut, part.tier,
        shard_ns_on(home) + bags * (home.costs.bag_ns + home.costs.output_ns * static_cast<double>(served.columns)));
    if (served.share == 0) return;
    const double output_bytes = bags * static_cast<double>(served.columns * sizeof(float));
    add_region(part.tier, {&cut, output_bytes, output_bytes / output_run_bytes, output_run_bytes});

    // Its rows from the hottest on, counted as in the whole table, are in HBM, in host memory, and only at home.
    const auto rows_in = [&](std::size_t bytes, std::size_t level) {
      return table.cache_rows(static_cast<double>(bytes), served.columns, level) / row_share;
    };
    const double on_gpu = rows_in(part.hbm_cache_bytes, hbm_level),
                 cached = on_gpu + rows_in(part.cache_bytes, cpu_level);
    if (part.hbm_cache_bytes != 0) {
      add_time(cut, part.hbm_cache_tier, shard_ns_on(planned_.devices[part.hbm_cache_tier]));
      add_rows(served, part.hbm_cache_tier, 0, on_gpu);
    }
    if (level_of(home.tier) != ssd_level) {
      add_rows(served, part.tier, on_gpu, static_cast<double>(table.spec.rows));
      return;
    }
    add_drive_reads(served, part.tier, table.curve().at(cached));
    const auto memory = std::find_if(planned_.devices.begin(), planned_.devices.end(),
                                     [&](const device_spec& device) { return table.may_cache_in(device, home); });
    if (part.cache_bytes == 0 || memory == planned_.devices.end()) return;
    const auto device = static_cast<std::size_t>(memory - planned_.devices.begin());
    add_rows(served, device, on_gpu, cached);
    const double probes = table.ids() * served.share * table.curve().at(on_gpu).misses;
    add_time(cut, device, probes * memory->costs.probe_ns);
    // A probe reads one line, which has a word for each row of a set.
    add_region(device, {&cut, 4 * (cached - on_gpu) * row_share, probes, line_bytes});
  }

  /// For the ids of the rows that are between these two in the order of their use.
  void add_rows(const served_shard& served, std::size_t device, double first, double last) {
    const table_costs& table = served.table;
    const device_spec& memory = planned_.devices[device];
    const std::size_t row_bytes = table.size_of(served.columns).total();
    const double ids = table.ids() * served.share;
    const double own_ids = ids * (table.curve().at(first).misses - table.curve().at(last).misses);
    uses_[device].chance = 1;
    add_time(served.cut, device, own_ids * table.id_ns(memory, served.columns, served.is_copy));
    if (memory.costs.by_size.empty()) {
      add_time(served.cut, device, own_ids * row_ns_on(memory, static_cast<double>(row_bytes)));
      return;
    }
    // A row takes whole lines of the processor's caches, which the table's other rows share if they are used too.
    const auto touched = static_cast<double>(row_bytes + 64 - std::gcd(row_bytes, std::size_t{64}));
    const double all_bytes = (last - first) * served.row_share * static_cast<double>(row_bytes);
    const auto bytes_up_to = [&](double rows) {
      const double part = std::min((rows - first) / (last - first), 1.0);
      return all_bytes * (1 - std::pow(1 - part, touched / static_cast<double>(row_bytes)));
    };
    miss_point before = table.curve().at(first);
    for (const miss_point& point : table.curve().points()) {
      if (point.rows <= first || before.rows >= last) continue;
      const miss_point next = table.curve().at(std::min(point.rows, last));
      add_region(device, {&served.cut, std::max(bytes_up_to(next.rows) - bytes_up_to(before.rows), 1.0),
                          ids * (before.misses - next.misses), touched});
      before = next;
    }
  }

  void add_region(std::size_t device, const region& more) {
    if (more.reads > 0 && more.bytes > 0 && !planned_.devices[device].costs.by_size.empty())
      uses_[device].regions.push_back(more);
  }

  /// Between two uses of a row, all the hotter rows are read, and a part of the colder ones.
  void add_near_reads(std::size_t device) {
    std::vector<region>& regions = uses_[device].regions;
    std::sort(regions.begin(), regions.end(),
              [](const region& a, const region& b) { return a.turnover() > b.turnover(); });
    std::vector<double> colder_traffic(regions.size() + 1);
    for (std::size_t i = regions.size(); i-- > 0;)
      colder_traffic[i] = colder_traffic[i + 1] + regions[i].reads * regions[i].bytes_a_read;
    std::vector<double> distances;
    double hotter_bytes = 0, reads = 0;
    for (const region& each : regions) {
      hotter_bytes += each.bytes;
      reads += each.reads;
      distances.push_back(hotter_bytes + colder_traffic[distances.size() + 1] / each.turnover());
    }
    if (regions.empty()) return;

    // Rows are asked for a fixed number ahead, so a few cold ones set the pace for the first lines of all.
    const device_spec& memory = planned_.devices[device];
    std::size_t cold = regions.size() - 1;
    for (double colder = regions[cold].reads; cold != 0 && colder < pacing_share * reads;)
      colder += regions[--cold].reads;
    const double pace_ns = near_row_ns(memory, distances[cold], line_bytes);
    planned_.loads[device].batch_ns += overlapped_reads * pace_ns;
    for (std::size_t i = 0; i < regions.size(); ++i) {
      const double held_up_ns = std::max(pace_ns - near_row_ns(memory, distances[i], line_bytes), 0.0);
      add_time(*regions[i].table, device,
               regions[i].reads * (near_row_ns(memory, distances[i], regions[i].bytes_a_read) + held_up_ns));
    }
  }

  void add_drive_reads(const served_shard& served, std::size_t device, const miss_point& left) {
    const table_costs& table = served.table;
    const device_spec& drive = planned_.devices[device];
    const std::size_t row_bytes = table.size_of(served.columns).total();
    const double ids = table.ids() * served.share, rows = static_cast<double>(table.spec.rows) * served.row_share;
    if (rows == 0) return;
    // The rows of one block are read together.
    const double in_a_block = std::min(static_cast<double>(rows_in_a_block(row_bytes)), std::ceil(rows));
    const double reads =
        rows / in_a_block * -std::expm1(in_a_block * std::log1p(-std::min(ids * left.reads / rows, 1.0)));
    add_time(served.cut, device,
             ids * left.misses * table.id_ns(drive, served.columns, served.is_copy) +
                 reads * row_ns_on(drive, static_cast<double>(row_bytes)));
    uses_[device].chance = 1 - (1 - uses_[device].chance) * std::exp(-reads);
  }

  model_plan& planned_;
  std::vector<device_use> uses_;
};

}  // namespace embshard::detail
