// Serves the ranker of train.py from RAM and a drive while its updates arrive, and compares each answer with
// TorchRec's. Usage: serve_ranker FOLDER
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <exception>
#include <future>
#include <iostream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/temporary_directory.hpp"
#include "embshard/io/safetensors.hpp"
#include "embshard/open.hpp"

namespace es = embshard;

namespace {

using std::to_string;

/// The user's features come once, and the others once for each candidate.
struct request {
  std::vector<std::string> keys = {"user", "liked", "rated", "recent", "history", "movie", "fans"};
  std::vector<std::string> shared = {"user", "liked", "rated", "recent", "history"};
  std::vector<std::int64_t> ids, lengths;
  std::vector<float> weights;

  request(const es::safetensors_file& traffic, const std::string& name)
      : ids(traffic.integers(name + ".values")),
        lengths(traffic.integers(name + ".lengths")),
        weights(traffic.floats(name + ".weights")) {}

  [[nodiscard]] es::keyed_batch batch() const {
    return {.keys = keys, .ids = ids, .lengths = lengths, .weights = weights, .shared = shared};
  }
};

void apply_update(const es::model& model, const es::safetensors_file& traffic, std::uint64_t version) {
  es::row_update update = model.live().begin_update();
  for (const es::model_table& table : model.tables()) {
    const std::string name = "update." + to_string(version) + "." + table.name();
    update.set(table.name(), traffic.integers(name + ".ids"), traffic.floats(name + ".rows"));
  }
  model.live().apply(update);
}

/// Sums may differ from PyTorch's in their last bits.
float checked_difference(const std::vector<float>& ours, const es::safetensors_file& traffic, const std::string& name) {
  const std::vector<float> theirs = traffic.floats(name);
  float largest = 0;
  const auto is_close = [&](float a, float b) {
    return largest = std::max(largest, std::abs(a - b)), std::abs(a - b) <= 1e-5F;
  };
  if (!std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(), is_close))
    throw std::runtime_error("the answer differs from " + name);
  return largest;
}

void serve(const std::string& folder) {
  const es::safetensors_file traffic(folder + "/traffic.safetensors");
  std::vector<request> requests;
  while (traffic.tensors().contains("request." + to_string(requests.size()) + ".values"))
    requests.emplace_back(traffic, "request." + to_string(requests.size()));
  std::uint64_t last_version = 0;
  while (traffic.tensors().contains("expected." + to_string(last_version + 1) + ".0.pooled")) ++last_version;

  // The budget is a fifth of the tables. The rest is read from the exported file.
  const es::tools::temporary_directory updates(folder);
  const es::model model =
      es::open<es::fp32>(folder + "/model.safetensors", {.ram = "1MB", .live = es::live_options{updates.path()}});
  std::cout << to_string(model);

  es::collection_reader reader = model.reader();
  std::vector<float> pooled, sequences;
  std::future<void> trainer;
  std::size_t answered = 0, rows_fetched = 0, at_last_version = 0;
  float largest = 0;
  for (es::prefetched next = reader.prefetch(requests[0].batch()); at_last_version < requests.size(); ++answered) {
    // Each request's rows are on their way while the one before it is answered.
    es::prefetched current = std::exchange(next, reader.prefetch(requests[(answered + 1) % requests.size()].batch()));
    const es::model_layout& layout = reader.layout(current);
    pooled.resize(layout.pooled.size);
    sequences.resize(layout.sequences.size);
    const es::lookup_result result = reader.lookup(std::move(current), pooled, sequences);

    const std::string expected = "expected." + to_string(result.version) + "." + to_string(answered % requests.size());
    largest = std::max({largest, checked_difference(pooled, traffic, expected + ".pooled"),
                        checked_difference(sequences, traffic, expected + ".sequences")});
    rows_fetched += result.rows_fetched;
    at_last_version += result.version == last_version ? 1 : 0;
    if (answered % (2 * requests.size()) != requests.size()) continue;
    if (trainer.valid()) trainer.get();
    if (const std::uint64_t version = model.live().version() + 1; version <= last_version)
      trainer = std::async(std::launch::async, [&, version] { apply_update(model, traffic, version); });
  }
  std::cout << answered << " requests at versions 0 to " << last_version << " agree with TorchRec to within " << largest
            << ", and read " << rows_fetched << " rows from the drive\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("name the folder that train.py has written");
  serve(argv[1]);
} catch (const std::exception& failure) {
  std::cerr << "serve_ranker: " << failure.what() << '\n';
  return 1;
}
