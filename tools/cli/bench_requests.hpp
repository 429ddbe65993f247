// The batches that `bench` serves: those of a log, with generated ids for each feature that it lacks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "embshard/detail/open/request_log.hpp"

namespace embshard::tools {

struct bench_batch {
  std::vector<std::int64_t> ids, lengths;
  std::vector<float> weights;
};

/// Draws the ids that have a row in all the tables of one key. The nth most common has a weight of `n^-skew`, and the
/// common ones are scattered over the table.
class zipf_ids {
 public:
  zipf_ids(const std::vector<const table_config*>& tables, double skew);

  [[nodiscard]] bool empty() const { return count_ == 0; }
  std::int64_t operator()(std::mt19937_64& random) const;

 private:
  [[nodiscard]] std::uint64_t rank(std::mt19937_64& random) const;

  std::vector<std::int64_t> listed_;  ///< Empty if they are all those from 0, but for the padding.
  std::vector<std::uint64_t> padding_;
  std::uint64_t count_ = UINT64_MAX, step_ = 1;
  double skew_, area_ = 0;
};

class bench_requests {
 public:
  /// `log` may be empty. It and `tables` must outlive this.
  bench_requests(const std::vector<table_config>& tables, const detail::request_log& log, std::size_t batch_size,
                 const generator_arguments& generator);

  [[nodiscard]] const std::vector<std::string>& keys() const { return keys_; }
  /// Those whose generated bags are shorter than was asked, for lack of position weights or of rows.
  [[nodiscard]] const std::vector<std::string>& shortened() const { return shortened_; }

  /// Fills in the log's batch of this number, going round at its end, and new generated ids.
  void fill(bench_batch& batch, std::uint64_t number);

 private:
  struct feature {
    const detail::logged_feature* logged = nullptr;
    std::optional<zipf_ids> generated = {};
    std::size_t bag_size = 0;
  };

  std::vector<std::string> keys_, shortened_;
  std::vector<feature> features_;
  std::size_t batch_size_, logged_batches_;
  bool has_weights_ = false;
  std::mt19937_64 random_;
};

}  // namespace embshard::tools
