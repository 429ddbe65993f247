// Counts one reader's lookups into its statistics.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/detail/engine/row_locator.hpp"
#include "embshard/detail/load/snapshot.hpp"
#include "embshard/serving/statistics.hpp"

namespace embshard::detail {

inline std::uint64_t nanoseconds_since(std::chrono::steady_clock::time_point start) {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
}

/// One call, for a profiler and for the clock.
class timed_range {
 public:
  timed_range(const statistics& totals, const std::string& name) : hooks_(totals.registry_.hooks) {
    if (hooks_.begin != nullptr) hooks_.begin(name.c_str());
  }
  timed_range(const timed_range&) = delete;
  timed_range& operator=(const timed_range&) = delete;
  ~timed_range() {
    if (hooks_.end != nullptr) hooks_.end();
  }

  [[nodiscard]] std::uint64_t nanoseconds() const { return nanoseconds_since(start_); }

 private:
  range_hooks hooks_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Does nothing without statistics.
class lookup_meter {
 public:
  lookup_meter(statistics* totals, const snapshot& table) : table_(table) {
    if (totals == nullptr) return;
    counters_ = totals->registry_.open(table.name, tier_labels(table));
    for (const band& columns : table.bands) {
      for (const slice& part : columns.slices) add_span(part);
    }
    tallies_.resize(table.tier_names.size());
    for (std::size_t tier = 0; tier < tallies_.size(); ++tier) {
      const auto is_there = [&](const slice& part) { return part.tier == tier; };
      for (const band& columns : table.bands)
        tallies_[tier].bands += std::any_of(columns.slices.begin(), columns.slices.end(), is_there) ? 1U : 0U;
    }
  }

  /// By tier, or null.
  [[nodiscard]] tier_counters* tiers() const { return counters_ != nullptr ? counters_->tiers.data() : nullptr; }

  void count_call(std::uint64_t nanoseconds) {
    if (counters_ == nullptr) return;
    counters_->lookups += 1;
    counters_->latency.record(nanoseconds);
    count_hits();
  }

  /// For the exception being handled.
  void count_error() {
    if (counters_ != nullptr) counters_->errors[static_cast<std::size_t>(current_errc())] += 1;
  }

  void count_found(const lookup_result& found) {
    if (counters_ == nullptr) return;
    counters_->bad_ids += found.bad_ids;
    counters_->missing += found.missing;
  }

  /// The ids since the last call, less the rows that were fetched for them, are hits.
  void count_hits() {
    for (std::size_t tier = 0; tier < tallies_.size(); ++tier) {
      tally& last = tallies_[tier];
      tier_counters& now = tiers()[tier];
      const std::uint64_t ids = now.ids - last.ids, misses = now.misses - last.misses;
      if (ids != 0) now.hits += ids - std::min(ids, last.bands == 1 ? misses : ceil_div(misses, last.bands));
      last.ids = now.ids, last.misses = now.misses;
    }
  }

  /// For the lookup under way, whose rows a prefetch has fetched.
  void take_misses_of(const lookup_meter& prefetch) {
    for (std::size_t tier = 0; tier < std::min(tallies_.size(), prefetch.tallies_.size()); ++tier)
      tallies_[tier].misses -= prefetch.tiers()[tier].misses - prefetch.tallies_[tier].misses;
  }

  /// Counts the ids of a lookup that has succeeded, and deals them out to the tiers.
  void count_ids(index_span ids, const fetch_terms& terms) {
    if (counters_ == nullptr) return;
    counters_->ids += ids.size();
    const bool are_rows = terms.virtual_ids == nullptr && terms.resolver->is_plain() && !terms.resolver->saw_bad_id();
    if (are_rows && count_by_tier(ids.size())) return;
    if (are_rows && spans_.size() <= 4 && ids.entry_bytes() >= 4) {
      for (const tier_span& span : spans_) tiers()[span.tier].ids += count_within(ids, span.rows);
      return;
    }
    terms.for_each_row(ids, [this](std::size_t /*position*/, std::int64_t row) {
      for (const tier_span& span : spans_)
        tiers()[span.tier].ids += span.rows.contains(static_cast<std::uint64_t>(row)) ? 1U : 0U;
    });
  }

  /// For ids that it does not see.
  void count_ids(std::size_t ids) {
    if (counters_ == nullptr) return;
    counters_->ids += ids;
    count_by_tier(ids);
  }

 private:
  /// False unless each tier has a part of all rows or of none.
  bool count_by_tier(std::size_t ids) {
    const auto is_whole = [&, this](const tier_span& span) { return span.rows.size() == table_.rows; };
    if (!std::all_of(spans_.begin(), spans_.end(), is_whole)) return false;
    for (const tier_span& span : spans_) tiers()[span.tier].ids += ids;
    return true;
  }

  struct tier_span {
    std::size_t tier;
    index_range rows;
  };

  /// A tier's counts at the last `count_hits`.
  struct tally {
    std::uint64_t ids = 0, misses = 0, bands = 0;
  };

  /// Empty for a tier that has none of the table.
  static std::vector<std::string> tier_labels(const snapshot& table) {
    const auto& names = table.tier_names;
    std::vector<std::string> labels(names.size());
    for (const band& columns : table.bands) {
      for (const slice& part : columns.slices) {
        const auto earlier = std::count(names.data(), &names[part.tier], names[part.tier]);
        labels[part.tier] = concat(names[part.tier], earlier == 0 ? "" : concat("#", earlier + 1));
      }
    }
    return labels;
  }

  /// Keeps the spans of a tier apart from each other, so that an id counts once however many bands it has there.
  void add_span(const slice& part) {
    index_range rows = part.rows;
    std::erase_if(spans_, [&](const tier_span& span) {
      if (span.tier != part.tier || span.rows.begin > part.rows.end || span.rows.end < part.rows.begin) return false;
      rows = {std::min(rows.begin, span.rows.begin), std::max(rows.end, span.rows.end)};
      return true;
    });
    spans_.push_back({part.tier, rows});
  }

  /// In stretches of a fixed length, which compilers turn into vectors.
  template <class Index>
  static std::uint64_t count_within(const std::byte* ids, std::size_t count, index_range rows) {
    const auto is_within = [&](std::size_t i) {
      const std::uint64_t row = load_unaligned<Index>(ids + i * sizeof(Index));
      return ((row - rows.end) & ~(row - rows.begin)) >> 63;
    };
    std::uint64_t found = 0;
    std::size_t i = 0;
    for (; i + 16 <= count; i += 16) {
      for (std::size_t j = 0; j < 16; ++j) found += is_within(i + j);
    }
    for (; i < count; ++i) found += is_within(i);
    return found;
  }

  static std::uint64_t count_within(index_span ids, index_range rows) {
    return ids.is_wide() ? count_within<std::uint64_t>(ids.at(0), ids.size(), rows)
                         : count_within<std::uint32_t>(ids.at(0), ids.size(), rows);
  }

  const snapshot& table_;
  std::shared_ptr<reader_counters> counters_;
  std::vector<tier_span> spans_;
  std::vector<tally> tallies_;
};

}  // namespace embshard::detail
