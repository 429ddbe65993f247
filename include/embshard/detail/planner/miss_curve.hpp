// What caches of all sizes would leave of a table's ids to the tier behind them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "embshard/detail/tier/cache_set.hpp"

namespace embshard::detail {

/// A cache of this many rows. The other two are shares of the table's ids.
struct miss_point {
  double rows;
  double misses;
  double reads;  ///< The distinct rows among a batch's misses, since a drive reads each once.
};

class miss_curve {
 public:
  /// `ideal` starts with no cache, and is for caches that can put any row anywhere.
  miss_curve(const std::vector<miss_point>& ideal, double rows) : points_{ideal[0]} {
    for (std::size_t i = 1; i < ideal.size() && ideal[i].rows < rows; ++i) {
      const miss_point real = in_sets(ideal, i, rows);
      // No cache does worse than one that keeps any rows at all.
      const double uncached = 1 - real.rows / rows;
      points_.push_back({real.rows, std::min({real.misses, uncached, points_.back().misses}),
                         std::min({real.reads, ideal[0].reads * uncached, points_.back().reads})});
    }
    points_.push_back({std::max(rows, 1.0), 0, 0});
  }

  /// From no cache to one of all the rows.
  [[nodiscard]] const std::vector<miss_point>& points() const { return points_; }

  [[nodiscard]] miss_point at(double rows) const {
    const auto next = std::partition_point(points_.begin() + 1, points_.end(),
                                           [&](const miss_point& point) { return point.rows <= rows; });
    if (next == points_.end()) return {rows, 0, 0};
    const miss_point& before = next[-1];
    const double part = (rows - before.rows) / (next->rows - before.rows);
    return {rows, std::lerp(before.misses, next->misses, part), std::lerp(before.reads, next->reads, part)};
  }

  /// From now on it describes only the ids that miss a cache of `rows`. A cache behind that one never sees the hottest
  /// rows, and so holds the next.
  void put_behind(double rows) {
    const miss_point front = at(rows);
    const double scale = front.misses > 0 ? 1 / front.misses : 0;
    std::vector<miss_point> rest = {{0, 1, front.reads * scale}};
    for (std::size_t i = 1; i + 1 < points_.size(); ++i) {
      if (points_[i].rows > rows)
        rest.push_back({points_[i].rows - rows, points_[i].misses * scale, points_[i].reads * scale});
    }
    rest.push_back(points_.back());
    points_ = std::move(rest);
  }

 private:
  /// In a real cache a row can only go in one set, and is kept if that set has fewer better rows than ways. So even a
  /// cache of twice the rows in use turns a few away.
  static miss_point in_sets(const std::vector<miss_point>& ideal, std::size_t size, double rows) {
    constexpr double ways = set_index::most_ways;
    miss_point real = ideal[size];
    if (real.rows <= ways) return real;
    // Far hotter rows are always kept, and far colder ones never.
    std::size_t i = size;
    while (i > 1 && ideal[i - 1].rows > real.rows / 6) --i;
    for (; i < ideal.size() && ideal[i - 1].rows < 3 * real.rows; ++i) {
      const double rank = std::min((ideal[i - 1].rows + ideal[i].rows) / 2, rows - 1);
      // The square root of a binomial count is nearly normal.
      const double margin = std::sqrt(ways - 0.25) - std::sqrt(ways * rank / real.rows);
      const double more_missed = std::erfc(margin * std::sqrt(2 / (1 - rank / rows))) / 2 - (i > size ? 1 : 0);
      real.misses += more_missed * (ideal[i - 1].misses - ideal[i].misses);
      real.reads += more_missed * (ideal[i - 1].reads - ideal[i].reads);
    }
    return real;
  }

  std::vector<miss_point> points_;
};

/// For ids that follow Zipf's law with the exponent `skew`, of which a batch has `ids`.
inline miss_curve assumed_misses(double rows, double skew, double ids) {
  // The integral of the law over the ranks after `first`, up to `last`.
  const auto weight = [power = 1 - skew](double first, double last) {
    const double span = std::log((last + 0.5) / (first + 0.5));
    return power == 0 ? span : std::pow(first + 0.5, power) * std::expm1(power * span) / power;
  };
  std::vector<double> ranks = {0};
  while (ranks.back() < rows) ranks.push_back(skew == 0 ? rows : std::min(ranks.back() * 1.25 + 1, rows));
  if (ranks.size() == 1) return {{{0, 1, 1}}, rows};

  const double total = weight(0, rows);
  std::vector<miss_point> ideal(ranks.size(), {rows, 0, 0});
  for (std::size_t i = ranks.size() - 1; i-- > 0;) {
    const double share = weight(ranks[i], ranks[i + 1]) / total, uses_a_row = ids * share / (ranks[i + 1] - ranks[i]);
    const double distinct = uses_a_row > 0 ? -std::expm1(-uses_a_row) / uses_a_row : 1;
    ideal[i] = {ranks[i], ideal[i + 1].misses + share, ideal[i + 1].reads + share * distinct};
  }
  return {ideal, rows};
}

}  // namespace embshard::detail
