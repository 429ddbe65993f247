// The main job on a small DLRM: plan it for the tiers that this machine has, quantize and place it, and serve it.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "common/temporary_directory.hpp"
#include "common/tiers.hpp"
#include "dlrm.hpp"

namespace es = embshard;

namespace {

using dlrm::dim;
constexpr std::uint64_t row_limit = 200'000;
constexpr std::size_t batch_size = 128;

/// Any value of the FP32 tables, computed on demand, so that they never have to be in memory.
float weight(std::size_t table, std::uint64_t row, std::size_t column) {
  std::uint64_t hash = ((table * row_limit + row) * dim + column + 1) * 0x9e3779b97f4a7c15ULL;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL;
  return static_cast<float>(hash >> 40) * 0x1p-23F - 1;
}

es::matrix_source generated(std::size_t table) {
  const auto read = [table](std::uint64_t first_row, std::span<std::byte> out) {
    for (std::size_t i = 0; i < out.size() / sizeof(float); ++i)
      es::store_unaligned(&out[i * sizeof(float)], weight(table, first_row + i / dim, i % dim));
  };
  return {dlrm::name_of(table), dlrm::rows_of(table, row_limit), dim, es::format_of<es::fp32>(), read};
}

/// Zipf's law, with the popular rows strewn over the table.
std::int64_t draw_id(std::mt19937_64& random, std::size_t table) {
  const std::uint64_t rows = dlrm::rows_of(table, row_limit);
  const auto rank = static_cast<std::uint64_t>(
      std::pow(static_cast<double>(rows + 1), std::uniform_real_distribution<double>()(random)));
  return static_cast<std::int64_t>(rank * 104'729 % rows);
}

es::model_spec describe(std::mt19937_64& random, const std::string& drive) {
  es::model_spec model{.tables = {}, .devices = {}, .batch_size = batch_size};
  for (std::size_t table = 0; table < dlrm::tables; ++table) {
    es::table_spec spec{dlrm::name_of(table), dlrm::rows_of(table, row_limit), dim, es::format_of<es::int4>(),
                        static_cast<double>(dlrm::bag_sizes[table])};
    std::generate_n(std::back_inserter(spec.sample), 100'000, [&] { return draw_id(random, table); });
    model.tables.push_back(std::move(spec));
  }
  if (es::tools::finds_gpu()) model.devices.push_back({"gpu", "hbm", 16 << 20});
  model.devices.push_back({"memory", "cpu", es::tools::has_ssd ? 64U << 20 : 128U << 20});
  if (es::tools::has_ssd) model.devices.push_back({.name = "drive", .tier = "ssd", .capacity = 1 << 30, .path = drive});
  return model;
}

/// The root mean square of the error, relative to that of the FP32 result.
double relative_error(const dlrm::batch& batch, const std::vector<float>& pooled) {
  double error = 0, signal = 0;
  for (std::size_t i = 0; i < pooled.size(); ++i) {
    const std::size_t table = i / dim % dlrm::tables, bag = table * batch.samples + i / dim / dlrm::tables;
    double exact = 0;
    for (const std::int64_t id :
         std::span(batch.ids).subspan(static_cast<std::size_t>(batch.offsets[bag]), dlrm::bag_sizes[table]))
      exact += weight(table, static_cast<std::uint64_t>(id), i % dim);
    error += (pooled[i] - exact) * (pooled[i] - exact);
    signal += exact * exact;
  }
  return std::sqrt(error / signal);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void serve(const es::collection_lease& model, std::mt19937_64& random) {
  dlrm::batch batch(batch_size);
  es::collection_reader reader = model.reader();
  std::vector<float> pooled(reader.pooled_layout(batch.view()).size);
  double batches = 0, seconds = 0, fetched = 0;
  while (batches < 1000 && seconds < 2) {
    ++batches;
    batch.fill([&](std::size_t table) { return draw_id(random, table); });
    const auto start = std::chrono::steady_clock::now();
    fetched += static_cast<double>(reader.pool(batch.view(), pooled).rows_fetched);
    seconds += seconds_since(start);
  }
  std::printf(
      "Served %.0f batches of %zu samples on one thread, from cold caches: %.2f ms each, with %.1f%% of the ids "
      "fetched.\n",
      batches, batch_size, 1000 * seconds / batches, 100 * fetched / batches / static_cast<double>(batch.ids.size()));
  std::printf("Error against FP32: %.1f%% of the pooled values (root mean square)\n",
              100 * relative_error(batch, pooled));
}

}  // namespace

int main(int argc, char** argv) try {
  const es::tools::temporary_directory drive(argc > 1 ? argv[1] : ".");
  if (!es::tools::finds_gpu()) std::printf("There is no GPU to use.\n");
  if (!es::tools::has_ssd) std::printf("Built without xxHash, so there is no SSD tier.\n");
  std::mt19937_64 random(1);
  const es::model_plan plan = es::plan_model(describe(random, drive.path()));
  std::printf("The plan for MLPerf's DLRM in INT4, cut off at %zu rows a table:\n\n%s\n", row_limit,
              to_string(plan).c_str());

  std::vector<es::table_config> tables(dlrm::tables);
  for (std::size_t table = 0; table < tables.size(); ++table) tables[table] = {generated(table), "int4"};
  const auto start = std::chrono::steady_clock::now();
  const es::collection<es::int4> model(
      es::with_plan(tables, plan), es::places<es::tools::hbm_if_built, es::cpu, es::tools::ssd_if_built>(plan.devices));
  std::printf("Generated, quantized and placed it in %.1f s.\n", seconds_since(start));
  serve(model, random);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "demo: %s\n", failure.what());
  return 1;
}
