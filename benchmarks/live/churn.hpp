// Endless inserts and erases at a steady count: memory, room on the drive and the time of a lookup, as they go on.
#pragma once

#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "embshard/live/live_collection.hpp"
#include "support/tables.hpp"
#include "support/timing.hpp"

namespace bench {

/// A table over all 64-bit ids that has the last `count` of an endless series, as INT4 rows.
class churned_table {
 public:
  static constexpr std::size_t count = 500'000, width = 64, ids_an_update = 10'000;

  explicit churned_table(const std::string& directory)
      : model_({{es::empty_virtual_matrix("t", width), "int4"}}, {.directory = directory}) {
    turn_over();
  }

  /// Replaces every id.
  void turn_over() {
    std::vector<std::int64_t> added(ids_an_update), erased(ids_an_update);
    for (const std::uint64_t last = end_ + count; end_ != last; end_ += ids_an_update) {
      for (std::size_t i = 0; i < ids_an_update; ++i) added[i] = id_of(end_ + i), erased[i] = id_of(end_ + i - count);
      model_.apply(model_.begin_update().erase("t", erased).set("t", added, values_));
    }
  }

  /// One id in ten has been erased.
  void draw() {
    for (std::int64_t& id : ids_) id = id_of(end_ - 1 - random_() % (count + count / 9));
  }
  void look_up() { reader_.pool(es::bag_batch::fixed(ids_, 20), es::sum, out_); }

  [[nodiscard]] std::size_t host_bytes() const { return model_.ledger().snapshot().bytes(es::memory_kind::host); }

 private:
  /// Scattered as hashes are, and never the same twice.
  static std::int64_t id_of(std::uint64_t number) {
    number *= 0xbf58476d1ce4e5b9;
    return static_cast<std::int64_t>((number ^ number >> 29) * 0x94d049bb133111eb);
  }

  es::live_collection<es::int4> model_;
  es::reader reader_ = model_.table_reader("t");
  std::uint64_t end_ = 0;
  std::mt19937_64 random_{1};
  std::vector<float> values_ = random_values(ids_an_update * width), out_ = std::vector<float>(128 * width);
  std::vector<std::int64_t> ids_ = std::vector<std::int64_t>(128 * 20);
};

/// Its lookups take turns with those of a table that was filled once.
inline nlohmann::json measure_churn(const std::string& directory) {
  churned_table fresh(""), churned(directory);
  nlohmann::json results;
  for (int turnovers = 0; turnovers <= 16; churned.turn_over(), ++turnovers) {
    if (turnovers % 4 != 0 && turnovers != 1) continue;
    const std::vector<double> times =
        race({[&] { fresh.look_up(); }, [&] { churned.look_up(); }}, [&] { fresh.draw(), churned.draw(); }, 1000);
    std::uintmax_t drive = 0;
    for (const auto& file : std::filesystem::directory_iterator(directory)) drive += file.file_size();
    std::printf("%2d times all %zu ids replaced: %5.1f MB of memory, %5.1f MB on the drive, lookups take %.2fx\n",
                turnovers, churned_table::count, static_cast<double>(churned.host_bytes()) / 1e6,
                static_cast<double>(drive) / 1e6, times[1] / times[0]);
    results.push_back({{"turnovers", turnovers},
                       {"host_bytes", churned.host_bytes()},
                       {"drive_bytes", drive},
                       {"fresh_ns", times[0]},
                       {"churned_ns", times[1]}});
  }
  return results;
}

}  // namespace bench
