// What a `replan` or a `replace` costs a reader on each read backend, and how their time grows with the tables.
#pragma once

#include <array>
#include <cstdio>
#include <ctime>
#include <future>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "embshard/embshard.hpp"
#include "embshard/live/live_collection.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/id_stream.hpp"
#include "support/tables.hpp"
#include "support/timing.hpp"

namespace bench {

using shardings = std::map<std::string, es::any_sharding>;

/// Copies of one table, called t0, t1 and so on.
inline std::vector<es::table_config> like_tables(std::size_t count, const es::matrix_source& source) {
  std::vector<es::table_config> tables(count, {source});
  for (std::size_t i = 0; i < count; ++i) tables[i].source.name = "t" + std::to_string(i);
  return tables;
}

inline shardings shardings_of(std::span<const es::table_config> tables) {
  shardings all;
  for (const es::table_config& table : tables) all.emplace(table.source.name, table.sharding);
  return all;
}

/// 30 tables in RAM, and a last one on a drive.
class reloaded_model {
 public:
  static constexpr std::size_t count = 31, width = 128, small_rows = 30'000, large_rows = 500'000, bags = 32;

  explicit reloaded_model(const std::string& directory)
      : where_(tiers().add<es::cpu>().add<drive>({directory + "/shards"})), model_(tables_, where_) {}

  void replan_ram(const es::reload_limits& limits) {
    model_.replan(shardings_of(std::span(tables_).first(count - 1)), where_, limits);
  }
  void replan_drive(const es::reload_limits& limits) {
    model_.replan(shardings_of(std::span(tables_).last(1)), where_, limits);
  }
  void replace(const es::reload_limits& limits) { model_.replace(tables_, where_, {}, limits); }

  /// Throws if this machine lacks the backend.
  void try_reader(es::io_backend backend) const { static_cast<void>(model_.reader({{.io = {.backend = backend}}})); }

  /// Idle seconds take turns with seconds in which `reload` runs again and again. Returns the microseconds of the
  /// requests in each kind. A request has a plain lookup, uses the last one's prefetch, and makes the next.
  std::array<std::vector<double>, 2> race(es::io_backend backend, const action& reload, int rounds) {
    es::collection_reader reader = model_.reader({{.io = {.backend = backend}}});
    std::vector<std::string> keys;
    keys.reserve(count);
    for (const es::table_config& table : tables_) keys.push_back(table.source.name);
    std::vector<std::int64_t> ids(count * bags);
    const std::vector<std::int64_t> lengths(ids.size(), 1);
    std::vector<float> out(ids.size() * width);
    const es::keyed_batch batch{keys, ids, lengths};
    id_stream small(small_rows, false), large(large_rows, false);
    const auto draw = [&] { small.fill(ids), large.fill(std::span(ids).last(bags)); };
    es::prefetched ahead = reader.prefetch(batch);
    std::array<std::vector<double>, 2> times;
    for (int turn = 0; turn < 2 * rounds; ++turn) {
      auto other = std::async(std::launch::async, [&] {
        const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
        while (std::chrono::steady_clock::now() < end) turn % 2 != 0 ? reload() : std::this_thread::sleep_until(end);
      });
      while (other.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
        times[turn % 2 != 0 ? 1 : 0].push_back(nanoseconds_of([&] {
                                                 draw(), reader.pool(batch, out);
                                                 draw(), reader.pool(std::exchange(ahead, reader.prefetch(batch)), out);
                                               }) /
                                               1000);
      }
      other.get();
    }
    return times;
  }

 private:
  using drive = es::ssd<es::direct_file>;
  using tiers = es::places<es::cpu, drive>;

  static es::matrix_source rows(std::size_t number) {
    return generated_rows<es::int4>(es::encoded_bytes<es::int4>(number, width), width);
  }

  static std::vector<es::table_config> all_tables() {
    std::vector<es::table_config> tables = like_tables(count - 1, rows(small_rows));
    tables.push_back({rows(large_rows), {}, {}, es::table_wise{1}});
    return tables;
  }

