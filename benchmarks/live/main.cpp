// What updates and statistics cost a reader: 10M INT4 rows of dim 128 in RAM, one reader, one updater.
#include <CLI/CLI.hpp>
#include <atomic>
#include <cstdio>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/temporary_directory.hpp"
#include "embshard/live/live_collection.hpp"
#include "reloads.hpp"
#include "support/id_stream.hpp"
#include "support/tables.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

constexpr std::size_t rows = 10'000'000, dim = 128, bag_size = 20, rows_a_second = rows / 100;

struct lookups {
  explicit lookups(std::size_t bags) : ids(bags * bag_size), out(bags * dim) {}

  void draw() { stream.fill(ids); }
  void run(es::reader& reader) { reader.pool(es::bag_batch::fixed(ids, bag_size), es::sum, out); }

  id_stream stream{rows, false};
  std::vector<std::int64_t> ids;
  std::vector<float> out;
};

/// Quantizes and applies a second's rows, in `parts` updates at even intervals.
void update_for_a_second(es::live_model& model, id_stream& stream, std::size_t parts) {
  static const std::vector<float> values = random_values(rows_a_second * dim);
  std::vector<std::int64_t> ids(rows_a_second / parts);
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t part = 1; part <= parts; ++part) {
    stream.fill(ids);
    model.apply(model.begin_update().set("generated", ids,
                                         std::span(values).subspan((part - 1) * ids.size() * dim, ids.size() * dim)));
    std::this_thread::sleep_until(start + std::chrono::microseconds(1'000'000 * part / parts));
  }
}

/// Idle and busy seconds take turns.
nlohmann::json race_updates(es::live_model& model, std::size_t bags, std::size_t parts, int rounds) {
  es::reader reader = model.table_reader("generated");
  lookups batch(bags);
  id_stream updated(rows, false, 2);
  std::vector<double> times[2];
  double busy_seconds = 0;
  for (int turn = 0; turn < 2 * rounds; ++turn) {
    const bool is_busy = turn % 2 != 0;
    std::atomic<bool> is_over = false;
    auto updater = std::async(std::launch::async, [&] {
      const double spent = nanoseconds_of([&] {
        is_busy ? update_for_a_second(model, updated, parts) : std::this_thread::sleep_for(std::chrono::seconds(1));
      });
      is_over = true;
      return spent;
    });
    while (!is_over) {
      batch.draw();
      times[turn % 2].push_back(nanoseconds_of([&] { batch.run(reader); }) / 1000);
    }
    busy_seconds += is_busy ? updater.get() / 1e9 : 0;
  }
  const double idle = quantile(times[0], 0.99), busy = quantile(times[1], 0.99),
               rate = double{rows_a_second} * rounds / busy_seconds;
  std::printf("%4zu bags, %3zu updates a second (%6.0f rows): p99 %7.1f us idle, %7.1f busy, %.2fx; median %.2fx\n",
              bags, parts, rate, idle, busy, busy / idle, median(times[1]) / median(times[0]));
  return {{"bags", bags},
          {"updates_a_second", parts},
          {"rows_a_second", rate},
          {"idle_p99_us", idle},
          {"busy_p99_us", busy}};
}

nlohmann::json race_statistics(const es::live_model& model, std::size_t bags) {
  es::statistics stats;
  es::reader plain = model.table_reader("generated"), counted = model.table_reader("generated", {.stats = &stats});
  lookups batch(bags);
  const std::vector<double> times = race(
      {[&] { batch.run(plain); }, [&] { batch.run(counted); }}, [&] { batch.draw(); },
      static_cast<int>(2'000'000 / bags));
  std::printf("%4zu bags: statistics cost %+.2f%%\n", bags, 100 * (times[1] / times[0] - 1));
  return {{"bags", bags}, {"plain_ns", times[0]}, {"counted_ns", times[1]}};
}

}  // namespace
}  // namespace bench

int main(int count, char** arguments) try {
  using namespace bench;
  std::string json, drive = ".";
  int rounds = 8;
  bool reloads = false;
  CLI::App app("What updates and statistics cost a reader");
  app.add_option("--json", json, "Where to write the results");
  app.add_option("--drive", drive, "A directory for the journal");
  app.add_option("--rounds", rounds, "Busy seconds for each figure")->check(CLI::PositiveNumber);
  app.add_flag("--reloads", reloads, "Measure replan and replace instead");
  CLI11_PARSE(app, count, arguments);

  const es::matrix_source source = generated_rows<es::int4>(es::encoded_bytes<es::int4>(rows, dim), dim);
  const es::tools::temporary_directory folder(drive);
  nlohmann::json results;
  if (reloads) results = {{"growth", measure_growth()}, {"reloads", measure_reloads(folder.path(), (rounds + 3) / 4)}};
  for (const bool is_durable : {false, true}) {
    if (reloads) break;
    std::puts(is_durable ? "With a journal" : "In memory only");
    es::live_collection<es::int4> model({{source}}, {.directory = is_durable ? folder.path() : ""});
    for (const std::size_t bags : {32U, 512U}) {
      if (!is_durable) results["statistics"].push_back(race_statistics(model, bags));
      for (const std::size_t parts : {1U, 10U, 100U})
        results[is_durable ? "durable" : "volatile"].push_back(race_updates(model, bags, parts, rounds));
    }
  }
  if (!json.empty()) std::ofstream(json) << results.dump(1) << "\n";
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
