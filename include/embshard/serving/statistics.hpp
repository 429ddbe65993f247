// What readers have done, by table and by tier.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "embshard/core/error.hpp"

namespace embshard {
namespace detail {

/// One thread adds and any may read, so adding takes no locked instruction.
class counter {
 public:
  void operator+=(std::uint64_t amount) { value_.store(*this + amount, std::memory_order_relaxed); }
  operator std::uint64_t() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

}  // namespace detail

/// Times in buckets. `Count` is `std::uint64_t` in a report, here and below.
template <class Count>
struct basic_histogram {
  static constexpr std::size_t bounded_buckets = 48;

  /// Bucket `i` has the times above bound `i - 1`, up to bound `i`. The last has those above all bounds.
  std::array<Count, bounded_buckets + 1> buckets = {};
  Count total_ns = {};

  /// 1, 1.5, 2, 3, 4, 6 and so on microseconds, up to 12.6 seconds.
  static constexpr std::uint64_t bound_ns(std::size_t bucket) {
    return std::uint64_t{bucket % 2 == 0 ? 1000U : 1500U} << bucket / 2;
  }

  /// Adds one time.
  void record(std::uint64_t nanoseconds) {
    const std::size_t octave =
        nanoseconds <= 1000 ? 0 : static_cast<std::size_t>(std::bit_width((nanoseconds - 1) / 1000));
    std::size_t bucket = std::min(2 * octave, bounded_buckets);
    if (bucket != 0 && nanoseconds <= bound_ns(bucket - 1)) --bucket;
    buckets[bucket] += 1;
    total_ns += nanoseconds;
  }

  /// How many times it has.
  [[nodiscard]] std::uint64_t count() const {
    std::uint64_t all = 0;
    for (const Count& bucket : buckets) all += bucket;
    return all;
  }

  /// The least bound that `share` of the times are within: 0 if there are none, and the last bound at most.
  [[nodiscard]] std::uint64_t quantile_ns(double share) const {
    std::size_t bucket = 0;
    for (std::uint64_t seen = buckets[0];
         bucket + 1 < bounded_buckets && static_cast<double>(seen) < share * static_cast<double>(count());)
      seen += buckets[++bucket];
    return count() == 0 ? 0 : bound_ns(bucket);
  }

  /// Adds the counts of `other` to these.
  template <class Other>
  void add(const basic_histogram<Other>& other) {
    for (std::size_t i = 0; i < buckets.size(); ++i) buckets[i] += other.buckets[i];
    total_ns += other.total_ns;
  }
};

/// What one tier has done for one table.
template <class Count>
struct basic_tier_counts {
  Count ids = {};           ///< Whose row, or some columns of it, are on this tier.
  Count hits = {};          ///< Those of the ids that needed no fetch of their own.
  Count misses = {};        ///< As `lookup_result::rows_fetched`: a row counts once in a batch, and once for each band.
  Count bytes_read = {};    ///< Of the rows that came from a storage.
  Count bytes_copied = {};  ///< Of the rows that went to a reader's staging.
  Count errors = {};        ///< Fetches that failed.
  basic_histogram<Count> fetch_latency = {};  ///< From asking a shard for a batch's rows until the last was taken in.

  /// Adds the counts of `other` to these.
  template <class Other>
  void add(const basic_tier_counts<Other>& other) {
    ids += other.ids, hits += other.hits, misses += other.misses, bytes_read += other.bytes_read;
    bytes_copied += other.bytes_copied, errors += other.errors;
    fetch_latency.add(other.fetch_latency);
  }
};

/// What the readers of one table have done.
template <class Count>
struct basic_table_counts {
  Count lookups = {};  ///< Those that failed too.
  Count ids = {};      ///< Of the lookups that did not fail.
  Count bad_ids = {};  ///< Under a policy that does not raise.
  Count missing = {};
  std::array<Count, detail::errc_count> errors = {};  ///< By `errc`.
  basic_histogram<Count> latency = {};  ///< Of the call, which for an asynchronous one is the host's part.

  /// Adds the counts of `other` to these.
  template <class Other>
  void add(const basic_table_counts<Other>& other) {
    lookups += other.lookups, ids += other.ids, bad_ids += other.bad_ids, missing += other.missing;
    for (std::size_t i = 0; i < errors.size(); ++i) errors[i] += other.errors[i];
    latency.add(other.latency);
  }
};

/// As a report has it.
using latency_histogram = basic_histogram<std::uint64_t>;
/// As a report has them.
using tier_statistics = basic_tier_counts<std::uint64_t>;

/// One table's part of a report.
struct table_statistics : basic_table_counts<std::uint64_t> {
  /// By the tier's name. The second place of one name is `name#2`, and so on.
  std::map<std::string, tier_statistics> tiers;
};

/// By the table's name.
using statistics_report = std::map<std::string, table_statistics>;

/// Called on the reader's thread around each lookup, for a profiler. `nvtx_ranges` is one.
struct range_hooks {
  void (*begin)(const char* table) = nullptr;
  void (*end)() = nullptr;
};

namespace detail {

using tier_counters = basic_tier_counts<counter>;

/// What one reader or prefetch counts.
struct alignas(64) reader_counters : basic_table_counts<counter> {
  std::string table;
  std::vector<std::string> tier_names;
  std::vector<tier_counters> tiers;

  reader_counters(std::string name, std::vector<std::string> labels)
      : table(std::move(name)), tier_names(std::move(labels)), tiers(tier_names.size()) {}
};

class statistics_book {
 public:
  range_hooks hooks;

  /// Counters whose readers have gone are added up here, so that the list stays as short as the readers are few.
  std::shared_ptr<reader_counters> open(const std::string& table, std::vector<std::string> tiers) {
    auto made = std::make_shared<reader_counters>(table, std::move(tiers));
    const std::scoped_lock lock(mutex_);
    open_.remove_if([&](const std::shared_ptr<reader_counters>& counters) {
      if (counters.use_count() != 1) return false;
      std::shared_ptr(counters).reset();  // Unlike the count, dropping a copy orders us after its last user.
      add_to(closed_, *counters);
      return true;
    });
    add_to(closed_, *made);
    open_.push_back(made);
    return made;
  }

  [[nodiscard]] statistics_report read() const {
    const std::scoped_lock lock(mutex_);
    statistics_report report = closed_;
    for (const auto& counters : open_) add_to(report, *counters);
    return report;
  }

 private:
  static void add_to(statistics_report& report, const reader_counters& counters) {
    table_statistics& table = report[counters.table];
    table.add(counters);
    for (std::size_t i = 0; i < counters.tiers.size(); ++i) {
      if (!counters.tier_names[i].empty()) table.tiers[counters.tier_names[i]].add(counters.tiers[i]);
    }
  }

  mutable std::mutex mutex_;
  std::list<std::shared_ptr<reader_counters>> open_;
  statistics_report closed_;
};

class lookup_meter;

}  // namespace detail

/// Counts the work of the readers that name it in their options. Each has counters of its own, so lookups share no
/// cache line and take no lock. Any thread may use it.
class statistics {
 public:
  /// `hooks` has both functions or neither.
  explicit statistics(range_hooks hooks = {}) {
    if ((hooks.begin == nullptr) != (hooks.end == nullptr))
      detail::fail(errc::invalid_argument, "range hooks need both a begin and an end");
    book_.hooks = hooks;
  }

  /// The totals since it was made, with those of readers that are gone. A lookup under way may be partly counted.
  [[nodiscard]] statistics_report read() const { return book_.read(); }

 private:
  friend class detail::lookup_meter;

  detail::statistics_book book_;
};

}  // namespace embshard
