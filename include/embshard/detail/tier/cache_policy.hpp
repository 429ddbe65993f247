// Which rows the host cache keeps.
//
// A row's worth is its uses, times a weight, less the ticks that it has been idle; a missed row gets in if it is worth
// as much as the least of its set. Two things adapt. A set's clock ticks on misses, but only while new rows turn out to
// be reused, so a scan stops it and leaves the hot rows where they are. And the weight moves between nearly LRU and
// nearly LFU, towards whichever kind of evicted row is asked for again more often.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "embshard/core/bits.hpp"
#include "embshard/detail/tier/cache_set.hpp"

namespace embshard::detail {

/// The numbers were chosen on the traces of `./dev bench ssd`, on Zipf's law and on a drifting hot set.
class alignas(64) cache_policy {
 public:
  /// Rows that left or came back, by whether they had been reused.
  struct tally {
    std::uint16_t left[2] = {}, came_back[2] = {};

    [[nodiscard]] bool is_full() const { return left[0] + left[1] + came_back[0] + came_back[1] >= 256; }
  };

  explicit cache_policy(std::size_t rows)
      : period_(static_cast<std::uint32_t>(std::clamp<std::size_t>(rows / 16, 256, 8192))) {}

  [[nodiscard]] int weight() const { return weight_.load(std::memory_order_relaxed); }

  void learn(const tally& latest) {
    // Four counts in one word, none of which gets far past the period.
    const auto added = bit_cast<std::uint64_t>(latest);
    if (added == 0) return;
    const auto sums = bit_cast<tally>(counts_.fetch_add(added, std::memory_order_relaxed) + added);
    const std::uint32_t left = std::uint32_t{sums.left[0]} + sums.left[1];
    const std::uint32_t came_back = std::uint32_t{sums.came_back[0]} + sums.came_back[1];
    if (std::max(left, came_back) < period_) return;
    counts_.store(0, std::memory_order_relaxed);
    if (came_back < left / 64) return;  // A scan teaches nothing.
    const bool uses_matter =
        std::uint32_t{sums.came_back[1]} * sums.left[0] > std::uint32_t{sums.came_back[0]} * sums.left[1];
    weight_.store(std::clamp(weight() + (uses_matter ? 1 : -1), 2, 16), std::memory_order_relaxed);
  }

 private:
  std::uint32_t period_;
  std::atomic<int> weight_ = 8;
  std::atomic<std::uint64_t> counts_ = 0;
};

/// One missed row against the rows of its set, which is locked.
class set_admission {
 public:
  set_admission(const cache_policy& policy, set_index& index, unsigned ways, set_history& history,
                cache_policy::tally& turnover, std::uint32_t tag, bool is_warming)
      : weight_(policy.weight()),
        index_(index),
        ways_(ways),
        history_(history),
        turnover_(turnover),
        is_warming_(is_warming) {
    const std::optional<bool> past = history.take(tag);
    newcomer_ = way_word::live(tag, is_warming ? way_word::most_uses : past ? 1 : 0);
    if (!past || is_warming) return;
    ++turnover.came_back[*past ? 1 : 0];
    history.ticks_due = std::max(history.ticks_due, ticks_for_a_return);
  }

  [[nodiscard]] way_word newcomer() const { return newcomer_; }

  /// The way that has to go, if the newcomer wins. Of rows for warming, the earlier stays.
  std::optional<unsigned> victim() {
    tick();
    std::optional<unsigned> found;
    int least = worth(newcomer_) + (is_warming_ ? 0 : 1);
    for (unsigned way = 0; way < ways_; ++way) {
      const way_word word = index_[way];
      if (!word.is_live() || worth(word) >= least) continue;
      least = worth(word);
      found = way;
    }
    if (found) remember(index_[*found]);
    return found;
  }

  void refuse() { remember(newcomer_); }

 private:
  static constexpr std::uint8_t ticks_for_a_reuse = 6;
  static constexpr std::uint8_t ticks_for_a_return = 3;

  /// Uses break ties.
  [[nodiscard]] int worth(way_word word) const {
    return (4 * weight_ + 1) * static_cast<int>(word.uses()) - 4 * static_cast<int>(word.idle());
  }

  void remember(way_word word) {
    history_.add(word.tag(), word.uses() != 0);
    if (!is_warming_) ++turnover_.left[word.uses() != 0 ? 1 : 0];
  }

  void tick() {
    for (unsigned way = 0; way < ways_; ++way) {
      if (index_[way].is_live() && index_[way].is_newly_reused()) history_.ticks_due = ticks_for_a_reuse;
    }
    if (history_.ticks_due == 0 || is_warming_) return;
    --history_.ticks_due;
    for (unsigned way = 0; way < ways_; ++way) {
      if (const way_word word = index_[way]; word.is_live()) index_.update(way, word, word.after_tick());
    }
  }

  int weight_;
  set_index& index_;
  unsigned ways_;
  set_history& history_;
  cache_policy::tally& turnover_;
  bool is_warming_;
  way_word newcomer_{};
};

}  // namespace embshard::detail
