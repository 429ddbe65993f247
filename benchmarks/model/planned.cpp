// The planner's speed and the worth of its plans, and the full-size model under a memory cap.
#include <sys/resource.h>

#include <cstdio>
#include <stdexcept>

#include "embshard/storage/direct_file.hpp"
#include "model/suite.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using memory_and_drive = es::places<es::cpu, es::ssd<es::direct_file>>;

/// Uniform or skewed ids.
struct id_source {
  std::uint64_t row_limit;
  bool is_skewed;
  std::mt19937_64 random{1};

  std::uint64_t operator()(std::size_t table) {
    const std::uint64_t rows = dlrm::rows_of(table, row_limit);
    return is_skewed ? skewed_row(rows, random) : random() % rows;
  }
};

es::model_spec describe(id_source& draw, std::size_t samples, std::uint64_t memory, const std::string& folder) {
  es::model_spec model{
      {},
      {{"memory", "cpu", memory}, {.name = "drive", .tier = "ssd", .capacity = std::uint64_t{1} << 40, .path = folder}},
      samples};
  for (std::size_t table = 0; table < dlrm::tables; ++table) {
    model.tables.push_back({dlrm::name_of(table), dlrm::rows_of(table, draw.row_limit), dlrm::dim,
                            es::format_of<es::int4>(), static_cast<double>(dlrm::bag_sizes[table])});
    for (std::size_t i = 0; draw.is_skewed && i < 500'000; ++i)
      model.tables.back().sample.push_back(static_cast<std::int64_t>(draw(table)));
  }
  return model;
}

/// The table that no longer fits gets what is left, so that no memory goes unused.
es::model_plan smallest_first(const es::model_spec& model) {
  std::multimap<std::uint64_t, std::string> by_size;
  for (const es::table_spec& table : model.tables) by_size.emplace(table.rows, table.name);
  es::model_plan planned{model.devices};
  std::uint64_t room = model.devices[0].capacity / es::encoded_bytes<es::int4>(1, dlrm::dim);
  for (const auto& [rows, name] : by_size) {
    const std::uint64_t held = std::min(rows, room);
    planned.tables.push_back(
        {name, es::sharding_kind::row_wise, es::row_wise::by_size({held, rows - held}).cut({rows, dlrm::dim, 2, 2})});
    room -= held;
  }
  return planned;
}

es::collection_reader reader_for(const es::model_plan& planned, std::uint64_t row_limit) {
  return es::collection<es::int4>(es::with_plan(tables_of<es::int4>(dlrm_shape(row_limit)), planned),
                                  memory_and_drive(planned.devices))
      .reader();
}

void time_planning(results& list) {
  std::mt19937_64 random(1);
  es::model_spec model;
  for (std::size_t device = 0; device < 64; ++device) {
    const std::size_t kind = device % 8;
    model.devices.push_back({"d" + std::to_string(device),
                             kind < 6    ? "hbm"
                             : kind == 6 ? "cpu"
                                         : "ssd",
                             std::uint64_t{kind < 6    ? 8U
                                           : kind == 6 ? 64U
                                                       : 2000U}
                                 << 30,
                             0, 0, device / 8, static_cast<int>(kind)});
  }
  for (int table = 0; table < 1000; ++table) {
    model.tables.push_back({"t" + std::to_string(table), (1000 + random() % 1000) << random() % 18,
                            std::size_t{32} << random() % 5, es::format_of<es::int8>(),
                            static_cast<double>(1 + random() % 100)});
  }
  const double time = race({[&] { es::plan_model(model); }}, [] {}, 5)[0];
  std::printf("\nPlanning 1,000 tables on 64 devices: %.0f ms\n", time / 1e6);
  list.push_back(entry("planning", "none", "int8", model.batch_size));
  list.back()["ours_ns"] = time;
}

std::size_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::size_t>(usage.ru_maxrss) << 10;
}

}  // namespace

