// The main job on a generated table: quantize it, spread it over the tiers that this machine has, and serve it.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "prebuilt/temporary_directory.hpp"
#include "prebuilt/tiers.hpp"

namespace es = embshard;

namespace {

constexpr std::size_t rows = 1'000'000;
constexpr std::size_t dim = 128;
constexpr std::size_t bags = 512;
constexpr std::size_t bag_size = 20;

/// Any value of the FP32 table, computed on demand, so that the table never has to be in memory.
float weight(std::uint64_t row, std::size_t column) {
  std::uint64_t hash = (row * dim + column + 1) * 0x9e3779b97f4a7c15ULL;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL;
  return static_cast<float>(hash >> 40) * 0x1p-23F - 1;
}

es::matrix_source generated_table() {
  const auto read = [](std::uint64_t first_row, std::span<std::byte> out) {
    for (std::size_t i = 0; i < out.size() / sizeof(float); ++i) {
      es::store_unaligned(&out[i * sizeof(float)], weight(first_row + i / dim, i % dim));
    }
  };
  return {"items", rows, dim, es::format_of<es::fp32>(), read};
}

/// Zipf's law, with rows in order of popularity: the hot ones are on the fast tiers.
void draw_ids(std::mt19937_64& random, std::vector<std::int64_t>& ids) {
  std::uniform_real_distribution<double> exponent(0, 1);
  for (std::int64_t& id : ids) id = static_cast<std::int64_t>(std::pow(double{rows}, exponent(random))) - 1;
}

/// The root mean square of the error, relative to that of the FP32 result.
double relative_error(const std::vector<std::int64_t>& ids, const std::vector<float>& pooled) {
  double error = 0;
  double signal = 0;
  for (std::size_t i = 0; i < pooled.size(); ++i) {
    double exact = 0;
    for (const std::int64_t id : std::span(ids).subspan(i / dim * bag_size, bag_size)) {
      exact += weight(static_cast<std::uint64_t>(id), i % dim);
    }
    error += (pooled[i] - exact) * (pooled[i] - exact);
    signal += exact * exact;
  }
  return std::sqrt(error / signal);
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void serve(const es::lease& table) {
  const std::vector<es::shard>& shards = table.plan().shards;
  std::vector<std::size_t> served(shards.size());
  std::vector<std::int64_t> ids(bags * bag_size);
  std::vector<float> pooled(bags * dim);
  std::mt19937_64 random(1);
  es::reader reader = table.reader({.max_ids = ids.size(), .max_bags = bags});

  std::size_t batches = 0;
  double seconds = 0;
  for (; batches < 1000 && seconds < 2; ++batches) {
    draw_ids(random, ids);
    const auto start = std::chrono::steady_clock::now();
    reader.pool(es::bag_batch::fixed(ids, bag_size), es::sum, pooled);
    seconds += seconds_since(start);
    for (std::size_t i = 0; i < shards.size(); ++i) {
      for (const std::int64_t id : ids) served[i] += shards[i].rows.contains(static_cast<std::uint64_t>(id)) ? 1U : 0U;
    }
  }

  const auto lookups = static_cast<double>(batches * ids.size());
  std::printf("\n%-5s %-20s %9s %20s\n", "tier", "rows", "size", "rows served");
  for (std::size_t i = 0; i < shards.size(); ++i) {
    if (shards[i].rows.empty()) continue;
    std::printf("%-5s %-20s %6.1f MB %12zu (%4.1f%%)\n", std::string(table.tier_name(shards[i].tier)).c_str(),
                to_string(shards[i].rows).c_str(),
                static_cast<double>(es::encoded_bytes<es::int4>(shards[i].rows.size(), dim)) / 1e6, served[i],
                100 * static_cast<double>(served[i]) / lookups);
  }
  std::printf("\nThroughput: %.2f million rows a second on one thread (%zu batches of %zu bags of %zu skewed ids)\n",
              lookups / seconds / 1e6, batches, bags, bag_size);
  std::printf("Error against FP32: %.1f%% of the pooled values (root mean square)\n",
              100 * relative_error(ids, pooled));
}

}  // namespace

int main(int argc, char** argv) try {
  const es::tools::temporary_directory drive(argc > 1 ? argv[1] : ".");
  const bool has_gpu = es::tools::finds_gpu();
  if (!has_gpu) std::printf("No GPU to use, so host memory takes the share of HBM.\n");
  if (!es::tools::has_ssd) std::printf("Built without xxHash, so host memory takes the share of the SSD.\n");
  const int on_gpu = has_gpu ? 10 : 0;
  const int on_ssd = es::tools::has_ssd ? 60 : 0;

  const auto start = std::chrono::steady_clock::now();
  const es::table<es::int4, es::row_wise, es::tools::hbm_if_built, es::cpu, es::tools::ssd_if_built> items(
      generated_table(), es::row_wise::by_share(on_gpu, 100 - on_gpu - on_ssd, on_ssd), {}, {}, {.path = drive.path()});
  std::printf("Generated %zu x %zu FP32 values (%zu MB), quantized them to INT4 and placed them in %.1f s.\n", rows,
              dim, rows * dim * sizeof(float) / 1'000'000, seconds_since(start));
  serve(items);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "demo: %s\n", failure.what());
  return 1;
}
