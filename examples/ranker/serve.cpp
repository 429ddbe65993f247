// Serves the ranker of train.py from RAM and a drive, follows its deltas, and compares each answer with TorchRec's.
// Usage: train.py RATINGS FOLDER | serve_ranker. It reads the path of the model, and then that of each delta.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <exception>
#include <filesystem>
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

  request(const es::safetensors_file& file, const std::string& name)
      : ids(file.integers(name + ".values")),
        lengths(file.integers(name + ".lengths")),
        weights(file.floats(name + ".weights")) {}

  [[nodiscard]] es::keyed_batch batch() const {
    return {.keys = keys, .ids = ids, .lengths = lengths, .weights = weights, .shared = shared};
  }
};

/// Sums may differ from PyTorch's in their last bits.
void compare(const std::vector<float>& ours, const std::string& answers, const std::string& name) {
  const std::vector<float> theirs = es::safetensors_file(answers).floats(name);
  const auto is_close = [](float a, float b) { return std::abs(a - b) <= 1e-5F; };
  if (!std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(), is_close))
    throw std::runtime_error("the answer differs from " + name + " in " + answers);
}

/// Answers each request once, and returns the number of rows that came from the drive.
std::size_t answer_all(es::collection_reader& reader, const std::vector<request>& requests, const std::string& folder) {
  std::size_t rows_fetched = 0;
  es::prefetched next = reader.prefetch(requests[0].batch());
  for (std::size_t i = 0; i < requests.size(); ++i) {
    // Each request's rows are on their way while the one before it is answered.
    es::prefetched current = std::exchange(next, reader.prefetch(requests[(i + 1) % requests.size()].batch()));
    const es::model_layout& layout = reader.layout(current);
    std::vector<float> pooled(layout.pooled.size), sequences(layout.sequences.size);
    const es::lookup_result result = reader.lookup(std::move(current), pooled, sequences);

    const std::string answers = folder + "/answers-" + to_string(result.version) + ".safetensors";
    compare(pooled, answers, to_string(i) + ".pooled");
    compare(sequences, answers, to_string(i) + ".sequences");
    rows_fetched += result.rows_fetched;
  }
  return rows_fetched;
}

void serve(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  const es::safetensors_file file(folder + "/requests.safetensors");
  std::vector<request> requests;
  while (file.tensors().contains(to_string(requests.size()) + ".values"))
    requests.emplace_back(file, to_string(requests.size()));

  // The budget is a quarter of the tables. The rest is read from the exported file.
  const es::tools::temporary_directory updates(folder);
  const es::model model = es::open<es::fp32>(path, {.ram = "1MB", .live = es::live_options{updates.path()}});
  std::cout << to_string(model);
  es::collection_reader reader = model.reader();
  answer_all(reader, requests, folder);

  for (std::string delta; std::getline(std::cin, delta);) {
    // Lookups go on while a delta is applied, and each sees all of it or none.
    std::future<std::uint64_t> applied =
        std::async(std::launch::async, [&] { return es::apply_delta(model.live(), delta); });
    while (applied.wait_for(std::chrono::seconds(0)) != std::future_status::ready) answer_all(reader, requests, folder);
    const std::uint64_t version = applied.get();
    const std::size_t rows_fetched = answer_all(reader, requests, folder);
    std::cout << "Version " + to_string(version) + " agrees with TorchRec, with " + to_string(rows_fetched) +
                     " rows from the drive\n"
              << std::flush;
  }
}

}  // namespace

int main() try {
  std::string path;
  if (!std::getline(std::cin, path)) throw std::runtime_error("pipe the output of train.py into this");
  serve(path);
} catch (const std::exception& failure) {
  std::cerr << "serve_ranker: " << failure.what() << '\n';
  return 1;
}
