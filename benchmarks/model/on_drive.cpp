// Models on a drive: what many features or shards cost, and how much of the reading a prefetch hides.
#include <sys/resource.h>

#include <cstdio>
#include <ctime>

#include "embshard/io/table_file.hpp"
#include "embshard/storage/in_place.hpp"
#include "model/suite.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using drive = es::ssd<es::in_place>;

/// Every table reads the same file, so that only the number of tables and shards differs.
es::collection_reader reader_over(const es::matrix_source& file, const model_shape& shape,
                                  const es::any_sharding& cut) {
  std::vector<es::table_config> tables(shape.size(), {file, {}, {}, cut});
  for (std::size_t table = 0; table < tables.size(); ++table) tables[table].source.name = dlrm::name_of(table);
  return es::collection<es::int4>(tables, es::places<drive>().add<drive>()).reader();
}

void measure_growth(const es::matrix_source& file, const settings& options, results& list) {
  constexpr std::size_t ids = 20'000;
  struct form {
    std::size_t features, shards;
  };
  std::printf("\n20,000 ids from the drive, ms of CPU time a batch\n");
  for (const auto& [many, few] : {std::pair{form{1000, 1}, form{10, 1}}, std::pair{form{1, 1000}, form{1, 100}}}) {
    std::vector<model_batch> batches;
    std::vector<es::collection_reader> readers;
    for (const form each : {many, few}) {
      const model_shape shape(each.features, {file.rows, file.dim, ids / each.features / 10});
      batches.emplace_back(shape, 10);
      readers.push_back(reader_over(file, shape, es::row_wise::even(each.shards)));
    }
    std::vector<float> out(batches[0].output_size());
    std::vector<double> times[2];
    for (int turn = 0; turn < 2 * (options.rounds + 1); ++turn) {
      const auto which = static_cast<std::size_t>(turn % 2);
      batches[which].draw();
      const std::clock_t start = std::clock();
      readers[which].pool(batches[which].view(), std::span(out).first(batches[which].output_size()));
      if (turn >= 2) times[which].push_back(1e9 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    }
    const char* unit = many.shards == 1 ? "features" : "shards";
    std::printf("  1,000 %s: %.1f; %zu: %.1f; %.2f times as much\n", unit, median(times[0]) / 1e6,
                few.features * few.shards, median(times[1]) / 1e6, median(times[0]) / median(times[1]));
    list.push_back(entry(std::string("drive_1000_") + unit, "fewer", "int4", 10));
    list.back().update({{"ours_ns", median(times[0])}, {"peer_ns", median(times[1])}});
  }
}

/// DLRM with half of each of its largest tables on the drive.
void measure_overlap(const es::matrix_source& file, const settings& options, results& list) {
  constexpr int steps = 20;
  const model_shape shape = dlrm_shape(options.row_limit);
  std::vector<es::table_config> tables = tables_of<es::int4>(shape);
  for (es::table_config& table : tables) {
    if (table.source.rows != file.rows) continue;
    const std::string name = table.source.name;
    table = {file, {}, {}, es::row_wise::by_share(50, 50)};
    table.source.name = name;
  }
  es::collection_reader reader =
      es::collection<es::int4>(tables, es::places<es::cpu, drive>().add<es::cpu>().add<drive>()).reader();
  std::vector<model_batch> batches(steps, model_batch(shape, 32));
  std::vector<float> out(batches[0].output_size());
  model_batch source = batches[0];
  const auto draw = [&] {
    for (model_batch& batch : batches) source.draw(), batch.ids = source.ids;
  };
  const auto look_up_all = [&] {
    for (const model_batch& batch : batches) reader.pool(batch.view(), out);
  };
  const double lookup = race({look_up_all}, draw, 3)[0] / steps;
  // The dense part of the model keeps this thread busy for as long as a lookup takes.
  const auto dense_step = [&] {
    const es::deadline end = es::deadline::clock::now() + std::chrono::nanoseconds(static_cast<std::int64_t>(lookup));
    while (es::deadline::clock::now() < end) continue;
  };
  const auto in_turn = [&] {
    for (const model_batch& batch : batches) reader.pool(batch.view(), out), dense_step();
  };
  const auto overlapped = [&] {
    es::prefetched pending = reader.prefetch(batches[0].view());
    for (std::size_t next = 1; next <= batches.size(); ++next) {
      reader.pool(std::exchange(pending, {}), out);
      if (next != batches.size()) pending = reader.prefetch(batches[next].view());
      dense_step();
    }
  };
  const std::vector<double> times = race({overlapped, in_turn}, draw, options.rounds);
  // Nothing can hide the first lookup.
  const double possible = std::min(times[1] / steps - lookup, lookup) * (steps - 1);
  std::printf(
      "A model on RAM and the drive beside a dense step of %.1f ms, through %s: prefetch hides %.0f%% of the lookups' "
      "time\n",
      lookup / 1e6, std::string(name_of(reader.path()->backend)).c_str(), 100 * (times[1] - times[0]) / possible);
  list.push_back(entry("dlrm_prefetch", "no prefetch", "int4", 32));
  list.back().update(
      {{"ours_ns", times[0] / steps}, {"peer_ns", times[1] / steps}, {"limit_ns", (times[1] - possible) / steps}});
}

}  // namespace

void measure_on_drive(const settings& options, results& list) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  const std::string path = options.folder + "/rows.embshard";
  es::save_table<es::int4>(tables_of<es::int4>({{options.row_limit, dlrm::dim, 1}})[0].source, path);
  const es::matrix_source file = es::table_file(path).matrix();
  measure_growth(file, options, list);
  measure_overlap(file, options, list);
}

}  // namespace bench
