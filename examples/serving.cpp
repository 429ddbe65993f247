// A server in miniature: threads take requests and read one ahead, a trainer's rows arrive, and a table moves to RAM.
// Usage: serving [DIRECTORY], where it leaves metrics.txt and memory.pickle.
#include <atomic>
#include <cstdint>
#include <exception>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/live/live_collection.hpp"
#include "embshard/storage/direct_file.hpp"

namespace es = embshard;

namespace {

constexpr std::size_t rows = 50'000, dim = 32, bags = 16, bag_size = 10;

/// The low ids are the popular ones.
std::vector<std::int64_t> some_ids(std::size_t count, std::mt19937& random) {
  std::vector<std::int64_t> ids(count);
  for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % (1 + random() % rows));
  return ids;
}

/// Each request's rows are on their way while the one before it is answered.
void take_requests(es::reader reader, unsigned seed, const std::atomic<bool>& is_closing) {
  std::mt19937 random(seed);
  std::vector<float> pooled(bags * dim);
  const auto next_request = [&] {
    return reader.prefetch(es::bag_batch::fixed(some_ids(bags * bag_size, random), bag_size));
  };
  es::prefetched waiting = next_request();
  do {
    reader.pool(std::exchange(waiting, next_request()), es::sum, pooled);
  } while (!is_closing);
}

void train(es::live_model& model, int steps) {
  std::mt19937 random(0);
  for (int step = 0; step < steps; ++step) {
    const std::vector<std::int64_t> ids = some_ids(500, random);
    const std::vector<float> weights(ids.size() * dim, static_cast<float>(step));
    model.apply(model.begin_update().set("items", ids, weights));
  }
}

void serve(const std::string& reports) {
  using drive = es::cached<es::cpu, es::ssd<es::direct_file>>;
  const es::tools::temporary_directory folder;
  const auto where = es::places<es::cpu, drive>().add<es::cpu>().add<drive>({256 << 10, {folder / "shards"}});
  const std::vector<float> weights(rows * dim, 0.5F);
  es::live_collection<es::int4> model(
      {{es::matrix("items", weights, dim), "int4", {}, es::table_wise{1}}}, where,
      {.directory = folder / "updates", .loading = {.ledger = es::memory_ledger(10'000)}});

  es::statistics stats;
  std::atomic<bool> is_closing = false;
  std::vector<std::future<void>> threads;
  for (const unsigned seed : {1U, 2U})
    threads.push_back(std::async(std::launch::async, take_requests, model.table_reader("items", {.stats = &stats}),
                                 seed, std::cref(is_closing)));
  try {
    train(model, 10);
    model.replan({{"items", es::row_wise::by_share({20, 80})}}, where,
                 {.peak = {.host_bytes = 64 << 20}, .bytes_per_second = 50'000'000});
    train(model, 10);
  } catch (const es::error& failure) {
    std::cerr << "Still serving version " << model.version() << ": " << failure.what() << "\n";
  }
  const es::memory_snapshot memory = model.ledger().snapshot();
  is_closing = true;
  for (std::future<void>& thread : threads) thread.get();

  const es::table_statistics items = stats.read().at("items");
  std::cout << "Version " << model.version() << " after " << items.lookups << " requests, 99% within "
            << items.latency.quantile_ns(0.99) / 1000 << " us\n";
  for (const auto& [tier, counts] : items.tiers)
    std::cout << tier << ": " << counts.hits << " hits of " << counts.ids << " ids\n";
  std::cout << memory.bytes(es::memory_kind::host) << " bytes in RAM, " << memory.bytes(es::memory_kind::drive)
            << " on the drive\n";
  if (reports.empty()) return;
  std::ofstream(reports + "/metrics.txt") << es::prometheus_text(stats.read());
  es::save_memory_snapshot(reports + "/memory.pickle", memory);
}

}  // namespace

int main(int count, char** arguments) try {
  serve(count > 1 ? arguments[1] : "");
} catch (const std::exception& failure) {
  std::cerr << failure.what() << "\n";
  return 1;
}
