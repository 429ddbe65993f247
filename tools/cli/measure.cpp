#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>

#include "cli/interruption.hpp"
#include "cli/measure.hpp"
#include "common/any_table.hpp"
#include "common/blank_storage.hpp"
#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"

namespace embshard::tools {
namespace {

/// Narrow rows are of INT4, and on average touch 80 bytes of the processor's cache lines. The others are of FP32.
constexpr std::size_t narrow_dim = 32, wide_dim = 256, widest_dim = 1000;
constexpr double narrow_touched_bytes = 80;
/// So few rows stay in the processor's nearest cache.
constexpr std::uint64_t few_rows = 64;
constexpr std::size_t many_tables = 100;

/// For each table of a batch: `bags` bags of `bag_size` ids, uniform over the first `rows` rows.
struct probe_batch {
  std::uint64_t rows;
  std::size_t bags, bag_size;
  bool has_lengths = false;  ///< In place of offsets.

  [[nodiscard]] std::size_t ids() const { return bags * bag_size; }
};

template <class P>
matrix_source zeros(std::uint64_t rows, std::size_t dim, std::size_t number = 0) {
  return interruptible(
      {"probe" + std::to_string(number), rows, dim, format_of<P>(),
       [](std::uint64_t /*first*/, std::span<std::byte> out) { std::fill(out.begin(), out.end(), std::byte{0}); }});
}

std::size_t row_bytes(std::size_t dim) {
  return dim == narrow_dim ? encoded_bytes<int4>(1, dim) : encoded_bytes<fp32>(1, dim);
}

matrix_source zeros_of(std::uint64_t bytes, std::size_t dim) {
  return (dim == narrow_dim ? zeros<int4> : zeros<fp32>)(bytes / row_bytes(dim), dim, 0);
}

lease table_on(const device_spec& device, const matrix_source& source, const std::string& folder = "") {
  const std::size_t tier = device.tier == "hbm" ? hbm_tier : device.tier == "cpu" ? cpu_tier : ssd_tier;
  return make_table(source,
                    {source.format.name, {{{{0, source.rows}, {0, source.dim}, tier}}}, folder, {}, device.gpu});
}

/// The median time of a batch, once `warming_ids` ids have been served.
double batch_ns(const std::vector<lease>& served, const probe_batch& shape, std::chrono::milliseconds patience,
                std::uint64_t warming_ids = 0) {
  std::vector<collection_table> tables;
  std::vector<std::string> keys;
  for (const lease& table : served) {
    tables.push_back({table});
    keys.push_back(table.name());
  }
  collection_reader lookups = collection_lease(std::move(tables)).reader();
  std::vector<std::int64_t> ids(served.size() * shape.ids());
  const std::vector<std::int64_t> lengths(served.size() * shape.bags, static_cast<std::int64_t>(shape.bag_size));
  std::vector<std::int64_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  const keyed_batch batch = shape.has_lengths ? keyed_batch{.keys = keys, .ids = ids, .lengths = lengths}
                                              : keyed_batch{.keys = keys, .ids = ids, .offsets = offsets};
  std::vector<float> out(lengths.size() * served[0].dim());

  using clock = std::chrono::steady_clock;
  std::mt19937_64 random(std::random_device{}());  // With a fixed seed, a probe would find the last one's rows cached.
  const auto serve = [&] {
    stop_if_interrupted();
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % shape.rows);
    const auto start = clock::now();
    lookups.pool(batch, out);
    return std::chrono::duration<double, std::nano>(clock::now() - start).count();
  };
  for (std::uint64_t done = 0; done <= warming_ids; done += ids.size()) serve();
  std::vector<double> times;
  for (const auto end = clock::now() + patience; times.size() < 5 || clock::now() < end;) times.push_back(serve());
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

constexpr std::chrono::milliseconds briefly(25), at_length(300);

/// The time of a batch with one id for each of `count` tables, which `make` makes from their sources.
template <class Make>
double one_id_each_ns(std::size_t count, Make make) {
  std::vector<lease> tables;
  while (tables.size() < count) tables.push_back(make(zeros<int4>(16 * few_rows, narrow_dim, tables.size())));
  return batch_ns(tables, {few_rows, 1, 1}, briefly, 100 * few_rows);
}

/// A line through two measurements, kept from going negative where noise would take it there.
struct fitted_line {
  double slope, start;

