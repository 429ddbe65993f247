// What readers have done, by table and by tier.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/error.hpp"
#include "embshard/detail/os/fork.hpp"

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

  /// Counts one time in its bucket.
  void record(std::uint64_t nanoseconds) {
    const std::size_t octave =
        nanoseconds <= 1000 ? 0 : static_cast<std::size_t>(std::bit_width((nanoseconds - 1) / 1000));
    std::size_t bucket = std::min(2 * octave, bounded_buckets);
    if (bucket != 0 && nanoseconds <= bound_ns(bucket - 1)) --bucket;
    buckets[bucket] += 1;
    total_ns += nanoseconds;
  }

  /// Returns how many times have been recorded.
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
  Count ids = {};           ///< Ids whose row, or some columns of it, are on this tier.
  Count hits = {};          ///< Ids that needed no fetch of their own.
  Count misses = {};        ///< Rows that were fetched. Each counts once in a batch, and once for each band.
  Count bytes_read = {};    ///< Bytes of the rows that came from a storage.
  Count bytes_copied = {};  ///< Bytes of the rows that went to a reader's staging.
  Count errors = {};        ///< Fetches that failed.
  basic_histogram<Count> fetch_latency = {};  ///< The time from asking a shard for rows until the last came.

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
  Count lookups = {};  ///< All lookups, with those that failed.
  Count ids = {};      ///< The ids of the lookups that did not fail.
  Count bad_ids = {};  ///< Bad ids that were skipped or replaced.
  Count missing = {};
  std::array<Count, detail::errc_count> errors = {};  ///< The calls that failed, for each `errc`.
  basic_histogram<Count> latency = {};                ///< The time in each whole call, without asynchronous GPU work.

  /// Adds the counts of `other` to these.
  template <class Other>
  void add(const basic_table_counts<Other>& other) {
    lookups += other.lookups, ids += other.ids, bad_ids += other.bad_ids, missing += other.missing;
    for (std::size_t i = 0; i < errors.size(); ++i) errors[i] += other.errors[i];
    latency.add(other.latency);
  }
};

/// The times of lookups or fetches, in a report.
using latency_histogram = basic_histogram<std::uint64_t>;
/// The counts of one tier for one table, in a report.
using tier_statistics = basic_tier_counts<std::uint64_t>;

/// One table's part of a report.
struct table_statistics : basic_table_counts<std::uint64_t> {
  /// The counts of each tier, by its name. The second place of one name is `name#2`, and so on.
  std::map<std::string, tier_statistics> tiers;
};

/// The counts of each table, by its name.
using statistics_report = std::map<std::string, table_statistics>;

/// Called on the reader's thread around each lookup, for a profiler. `nvtx_ranges` is one. A lookup of a collection is
/// one range, called "collection".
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

class counter_registry {
 public:
  range_hooks hooks;

  /// Counters whose readers have gone are added up here, so that the list stays as short as the readers are few.
  std::shared_ptr<reader_counters> open(const std::string& table, std::vector<std::string> tiers);

  [[nodiscard]] statistics_report read() const;

 private:
  static void add_to(statistics_report& report, const reader_counters& counters);

  mutable detail::system::fork_safe_mutex mutex_;
  std::list<std::shared_ptr<reader_counters>> open_;
  statistics_report closed_;
};

class lookup_meter;
class timed_range;

}  // namespace detail

/// Counts the work of the readers that name it in their options. Each has counters of its own, so lookups share no
/// cache line and take no lock. Any thread may use it.
class statistics {
 public:
  /// Starts with no counts. `hooks` must have both functions or neither.
  explicit statistics(range_hooks hooks = {}) {
    if ((hooks.begin == nullptr) != (hooks.end == nullptr))
      detail::fail(errc::invalid_argument, "range hooks need both a begin and an end");
    registry_.hooks = hooks;
  }

  /// The totals since it was made, with those of readers that are gone. A lookup under way may be partly counted.
  [[nodiscard]] statistics_report read() const { return registry_.read(); }

 private:
  friend class detail::lookup_meter;
  friend class detail::timed_range;

  detail::counter_registry registry_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/statistics.ipp"
#endif
