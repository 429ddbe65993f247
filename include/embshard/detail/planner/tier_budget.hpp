// The planner's first question about a tier: what is worth its bytes there.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "embshard/detail/planner/cost_model.hpp"

namespace embshard::detail {

/// What is left of a table when a tier's turn comes, and what it gets.
struct tier_claim {
  const table_costs* table;
  std::uint64_t units;
  double saving_ns;                ///< For each row that this tier serves in place of the next.
  bool is_before_drive;            ///< The next tier reads a batch's repeated ids once.
  bool is_forced;                  ///< No slower tier may hold it.
  std::uint64_t most_cache_bytes;  ///< 0 if it may have no cache.

  std::uint64_t units_granted = 0;
  std::uint64_t cache_bytes = 0;
};

/// What some bytes of a tier would save of one claim's time: as a cache, as its first rows, or as all of them.
class claim_savings {
 public:
  struct point {
    double bytes, saving_ns;
  };

  claim_savings(tier_claim& claim, std::size_t level)
      : claim_(&claim),
        level_(level),
        share_(claim.table->share_of(claim.units)),
        least_(claim.table->least_cache_bytes(level)),
        whole_{static_cast<double>(claim.table->bytes(claim.units, claim.table->spec.dim, level)),
               claim.table->ids() * share_ * claim.saving_ns * load_of(claim.table->curve().at(0))} {}

  [[nodiscard]] point whole() const { return whole_; }

  [[nodiscard]] double at(double bytes) const {
    return bytes >= whole_.bytes ? whole_.saving_ns
                                 : part_worth * whole_.saving_ns * std::max(as_cache(bytes), as_rows(bytes));
  }

  /// The caches that beat as many first rows, in rising order of size.
  [[nodiscard]] std::vector<point> good_caches() const {
    const table_costs& table = *claim_->table;
    std::vector<point> found;
    for (const miss_point& cached : table.curve().points()) {
      const double bytes = std::ceil(table.cache_bytes(cached.rows * share_, table.spec.dim, level_));
      if (bytes >= largest_cache()) break;
      if ((found.empty() || bytes > found.back().bytes) && as_cache(bytes) > bytes / whole_.bytes)
        found.push_back({bytes, at(bytes)});
    }
    return found;
  }

  /// The most bytes that it has a use for, short of the whole.
  [[nodiscard]] double largest_part() const {
    return can_be_cut() && !prefers_cache(largest_cache()) ? whole_.bytes - 1 : largest_cache();
  }

  /// Returns how many of the bytes it has a use for.
  double grant(double bytes) const {
    if (bytes >= whole_.bytes) {
      claim_->units_granted = claim_->units;
    } else if (prefers_cache(bytes)) {
      claim_->cache_bytes = std::min(static_cast<std::uint64_t>(bytes), claim_->most_cache_bytes);
      return static_cast<double>(claim_->cache_bytes);
    } else if (can_be_cut()) {
      claim_->units_granted = static_cast<std::uint64_t>(bytes / whole_.bytes * static_cast<double>(claim_->units));
    }
    return claim_->units_granted == 0 ? 0 : bytes;
  }

 private:
  /// Other things being equal, a whole table is better: it needs no probes, and no warming.
  static constexpr double part_worth = 1 - 1e-9;

  [[nodiscard]] bool can_be_cut() const { return claim_->table->allows(sharding_kind::row_wise); }
  [[nodiscard]] double largest_cache() const {
    return std::min(static_cast<double>(claim_->most_cache_bytes), whole_.bytes - 1);
  }
  [[nodiscard]] double load_of(const miss_point& left) const {
    return claim_->is_before_drive ? left.reads : left.misses;
  }

  /// These two are shares of what the whole would save.
  [[nodiscard]] double as_rows(double bytes) const { return can_be_cut() ? bytes / whole_.bytes : 0; }
  [[nodiscard]] double as_cache(double bytes) const {
    const table_costs& table = *claim_->table;
    const double usable = std::min(bytes, static_cast<double>(claim_->most_cache_bytes));
    const double uncached = load_of(table.curve().points()[0]);
    if (usable < least_ || uncached == 0) return 0;
    return 1 - load_of(table.curve().at(table.cache_rows(usable, table.spec.dim, level_) / share_)) / uncached;
  }

  /// A cache has to find its rows first, so it must clearly beat rows that simply stay.
  [[nodiscard]] bool prefers_cache(double bytes) const {
    const double rows = as_rows(bytes);
    return as_cache(bytes) > rows + 0.1 * std::min(rows, 1 - rows);
  }