void measure_planner(const settings& options, results& list) {
  time_planning(list);
  std::printf("With a quarter of the model in memory, ms a batch of 64: estimated, planned, smallest tables first\n");
  for (const bool is_skewed : {false, true}) {
    id_source draw{options.row_limit, is_skewed};
    dlrm::batch batch(64);
    std::uint64_t rows = 0;
    for (std::size_t table = 0; table < dlrm::tables; ++table) rows += dlrm::rows_of(table, options.row_limit);
    es::model_spec model =
        describe(draw, batch.samples, es::encoded_bytes<es::int4>(rows / 4, dlrm::dim), options.folder + "/planned");
    const es::model_plan planned = es::plan_model(model);
    model.devices[1].path = options.folder + "/smallest";
    es::collection_reader readers[] = {reader_for(planned, options.row_limit),
                                       reader_for(smallest_first(model), options.row_limit)};
    std::vector<float> out(batch.samples * dlrm::tables * dlrm::dim);
    const auto fill = [&] { batch.fill(std::ref(draw)); };
    for (int warming = 0; is_skewed && warming < 300; ++warming) fill(), readers[0].pool(batch.view(), out);
    const std::vector<double> times =
        race({[&] { readers[0].pool(batch.view(), out); }, [&] { readers[1].pool(batch.view(), out); }}, fill,
             4 * options.rounds);
    std::printf("  %-8s %8.1f %8.1f %8.1f  %.2fx\n", is_skewed ? "skewed" : "uniform", planned.batch_ns / 1e6,
                times[0] / 1e6, times[1] / 1e6, times[1] / times[0]);
    list.push_back(entry(is_skewed ? "plan_skewed" : "plan_uniform", "smallest first", "int4", batch.samples));
    list.back().update({{"ours_ns", times[0]}, {"peer_ns", times[1]}, {"estimated_ns", planned.batch_ns}});
  }
}

void measure_full_size(const settings& options, results& list) {
  constexpr rlim_t cap = 4'000'000'000;
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  const rlimit capped{cap, limit.rlim_max};
  if (setrlimit(RLIMIT_DATA, &capped) != 0) throw std::runtime_error("cannot limit the memory");

  id_source draw{dlrm::most_rows, false};
  dlrm::batch batch(64);
  const es::model_plan planned = es::plan_model(describe(draw, batch.samples, 3'500'000'000, options.folder + "/full"));
  std::optional<es::collection_reader> reader;
  const double loading = nanoseconds_of([&] { reader.emplace(reader_for(planned, dlrm::most_rows)); });
  std::vector<float> out(batch.samples * dlrm::tables * dlrm::dim);
  std::vector<double> times(300);
  std::size_t fetched = 0;
  for (double& time : times) {
    batch.fill(std::ref(draw));
    time = nanoseconds_of([&] { fetched += reader->pool(batch.view(), out).rows_fetched; });
  }
  std::printf(
      "The full-size model, %.1f GB in memory and %.1f GB on the drive, built in %.0f s: p50 %.1f ms and p99 %.1f ms a "
      "batch of 64 uniform samples,\n"
      "%zu rows of each from the drive, and %.2f GB resident at the peak under a cap of 4 GB\n",
      static_cast<double>(planned.loads[0].bytes) / 1e9, static_cast<double>(planned.loads[1].bytes) / 1e9,
      loading / 1e9, median(times) / 1e6, quantile(times, 0.99) / 1e6, fetched / times.size(),
      static_cast<double>(peak_resident_bytes()) / 1e9);
  list.push_back(entry("dlrm_full_size", "none", "int4", batch.samples));
  list.back().update({{"ours_ns", median(times)},
                      {"ours_p99_ns", quantile(times, 0.99)},
                      {"peak_bytes", peak_resident_bytes()},
                      {"cap_bytes", cap}});
  setrlimit(RLIMIT_DATA, &limit);
}

}  // namespace bench