  fitted_line(double low, double at_low, double high, double at_high)
      : slope(std::clamp((at_high - at_low) / (high - low), 0.0, std::max(at_high, 0.0) / high)),
        start(std::max(at_low - slope * low, 0.0)) {}
};

/// Neither speed is ever 0, which would mean that it is unknown.
device_costs::near_speed speed_of(std::uint64_t bytes, double narrow_ns, double wide_ns, std::size_t dim) {
  const fitted_line row(narrow_touched_bytes, narrow_ns, static_cast<double>(row_bytes(dim)), wide_ns);
  return {bytes, std::ceil(1e9 / std::max({row.slope, narrow_ns / 1e5, 1e-6})), std::max(row.start, 1e-3)};
}

/// What the processor spends on rows that it has at hand.
device_costs arithmetic_costs() {
  struct times {
    double bag, id;
  };
  const device_spec memory{"memory", "cpu"};
  const auto times_at = [&](std::size_t dim) {
    const lease table = table_on(memory, zeros<int4>(few_rows, dim));
    // A batch with lengths takes a little longer for each bag, and the planner is not told which kind will come.
    const auto bag_of = [&](std::size_t ids) {
      return std::sqrt(batch_ns({table}, {few_rows, 512, ids}, briefly) *
                       batch_ns({table}, {few_rows, 512, ids, true}, briefly)) /
             512;
    };
    const fitted_line bag(1, bag_of(1), 20, bag_of(20));
    return times{bag.start, bag.slope};
  };
  const times narrow = times_at(narrow_dim), wide = times_at(wide_dim);
  const fitted_line bag(narrow_dim, narrow.bag, wide_dim, wide.bag), id(narrow_dim, narrow.id, wide_dim, wide.id);
  const auto in_memory = [&](const matrix_source& source) { return table_on(memory, source); };
  const fitted_line call(1, one_id_each_ns(1, in_memory), many_tables, one_id_each_ns(many_tables, in_memory));
  return {call.start, std::max(call.slope - narrow.bag - narrow.id, 0.1), bag.start, bag.slope, id.start, id.slope};
}

/// The part of `time` that `costs` do not explain, for each id.
double unexplained_ns(double time, const probe_batch& shape, std::size_t dim, const device_costs& costs) {
  const auto columns = static_cast<double>(dim);
  return (time - costs.call_ns) / static_cast<double>(shape.ids()) - costs.id_ns - costs.column_ns * columns -
         (costs.bag_ns + costs.output_ns * columns) / static_cast<double>(shape.bag_size);
}

/// Its cache has room for many more rows than the first few, but not for all, which would spare it the probes.
lease cached_table(const matrix_source& source) {
  return table<int4, table_wise, cached<cpu, ssd<blank_storage>>>(source, {}, {8 << 10});
}

std::uint64_t probe_bytes(const device_spec& device) {
  return std::clamp<std::uint64_t>(device.capacity, 1 << 20, 256 << 20);
}

void measure_memory(device_spec& device) {
  device_costs costs = arithmetic_costs();
  const probe_batch hits{few_rows, 200, 20};
  const lease in_cache = cached_table(zeros<int4>(1 << 20, narrow_dim));
  costs.probe_ns = std::max(unexplained_ns(batch_ns({in_cache}, hits, briefly), hits, narrow_dim, costs), 0.0);

  std::vector<std::uint64_t> sizes;
  for (std::uint64_t bytes = 16 << 10; bytes < probe_bytes(device); bytes *= bytes < 1 << 20 ? 4 : 2)
    sizes.push_back(bytes);
  sizes.push_back(probe_bytes(device));
  const auto row_times = [&](std::size_t dim) {
    const lease table = table_on(device, zeros_of(sizes.back(), dim));
    std::vector<double> times;
    for (const std::uint64_t bytes : sizes) {
      const probe_batch shape{bytes / row_bytes(dim), 200, 20};
      times.push_back(
          unexplained_ns(batch_ns({table}, shape, briefly, 2 * std::min(shape.rows, bytes / 64)), shape, dim, costs));
    }
    // Fewer rows are never slower, unless something else had the processor meanwhile.
    for (std::size_t i = times.size() - 1; i-- > 0;) times[i] = std::min(times[i], times[i + 1]);
    return times;
  };
  const std::vector<double> narrow = row_times(narrow_dim), wide = row_times(wide_dim);
  for (std::size_t i = 0; i < sizes.size(); ++i)
    costs.by_size.push_back(speed_of(sizes[i], narrow[i], wide[i], wide_dim));
  device.bandwidth = costs.by_size.back().bandwidth;
  device.row_ns = costs.by_size.back().row_ns;
  device.costs = std::move(costs);
}

void measure_gpu(device_spec& device) {
  const auto row_time = [&](std::size_t dim) {
    const probe_batch shape{probe_bytes(device) / row_bytes(dim), 10'000, 20};
    return batch_ns({table_on(device, zeros_of(probe_bytes(device), dim))}, shape, at_length) /
           static_cast<double>(shape.ids());
  };
  const device_costs::near_speed speed = speed_of(0, row_time(narrow_dim), row_time(widest_dim), widest_dim);
  device.bandwidth = speed.bandwidth;
  device.row_ns = speed.row_ns;
  device.costs = {};
}

void measure_drive(device_spec& device) {
  if (device.path.empty()) detail::fail(errc::invalid_argument, "it needs a path");
  detail::system::make_directories(device.path);
  const temporary_directory scratch(device.path);

  // The processor's part is the same as for rows in memory, but for the staging of each shard and each id.
  device_costs costs = arithmetic_costs();
  costs.shard_ns = one_id_each_ns(many_tables, cached_table) / many_tables;
  costs.call_ns = 0;
  const lease blank = table<int4, table_wise, ssd<blank_storage>>(zeros<int4>(1 << 20, narrow_dim));
  const probe_batch staged{1024, 200, 20};
  costs.id_ns += std::max(unexplained_ns(batch_ns({blank}, staged, briefly), staged, narrow_dim, costs), 0.0);

  const auto row_time = [&](std::size_t dim) {
    const std::uint64_t rows = probe_bytes(device) / row_bytes(dim);
    const lease table = table_on(device, zeros_of(probe_bytes(device), dim), scratch.path());
    // So few of the table's rows that they seldom share a read.
    const probe_batch many{rows, std::min<std::size_t>(probe_bytes(device) >> 19, 100), 20};
    const fitted_line batch(1, batch_ns({table}, {rows, 1, 1}, briefly), static_cast<double>(many.ids()),
                            batch_ns({table}, many, at_length));
    costs.call_ns = batch.start;
    return batch.slope - costs.id_ns - costs.column_ns * static_cast<double>(dim);
  };
  const device_costs::near_speed speed = speed_of(0, row_time(narrow_dim), row_time(widest_dim), widest_dim);
  device.bandwidth = speed.bandwidth;
  device.row_ns = speed.row_ns;
  device.costs = std::move(costs);
}

}  // namespace

void measure(device_spec& device, std::size_t this_host) {
  if (device.host != this_host) return;
  const deferred_signals signals;
  const new_folders folders(device.path);
  try {
    (device.tier == "hbm" ? measure_gpu : device.tier == "cpu" ? measure_memory : measure_drive)(device);
  } catch (const error& cause) {
    detail::fail(cause.code(), "cannot measure device '", device.name, "': ", cause.what());
  }
}

}  // namespace embshard::tools
