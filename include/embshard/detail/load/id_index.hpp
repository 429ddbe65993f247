// A hash table from 64-bit ids to row numbers, which one thread changes while others read it.
//
// A bucket is one cache line with five entries, so most searches touch one line. An id whose bucket is full tries
// others at random, and each bucket counts the ids that have passed it by. Erasing takes those counts back, so it
// leaves no tombstone, and no entry ever moves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "embshard/core/memory.hpp"
#include "embshard/detail/base/hash.hpp"

namespace embshard::detail {

/// A reader gets the right answer for every id but one that is being assigned or erased just then.
class id_index {
 public:
  static constexpr std::uint64_t most_rows = ~std::uint32_t{0};
  /// For `find_all`.
  static constexpr std::size_t most_at_once = 512;

  /// Has room for `ids` ids, at 16 bytes each.
  id_index(std::uint64_t ids, std::pmr::memory_resource* memory) : buckets_(memory) {
    buckets_.reserve(std::max<std::uint64_t>(ceil_div(ids, ids_a_bucket), 1));
    std::uninitialized_value_construct_n(buckets_.data(), buckets_.size());
  }

  [[nodiscard]] std::uint64_t capacity() const { return buckets_.size() * ids_a_bucket; }

  /// The row of `id`, or -1.
  [[nodiscard]] std::int64_t find(std::int64_t id) const {
    std::uint64_t hash = hash_of(id);
    for (std::size_t tries = load(most_tries_); tries != 0; --tries, hash = next(hash)) {
      const bucket& tried = bucket_at(hash);
      const std::uint32_t entry = tried.entry_of(id);
      if (entry != 0 || load(tried.passed[class_of(hash)]) == 0) return std::int64_t{entry} - 1;
    }
    return -1;
  }

  /// The same for many. Ids that need another bucket wait for the next round, so that no search waits for memory.
  void find_all(std::span<const std::int64_t> ids, std::int64_t* rows) const {
    std::uint64_t hashes[most_at_once];
    const bucket* tried[most_at_once];
    std::uint16_t left[most_at_once];
    std::size_t count = 0;
    const auto aim = [&, first = buckets_.data(), size = buckets_.size()](std::size_t i, std::uint64_t hash) {
      hashes[i] = hash, tried[i] = first + place_of(hash, size);
      __builtin_prefetch(tried[i]);
    };
    const auto search = [&](std::size_t i) __attribute__((always_inline)) {
      const std::uint32_t entry = tried[i]->entry_of(ids[i]);
      rows[i] = std::int64_t{entry} - 1;
      left[count] = static_cast<std::uint16_t>(i), count += entry == 0 ? 1 : 0;
    };
    for (std::size_t i = 0; i < ids.size(); ++i) aim(i, hash_of(ids[i]));
    for (std::size_t i = 0; i < ids.size(); ++i) search(i);
    for (std::size_t tries = load(most_tries_); tries > 1 && count != 0; --tries) {
      std::size_t going_on = 0;
      for (const std::uint16_t i : std::span(left, std::exchange(count, 0)))
        left[going_on] = i, going_on += load(tried[i]->passed[class_of(hashes[i])]) != 0 ? 1U : 0U;
      for (const std::uint16_t i : std::span(left, going_on)) aim(i, next(hashes[i]));
      for (const std::uint16_t i : std::span(left, going_on)) search(i);
    }
  }

