// A table's misses, from a sample of its ids.
//
// The real caches move between keeping the rows that were used last and those that were used most. So the first half
// of the sample warms a cache of each kind and every size at once, and the second half counts the hits of the best.
// What a cache larger than the sample's rows would gain is extrapolated.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "embshard/detail/base/id_numbers.hpp"
#include "embshard/detail/planner/miss_curve.hpp"

namespace embshard::detail {

class sample_replay {
 public:
  /// For a sample that is not empty. A batch has `batch_ids` of its ids.
  sample_replay(const std::vector<std::int64_t>& sample, double batch_ids) : size_(sample.size()) {
    const std::size_t half = size_ / 2;
    const auto batch = static_cast<std::size_t>(std::clamp(batch_ids, 1.0, static_cast<double>(size_)));
    id_numbers numbers(size_, std::pmr::new_delete_resource());
    std::size_t batch_start = 0;
    for (std::size_t i = 0; i < size_; ++i) {
      if ((i < half ? half - i : i - half) % batch == 0) batch_start = visits_.size();
      if (i == half) first_counted_ = visits_.size();
      const auto id = static_cast<std::uint64_t>(sample[i]);
      const std::int64_t known = numbers.find(id);
      const std::size_t number = known < 0 ? numbers.add(id) : static_cast<std::size_t>(known);
      if (number == rows_.size()) rows_.emplace_back();
      seen_row& row = rows_[number];
      if (row.last_visit == none || row.last_visit < batch_start) {
        visits_.push_back({number, row.last_visit});
        row.last_visit = visits_.size() - 1;
      }
      ++visits_[row.last_visit].ids;
      row.early_uses += i < half ? 1 : 0;
      if (const std::size_t part = i * parts / size_; std::exchange(row.last_part, part) != part) ++row.parts;
    }
  }

  /// For a table of this many rows.
  [[nodiscard]] miss_curve misses(double rows) const {
    std::vector<miss_point> ideal = replayed();
    extrapolate(ideal, rows);
    return {ideal, rows};
  }

 private:
  static constexpr std::size_t none = ~std::size_t{0};
  /// Uses within one part of the sample count once, since a burst says little of a row's later uses.
  static constexpr std::size_t parts = 8;

  /// From one size of cache to the next. Misses can fall steeply just before all the rows in use fit.
  static constexpr double step = 1.08;

  struct seen_row {
    std::size_t last_visit = none, early_uses = 0, last_part = none, parts = 0;
  };

  /// The uses of one row in one batch.
  struct visit {
    std::size_t row, previous, ids = 0;
  };

  /// Whether it is a row's second visit, and soon after the first. A full cache seldom takes a row before that.
  [[nodiscard]] bool starts_burst(std::size_t index) const {
    const std::size_t previous = visits_[index].previous;
    return previous != none && visits_[previous].previous == none && index - previous < visits_.size() / 64;
  }

  /// Of the rows that are new in the second half, the share that come in a burst. It is near 0 for steady traffic.
  [[nodiscard]] double drift() const {
    double bursts = 0, new_rows = 1;
    for (std::size_t i = first_counted_; i < visits_.size(); ++i) {
      bursts += starts_burst(i) ? 1 : 0;
      new_rows += visits_[i].previous == none ? 1 : 0;
    }
    return std::min(bursts / new_rows, 1.0);
  }

  /// Each row's place by its uses in the first half, or `none`.
  [[nodiscard]] std::vector<std::size_t> ranks() const {
    std::vector<std::pair<std::size_t, std::size_t>> by_uses;
    for (std::size_t row = 0; row < rows_.size() && rows_[row].early_uses != 0; ++row)
      by_uses.emplace_back(rows_[row].early_uses, row);
    std::sort(by_uses.begin(), by_uses.end(), std::greater<>());
    std::vector<std::size_t> ranked(rows_.size(), none);
    for (std::size_t i = 0; i < by_uses.size(); ++i) ranked[by_uses[i].second] = i;
    return ranked;
  }

  /// For each visit, how many other rows were used since the row's last one, or `none`.
  [[nodiscard]] std::vector<std::size_t> reuse_distances() const {
    std::vector<std::size_t> distances(visits_.size(), none);
    std::vector<std::size_t> outdated(visits_.size() + 1);  // A Fenwick tree of the visits whose rows came again.
    for (std::size_t i = 0; i < visits_.size(); ++i) {
      const std::size_t previous = visits_[i].previous;
      if (previous == none) continue;
      distances[i] = i - previous - 1;
      for (std::size_t node = previous + 1; node < outdated.size(); node += node & -node)
        distances[i] -= outdated[node];
      for (std::size_t node = previous + 1; node != 0; node -= node & -node) ++outdated[node];
    }
    return distances;
  }

