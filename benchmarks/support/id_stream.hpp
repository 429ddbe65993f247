// Fresh ids for every run of a benchmark.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace bench {

/// Uniform ids, or ids that repeat as those of a production recommender do.
class id_stream {
 public:
  id_stream(std::uint64_t rows, bool is_skewed, std::uint64_t seed = 1)
      : rows_(rows), is_skewed_(is_skewed), random_(seed) {}

  void fill(std::span<std::int64_t> ids) {
    for (std::int64_t& id : ids) {
      if (is_skewed_ && window_.empty()) draw_window();
      id = is_skewed_ ? window_.back() : any_row();
      if (is_skewed_) window_.pop_back();
    }
  }

 private:
  /// The share of lookups whose id occurs 1, 2, 3 to 4, 5 to 8, ... times in one table's batch of about a
  /// million. From fbgemm_t856_bs65536 in Meta's dlrm_datasets (locality_stats_2021.txt, MIT licence).
  static constexpr std::array<double, 17> lookups_by_reuse = {0.069, 0.044, 0.068, 0.101, 0.121, 0.104,
                                                              0.073, 0.058, 0.052, 0.050, 0.049, 0.048,
                                                              0.048, 0.043, 0.031, 0.023, 0.019};
  static constexpr double window_ids = 1 << 20;

  std::int64_t any_row() { return static_cast<std::int64_t>(random_() % rows_); }

  void draw_window() {
    for (std::size_t bucket = 0; bucket < lookups_by_reuse.size(); ++bucket) {
      const std::size_t most = std::size_t{1} << bucket;
      for (auto left = static_cast<std::size_t>(lookups_by_reuse[bucket] * window_ids); left != 0;) {
        const std::size_t uses = std::min(left, most - random_() % (most - most / 2));
        window_.insert(window_.end(), uses, any_row());
        left -= uses;
      }
    }
    std::shuffle(window_.begin(), window_.end(), random_);
  }

  std::uint64_t rows_;
  bool is_skewed_;
  std::mt19937_64 random_;
  std::vector<std::int64_t> window_;
};

}  // namespace bench
