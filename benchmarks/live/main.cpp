// What updates and statistics cost a reader: 10M INT4 rows of dim 128, one reader, one updater. And the room that
// updates take on a drive.
#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "churn.hpp"
#include "common/temporary_directory.hpp"
#include "embshard/live/live_collection.hpp"
#include "embshard/storage/direct_file.hpp"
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

double processor_seconds_of_thread() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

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
  double busy_seconds = 0, processor_seconds = 0;
  for (int turn = 0; turn < 2 * rounds; ++turn) {
    const bool is_busy = turn % 2 != 0;
    std::atomic<bool> is_over = false;
    auto updater = std::async(std::launch::async, [&] {
      const double before = processor_seconds_of_thread();
      const double spent = nanoseconds_of([&] {
        is_busy ? update_for_a_second(model, updated, parts) : std::this_thread::sleep_for(std::chrono::seconds(1));
      });
      processor_seconds += processor_seconds_of_thread() - before;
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
  std::printf(
      "%4zu bags, %3zu updates a second (%6.0f rows, %2.0f%% of a core): p99 %7.1f us idle, %7.1f busy, %.2fx; "
      "median %.2fx\n",
      bags, parts, rate, 100 * processor_seconds / rounds, idle, busy, busy / idle,
      median(times[1]) / median(times[0]));
  return {{"bags", bags},          {"updates_a_second", parts},
          {"rows_a_second", rate}, {"updater_cores", processor_seconds / rounds},
          {"idle_p99_us", idle},   {"busy_p99_us", busy}};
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

/// The blocks of all but the journal.
double allocated_in(const std::string& directory) {
  double bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(directory)) {
    struct stat status{};
    if (!file.path().filename().string().starts_with("journal") && stat(file.path().c_str(), &status) == 0)
      bytes += 512 * static_cast<double>(status.st_blocks);
  }
  return bytes;
}

/// Writes `distinct` scattered rows of 64 bytes once, and then five times as many at random among them, while another
/// thread watches the directory.
nlohmann::json measure_space(const std::string& directory, std::size_t distinct, std::size_t journal_bytes) {
  constexpr std::size_t width = 16, each = 10'000;
  es::live_collection<es::fp32> model({{generated_rows<es::fp32>(es::encoded_bytes<es::fp32>(rows, width), width)}},
                                      {.directory = directory, .journal_bytes = journal_bytes});
  const std::vector<float> values = random_values(each * width);
  std::vector<std::int64_t> ids(each);
  std::mt19937_64 random(1);
  std::atomic<std::size_t> written = each;
  double peak = 0;
  std::jthread watcher([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      const double bytes = allocated_in(directory);
      peak = std::max(peak, bytes / static_cast<double>(64 * std::min<std::size_t>(written, distinct)));
    }
  });
  const double before = processor_seconds_of_thread();
  double longest = 0;
  for (std::size_t first = 0; first < 6 * distinct; first += each) {
    for (std::size_t i = 0; i < each; ++i)
      ids[i] = static_cast<std::int64_t>((first < distinct ? first + i : random() % distinct) * (rows / distinct));
    written = first + each;
    longest =
        std::max(longest, nanoseconds_of([&] { model.apply(model.begin_update().set("generated", ids, values)); }));
  }
  const double each_row = (processor_seconds_of_thread() - before) * 1e6 / static_cast<double>(written);
  model.settle();
  watcher = {};
  const double settled = allocated_in(directory) / static_cast<double>(64 * distinct);
  std::printf(
      "%8zu rows, a journal of %2zu MiB: at most %.2fx their size, %.2fx after settle; %.2f us of a core a row, "
      "longest apply %.0f ms\n",
      distinct, journal_bytes >> 20, peak, settled, each_row, longest / 1e6);
  return {{"distinct_rows", distinct},
          {"peak_ratio", peak},
          {"settled_ratio", settled},
          {"longest_apply_ms", longest / 1e6}};
}

nlohmann::json measure_updates(const es::tools::temporary_directory& folder, int rounds) {
  const es::matrix_source source = generated_rows<es::int4>(es::encoded_bytes<es::int4>(rows, dim), dim);
  nlohmann::json results;
  for (const bool is_durable : {false, true}) {
    std::puts(is_durable ? "With a journal" : "In memory only");
    es::live_collection<es::int4> model({{source}}, {.directory = is_durable ? folder / "memory" : ""});
    for (const std::size_t bags : {32U, 512U}) {
      if (!is_durable) results["statistics"].push_back(race_statistics(model, bags));
      for (const std::size_t parts : {1U, 10U, 100U})
        results[is_durable ? "durable" : "volatile"].push_back(race_updates(model, bags, parts, rounds));
    }
  }
  std::puts("With a journal, and the table on the drive");
  {
    using tier = es::ssd<es::direct_file>;
    es::live_collection<es::int4> model({{source}}, es::places<tier>().add<tier>({folder / "shards"}),
                                        {.directory = folder / "drive"});
    for (const std::size_t parts : {1U, 10U, 100U}) results["drive"].push_back(race_updates(model, 32, parts, rounds));
  }
  std::puts("Room on the drive, beside the journal");
  results["space"].push_back(measure_space(folder / "few", 50'000, std::size_t{1} << 20));
  results["space"].push_back(measure_space(folder / "many", 2'000'000, es::live_options().journal_bytes));
  std::puts("Ids that come and go");
  results["churn"] = measure_churn(folder / "churn");
  return results;
}

}  // namespace
}  // namespace bench

int main(int count, char** arguments) try {
  using namespace bench;
  std::string json, drive = ".";
  int rounds = 5;
  bool reloads = false;
  CLI::App app("What updates and statistics cost a reader");
  app.add_option("--json", json, "Where to write the results");
  app.add_option("--drive", drive, "A directory for the updates and for the table on a drive");
  app.add_option("--rounds", rounds, "Busy seconds for each figure")->check(CLI::PositiveNumber);
  app.add_flag("--reloads", reloads, "Measure replan and replace instead");
  CLI11_PARSE(app, count, arguments);

  const es::tools::temporary_directory folder(drive);
  const nlohmann::json results = reloads ? nlohmann::json{{"growth", measure_growth()},
                                                          {"reloads", measure_reloads(folder.path(), (rounds + 3) / 4)}}
                                         : measure_updates(folder, rounds);
  if (!json.empty()) std::ofstream(json) << results.dump(1) << "\n";
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