  std::vector<es::table_config> tables_ = all_tables();
  tiers where_;
  es::live_collection<es::int4> model_;
};

/// The seconds that it takes to move `count` tables past a reader that is idle, and that this thread works of those.
inline std::pair<double, double> time_small_moves(std::size_t count) {
  const std::vector<es::table_config> tables = like_tables(count, generated_rows<es::int4>(1024, 8));
  es::live_collection<es::int4> model(tables);
  const es::collection_reader idle = model.reader();
  const shardings all = shardings_of(tables);
  const std::clock_t start = std::clock();
  const double time = nanoseconds_of([&] { model.replan(all, es::places<es::cpu>().add<es::cpu>()); });
  return {time / 1e9, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC};
}

/// The processor's seconds for `count` updates of 1,000 new rows behind a pending prefetch.
inline double time_pending_updates(std::size_t count) {
  es::live_collection<es::int4> model({{generated_rows<es::int4>(es::encoded_bytes<es::int4>(400'000, 128), 128)}});
  const std::vector<float> values = random_values(1000 * 128);
  std::vector<std::int64_t> ids(1000);
  const es::prefetched pending = model.table_reader("generated").prefetch(ids);
  const std::clock_t start = std::clock();
  for (std::size_t update = 0; update < count; ++update) {
    std::iota(ids.begin(), ids.end(), update * ids.size());
    model.apply(model.begin_update().set("generated", ids, values));
  }
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

inline nlohmann::json measure_growth() {
  nlohmann::json results;
  for (const std::size_t count : {100U, 200U, 2000U}) {
    const auto [seconds, busy] = time_small_moves(count);
    std::printf("replan of %4zu tables past an idle reader: %.3f s, %.3f of the processor\n", count, seconds, busy);
    results.push_back({{"moved_tables", count}, {"seconds", seconds}, {"cpu_seconds", busy}});
  }
  for (const std::size_t count : {40U, 400U}) {
    const double busy = time_pending_updates(count);
    std::printf("%3zu updates behind a prefetch: %.3f s of the processor\n", count, busy);
    results.push_back({{"pending_updates", count}, {"cpu_seconds", busy}});
  }
  return results;
}

inline nlohmann::json measure_reloads(const std::string& directory, int rounds) {
  using reload = void (reloaded_model::*)(const es::reload_limits&);
  const std::pair<const char*, reload> reloads[] = {{"replan in RAM", &reloaded_model::replan_ram},
                                                    {"replan on the drive", &reloaded_model::replan_drive},
                                                    {"replace", &reloaded_model::replace}};
  reloaded_model model(directory);
  nlohmann::json results;
  for (const es::io_backend backend : {es::io_backend::io_uring, es::io_backend::linux_aio, es::io_backend::pread}) {
    const std::string name(es::name_of(backend));
    try {
      model.try_reader(backend);
    } catch (const es::error& failure) {
      std::printf("%s is not measured: %s\n", name.c_str(), failure.what());
      continue;
    }
    for (const auto& each : reloads) {
      for (const std::size_t rate : {0U, 100'000'000U}) {
        const auto [idle, busy] =
            model.race(backend, [&] { (model.*each.second)({.bytes_per_second = rate}); }, rounds);
        const double usual = quantile(idle, 0.99), slowed = quantile(busy, 0.99);
        std::printf("%-9s %-19s %-9s p99 %6.0f us idle, %6.0f busy, %5.2fx; slowest %6.0f idle, %6.0f busy\n",
                    name.c_str(), each.first, rate == 0 ? "unlimited" : "100 MB/s", usual, slowed, slowed / usual,
                    quantile(idle, 1), quantile(busy, 1));
        results.push_back({{"backend", name},
                           {"reload", each.first},
                           {"bytes_per_second", rate},
                           {"idle_p99_us", usual},
                           {"busy_p99_us", slowed},
                           {"busy_most_us", quantile(busy, 1)}});
      }
    }
  }
  return results;
}

}  // namespace bench