  tier_claim* claim_;
  std::size_t level_;
  double share_, least_;
  point whole_;
};

/// A knapsack whose items can mostly be cut: the offers that save most for each byte go first.
class tier_knapsack {
 public:
  /// With `by_size`, large tables that cannot be cut go first, for when they fit nowhere else.
  void add(tier_claim& claim, std::size_t level, bool by_size) {
    const claim_savings& savings = claims_.emplace_back(claim, level);
    const std::size_t index = claims_.size() - 1;
    const point whole = savings.whole();
    if (by_size) {
      const bool can_be_cut = claim.table->allows(sharding_kind::row_wise);
      offers_.push_back({index, whole.bytes, can_be_cut ? 0 : whole.bytes, true});
      if (can_be_cut) offers_.push_back({index, whole.bytes, 0, false});
      return;
    }
    // The upper hull of savings over bytes, so that each step saves less a byte.
    std::vector<point> hull = {{0, 0}};
    for (const point next : savings.good_caches()) {
      while (hull.size() > 1 && slope(hull[hull.size() - 2], hull.back()) <= slope(hull.back(), next)) hull.pop_back();
      hull.push_back(next);
    }
    // The whole table takes the place of the steps that save less than it does. They remain for when it does not fit.
    double whole_slope = std::numeric_limits<double>::max();
    for (const point from : hull) whole_slope = std::min(whole_slope, slope(from, whole));
    offers_.push_back({index, whole.bytes, whole_slope, true});
    for (std::size_t i = 1; i < hull.size(); ++i)
      offers_.push_back({index, hull[i].bytes, slope(hull[i - 1], hull[i]), false});
    // The last step is seldom taken to its end, where a cache would gain most, so it is valued by its first half.
    const double end = savings.largest_part(), middle = (hull.back().bytes + end) / 2;
    if (end <= hull.back().bytes) return;
    const double last_slope = slope(hull.back(), {middle, savings.at(middle)});
    offers_.push_back({index, end, std::min(last_slope, offers_.back().saving_per_byte), false});
  }

  /// Sets what each claim is granted, and returns the bytes left.
  double share_out(double budget, bool by_size) {
    const auto rank = [](const offer& each) {
      return std::tuple(-each.saving_per_byte, each.claim, !each.is_whole, each.bytes);
    };
    std::sort(offers_.begin(), offers_.end(), [&](const offer& a, const offer& b) { return rank(a) < rank(b); });
    split best = fill(budget, {});
    // A table that just failed to fit can be worth more than the last offers that took its room.
    std::size_t next = 0;
    for (std::size_t tried = 0; !by_size && tried < most_retries && next < best.passed_over.size(); ++tried) {
      std::vector<std::size_t> first = best.first;
      first.push_back(best.passed_over[next++]);
      split other = fill(budget, std::move(first));
      if (other.saving_ns <= best.saving_ns * (1 + 1e-8)) continue;
      best = std::move(other);
      next = 0;
    }
    for (std::size_t index = 0; index < claims_.size(); ++index) budget -= claims_[index].grant(best.bytes[index]);
    return budget;
  }

 private:
  using point = claim_savings::point;
  static constexpr std::size_t most_retries = 8;

  /// To bring one claim up to `bytes`.
  struct offer {
    std::size_t claim;
    double bytes, saving_per_byte;
    bool is_whole;
  };

  struct split {
    std::vector<std::size_t> first;  ///< The claims that were made whole before any offer.
    std::vector<double> bytes;
    std::vector<std::size_t> passed_over = {};  ///< Those that would have been whole, had they come earlier.
    double saving_ns = 0;
  };

  static double slope(point from, point to) { return (to.saving_ns - from.saving_ns) / (to.bytes - from.bytes); }

  [[nodiscard]] split fill(double budget, std::vector<std::size_t> first) const {
    split made{std::move(first), std::vector<double>(claims_.size())};
    for (const std::size_t index : made.first) budget -= made.bytes[index] = claims_[index].whole().bytes;
    double left = budget;
    for (auto next = offers_.begin(); next != offers_.end() && left > 0; ++next) {
      const double more = next->bytes - made.bytes[next->claim];
      if (more <= 0) continue;
      if (next->is_whole && more > left) {
        if (next->bytes <= budget) made.passed_over.push_back(next->claim);
        continue;
      }
      made.bytes[next->claim] = more > left ? made.bytes[next->claim] + left : next->bytes;
      left -= more;
    }
    for (std::size_t index = 0; index < claims_.size(); ++index) made.saving_ns += claims_[index].at(made.bytes[index]);
    return made;
  }

  std::vector<claim_savings> claims_;
  std::vector<offer> offers_;
};

/// Grants each claim its rows or its cache, and returns the bytes left.
inline double share_out(std::vector<tier_claim>& claims, std::size_t level, double budget, bool by_size) {
  tier_knapsack knapsack;
  for (tier_claim& claim : claims) {
    const auto bytes = static_cast<double>(claim.table->bytes(claim.units, claim.table->spec.dim, level));
    if (claim.is_forced || bytes == 0) {
      claim.units_granted = claim.units;
      budget -= bytes;
    } else if (by_size || claim.saving_ns >= 0) {
      knapsack.add(claim, level, by_size);
    }
  }
  return knapsack.share_out(budget, by_size);
}

}  // namespace embshard::detail