  /// For caches of up to the rows that the sample has.
  [[nodiscard]] std::vector<miss_point> replayed() const {
    std::vector<std::size_t> sizes = {0};
    while (sizes.back() < rows_.size()) {
      const auto next = static_cast<std::size_t>(static_cast<double>(sizes.back()) * step) + 1;
      sizes.push_back(std::min(next, rows_.size()));
    }
    // By the least size that has them, and by the kind of cache: the last used, the most used, or half of each.
    struct hits {
      double ids = 0, visits = 0;
    };
    std::vector<std::array<hits, 3>> gained(sizes.size() + 1);
    const std::vector<std::size_t> ranked = ranks(), distances = reuse_distances();
    for (std::size_t i = first_counted_; i < visits_.size(); ++i) {
      if (distances[i] == none || starts_burst(i)) continue;
      const std::size_t rank = ranked[visits_[i].row];
      const std::array<std::size_t, 3> places = {distances[i], rank, 2 * std::min(distances[i], rank)};
      for (std::size_t kind = 0; kind < places.size(); ++kind) {
        const auto size = std::upper_bound(sizes.begin(), sizes.end(), places[kind]) - sizes.begin();
        hits& more = gained[static_cast<std::size_t>(size)][kind];
        more = {more.ids + static_cast<double>(visits_[i].ids), more.visits + 1};
      }
    }

    const std::size_t counted = size_ - size_ / 2;
    const auto ids = static_cast<double>(counted), visits = static_cast<double>(visits_.size() - first_counted_);
    std::vector<miss_point> ideal;
    std::array<hits, 3> sums = {};
    for (std::size_t size = 0; size < sizes.size(); ++size) {
      hits best;
      for (std::size_t kind = 0; kind < sums.size(); ++kind) {
        sums[kind] = {sums[kind].ids + gained[size][kind].ids, sums[kind].visits + gained[size][kind].visits};
        best = {std::max(best.ids, sums[kind].ids), std::max(best.visits, sums[kind].visits)};
      }
      // Hits lose two standard deviations, so that luck does not pass for skew. No sample proves that none will miss.
      const double doubt = std::min(best.visits, 2 * std::sqrt(best.visits * (1 - best.visits / (visits + 0.1))));
      ideal.push_back(
          {static_cast<double>(sizes[size]), (ids - best.ids + doubt) / ids, (visits - best.visits + doubt) / ids});
    }
    return ideal;
  }

  /// The ids that the largest cache missed were new. The rows that were seen in only one or two parts of the sample
  /// tell how many more rows share those ids (Chao's estimate, which is exact if they share them equally). But traffic
  /// drifts, so half of the new ids are taken to be of rows that a larger cache would seldom have seen either. If they
  /// come in bursts, the rows in use keep growing, and only a cache of many times the sample's rows gains much.
  void extrapolate(std::vector<miss_point>& ideal, double rows) const {
    const miss_point last = ideal.back();
    const auto seen_in = [this](std::size_t count) {
      return static_cast<double>(
          std::count_if(rows_.begin(), rows_.end(), [&](const seen_row& row) { return row.parts == count; }));
    };
    const double once = seen_in(1) + 1, twice = std::max(seen_in(2) - 3 * std::sqrt(seen_in(2)), 0.0);
    const double unseen = rows - last.rows, drifting = drift();
    const double share_a_row =
        std::lerp(2 * twice * parts / (once * once * (parts - 1)), 1 / (8 * last.rows), drifting);
    while (ideal.back().rows * step < rows) {
      const double size = ideal.back().rows * step, more = size - last.rows;
      const double left = (0.5 + 0.5 / (1 + 2 * more * std::max(share_a_row - 1 / unseen, 0.0))) *
                          (1 - (1 - drifting) * more / unseen / 2);
      ideal.push_back({size, last.misses * left, last.reads * left});
    }
  }

  std::size_t size_, first_counted_ = 0;
  std::vector<seen_row> rows_;
  std::vector<visit> visits_;
};

}  // namespace embshard::detail
