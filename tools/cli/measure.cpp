#include <algorithm>
#include <chrono>
#include <optional>
#include <random>

#include "cli/interruption.hpp"
#include "cli/measure.hpp"
#include "common/any_table.hpp"
#include "common/temporary_directory.hpp"
#include "embshard/precision/builtin.hpp"

namespace embshard::tools {
namespace {

constexpr std::size_t narrow = 64, wide = 2048;

/// The median time of a row, in bags of 20 uniform ids.
double row_time(const device_spec& device, std::size_t row_bytes, const std::string& folder) {
  const std::uint64_t rows = std::clamp<std::uint64_t>(device.capacity, 1 << 20, 256 << 20) / row_bytes;
  const matrix_source zeros{
      "probe", rows, row_bytes / 2, format_of<fp16>(),
      [](std::uint64_t /*first*/, std::span<std::byte> out) { std::fill(out.begin(), out.end(), std::byte{0}); }};
  const std::size_t tier = device.tier == "hbm" ? hbm_tier : device.tier == "cpu" ? cpu_tier : ssd_tier;
  reader lookups =
      make_table(interruptible(zeros), {"fp16", {{{{0, rows}, {0, zeros.dim}, tier}}}, folder, {}, device.gpu})
          .reader();

  using clock = std::chrono::steady_clock;
  std::mt19937_64 random(1);
  std::vector<std::int64_t> ids(tier == hbm_tier ? 200'000 : 4000);
  std::vector<float> out(ids.size() / 20 * zeros.dim);
  std::vector<double> times;
  for (const auto end = clock::now() + std::chrono::milliseconds(300); times.size() < 3 || clock::now() < end;) {
    stop_if_interrupted();
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % rows);
    const auto start = clock::now();
    lookups.pool(bag_batch::fixed(ids, 20), sum, out);
    times.push_back(std::chrono::duration<double, std::nano>(clock::now() - start).count() /
                    static_cast<double>(ids.size()));
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace

void measure(device_spec& device, std::size_t this_host) {
  if (device.host != this_host) return;
  const deferred_signals signals;
  const new_folders folders(device.path);
  try {
    std::optional<temporary_directory> scratch;
    if (device.tier == "ssd") {
      if (device.path.empty()) detail::fail(errc::invalid_argument, "it needs a path");
      detail::system::make_directories(device.path);
      scratch.emplace(device.path);
    }
    const std::string folder = scratch ? scratch->path() : "";
    const double for_narrow = row_time(device, narrow, folder), for_wide = row_time(device, wide, folder);
    // A line through the two, kept positive where noise would not.
    const double byte_ns =
        std::clamp((for_wide - for_narrow) / (wide - narrow), for_narrow / 1e5, 0.99 * for_narrow / narrow);
    device.bandwidth = 1e9 / byte_ns;
    device.row_ns = for_narrow - narrow * byte_ns;
  } catch (const error& cause) {
    detail::fail(cause.code(), "cannot measure device '", device.name, "': ", cause.what());
  }
}

}  // namespace embshard::tools
