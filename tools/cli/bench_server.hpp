// Serves batches from several threads, and times them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

#include "cli/bench_requests.hpp"
#include "embshard/core/thread_pool.hpp"
#include "embshard/serving/collection.hpp"
#include "embshard/serving/statistics.hpp"

namespace embshard::tools {

/// Times to within 1%. The buckets of `latency_histogram` are too wide to compare machines by.
class fine_histogram {
 public:
  void record(double nanoseconds);
  void add(const fine_histogram& other);

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] double mean_ns() const { return total_ns_ / static_cast<double>(count_); }
  [[nodiscard]] double max_ns() const { return max_ns_; }
  /// Rounded up.
  [[nodiscard]] double quantile_ns(double share) const;

 private:
  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>(64 << 7);
  std::uint64_t count_ = 0;
  double total_ns_ = 0, max_ns_ = 0;
};

/// It ends at whichever comes first.
struct bench_length {
  std::uint64_t batches = UINT64_MAX;
  double seconds = 1e9;
};

struct bench_phase {
  fine_histogram latency = {};
  double seconds = 0;             ///< Of serving, without the making of batches.
  statistics_report counts = {};  ///< With those of earlier phases.
};

class bench_server {
 public:
  bench_server(const collection_lease& model, bench_requests& requests, thread_pool& threads);

  /// Starts at the batch of the number `first`.
  bench_phase serve(bench_length length, std::uint64_t first);

 private:
  struct ready_batch : bench_batch {
    std::size_t pooled_size = 0, sequences_size = 0;
  };

  struct caller {
    collection_reader reader;
    std::vector<float> pooled = {}, sequences = {};
    fine_histogram latency = {};
    std::exception_ptr failure = {};
  };

  [[nodiscard]] keyed_batch view_of(const bench_batch& batch) const;
  /// Returns how many it has made, from `first` on.
  std::size_t make_round(std::uint64_t first, std::uint64_t most);

  bench_requests& requests_;
  thread_pool& threads_;
  statistics counts_;
  std::vector<caller> callers_;
  std::vector<ready_batch> round_;
};

}  // namespace embshard::tools