  /// Calls `visit(id, row)` for each entry.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const bucket& each : std::span(buckets_.data(), buckets_.size())) {
      for (std::size_t i = 0; i < bucket_entries; ++i) {
        if (const std::uint32_t entry = __atomic_load_n(&each.entries[i], __ATOMIC_ACQUIRE); entry != 0)
          visit(load(each.ids[i]), std::uint64_t{entry} - 1);
      }
    }
  }

  void prefetch(std::int64_t id) const { __builtin_prefetch(&bucket_at(hash_of(id))); }

  // These are for the thread that changes it.

  /// For an id that it lacks and has room for.
  void add(std::int64_t id, std::uint64_t row) noexcept {
    std::uint64_t hash = hash_of(id);
    for (std::size_t tries = 1;; ++tries, hash = next(hash)) {
      bucket& tried = bucket_at(hash);
      for (std::size_t i = 0; i < bucket_entries; ++i) {
        if (tried.entries[i] != 0) continue;
        __atomic_store_n(&tried.ids[i], id, __ATOMIC_RELAXED);
        __atomic_store_n(&tried.entries[i], static_cast<std::uint32_t>(row + 1), __ATOMIC_RELEASE);
        if (tries > most_tries_) __atomic_store_n(&most_tries_, tries, __ATOMIC_RELAXED);
        return;
      }
      tried.count_passing(hash, 1);
    }
  }

  /// Does nothing for an id that it lacks.
  void erase(std::int64_t id) noexcept {
    if (find(id) < 0) return;
    for (std::uint64_t hash = hash_of(id);; hash = next(hash)) {
      bucket& tried = bucket_at(hash);
      for (std::size_t i = 0; i < bucket_entries; ++i) {
        if (tried.entries[i] != 0 && tried.ids[i] == id)
          return __atomic_store_n(&tried.entries[i], 0, __ATOMIC_RELAXED);
      }
      tried.count_passing(hash, -1);
    }
  }

 private:
  static constexpr std::size_t bucket_entries = 5, ids_a_bucket = 4;

  template <class T>
  static T load(const T& shared) {
    return __atomic_load_n(&shared, __ATOMIC_RELAXED);
  }

  struct alignas(64) bucket {
    std::int64_t ids[bucket_entries];
    std::uint32_t entries[bucket_entries];  ///< A row plus one, or 0.
    std::uint8_t passed[4];                 ///< By `class_of` their hashes. A count that reaches 255 stays.

    /// An erased entry keeps its id. But an id is added at the first free place, so no such copy comes before it.
    [[nodiscard]] EMBSHARD_ALWAYS_INLINE std::uint32_t entry_of(std::int64_t id) const {
      // The place is unpredictable, so it is found without branches. GCC would make one of a fourth choice.
      std::size_t place = load(ids[3]) == id ? 3 : 4;
      place = load(ids[2]) == id ? 2 : place;
      place = load(ids[1]) == id ? 1 : place;
      place &= std::size_t{load(ids[0]) == id} - 1;
      // The entry is read before the id, so the row of a newcomer never goes with the id that was there before.
      const std::uint32_t entry = __atomic_load_n(&entries[place], __ATOMIC_ACQUIRE);
      return entry & (0U - std::uint32_t{load(ids[place]) == id});
    }

    void count_passing(std::uint64_t hash, int change) {
      std::uint8_t& count = passed[class_of(hash)];
      if (count != 255) __atomic_store_n(&count, static_cast<std::uint8_t>(count + change), __ATOMIC_RELAXED);
    }
  };

  static std::uint64_t hash_of(std::int64_t id) { return hash_slot(static_cast<std::uint64_t>(id), 0); }
  /// Goes through all 64-bit values, and so comes to every bucket.
  static std::uint64_t next(std::uint64_t hash) { return hash * 0xd1342543de82ef95 + 1; }
  static std::size_t class_of(std::uint64_t hash) { return hash >> 30 & 3; }
  static std::size_t place_of(std::uint64_t hash, std::size_t buckets) { return (hash >> 32) * buckets >> 32; }
  [[nodiscard]] bucket& bucket_at(std::uint64_t hash) const { return buckets_[place_of(hash, buckets_.size())]; }

  buffer<bucket> buckets_;
  std::size_t most_tries_ = 1;  ///< That any id has needed. It ends a search among buckets that have all been passed.
};

}  // namespace embshard::detail
