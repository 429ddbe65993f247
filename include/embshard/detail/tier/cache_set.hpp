// One set of the host cache: which rows it holds, how often they were used, and which it has lately turned away.
#pragma once

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace embshard::detail {

/// The state of a way in one word. From the top: a tag, whether it is live, whether its row has yet to be found reused,
/// its uses, and the set's ticks since the last. A retired way, whose row readers may still be using, has the low bits
/// of an epoch for its tag.
struct way_word {
  static constexpr int tag_bits = 22;
  static constexpr std::uint32_t tag_mask = (1U << tag_bits) - 1;
  static constexpr std::uint32_t live_bit = 1U << 9, new_bit = 1U << 8;
  static constexpr std::uint32_t most_uses = 3, most_idle = 63;

  std::uint32_t bits;

  static way_word live(std::uint32_t tag, std::uint32_t uses) {
    return {tag << 10 | live_bit | (uses == 0 ? new_bit : uses << 6)};
  }
  static way_word retired(std::uint64_t epoch) { return {static_cast<std::uint32_t>(epoch) << 10 | 1}; }

  [[nodiscard]] bool is_empty() const { return bits == 0; }
  [[nodiscard]] bool is_live() const { return (bits & live_bit) != 0; }
  [[nodiscard]] bool holds(std::uint32_t tag) const { return bits >> 9 == (tag << 1 | 1); }
  [[nodiscard]] std::uint32_t tag() const { return bits >> 10; }
  [[nodiscard]] std::uint32_t uses() const { return bits >> 6 & most_uses; }
  [[nodiscard]] std::uint32_t idle() const { return bits & most_idle; }
  [[nodiscard]] bool is_newly_reused() const { return (bits & new_bit) != 0 && uses() != 0; }
  /// Whether a hit would change nothing.
  [[nodiscard]] bool is_saturated() const { return (bits & 0xffU) == most_uses << 6; }
  /// Never too early, even if the count of epochs has wrapped.
  [[nodiscard]] std::uint64_t retired_in(std::uint64_t now) const { return now - ((now - tag()) & tag_mask); }

  [[nodiscard]] way_word after_hit() const { return {(bits & ~0xffU) | std::min(uses() + 1, most_uses) << 6}; }
  [[nodiscard]] way_word after_tick() const {
    return {(uses() != 0 ? bits & ~new_bit : bits) + (idle() != most_idle ? 1 : 0)};
  }
};

/// All that a hit needs, in one cache line.
struct alignas(64) set_index {
  static constexpr unsigned most_ways = 16;

  std::atomic<std::uint32_t> words[most_ways];

  [[nodiscard]] way_word operator[](unsigned way) const { return {words[way].load()}; }

  /// The way that may hold `tag`. Only a hint, since it does not read the words atomically.
  [[nodiscard]] unsigned likely_way(std::uint32_t tag) const {
    const std::uint32_t wanted = tag << 1 | 1;
#ifdef __x86_64__
    const auto matches = [&, this](unsigned first) {
      __m128i four;  // In assembly, because C++ has no load that may race.
      asm volatile("movdqa %1, %0" : "=x"(four) : "m"(*reinterpret_cast<const __m128i*>(&words[first])));
      return _mm_cmpeq_epi32(_mm_srli_epi32(four, 9), _mm_set1_epi32(static_cast<int>(wanted)));
    };
    const auto mask = static_cast<unsigned>(_mm_movemask_epi8(
        _mm_packs_epi16(_mm_packs_epi32(matches(0), matches(4)), _mm_packs_epi32(matches(8), matches(12)))));
#else
    unsigned mask = 0;
    for (unsigned way = 0; way < most_ways; ++way)
      mask |= static_cast<unsigned>(words[way].load(std::memory_order_relaxed) >> 9 == wanted) << way;
#endif
    return static_cast<unsigned>(std::countr_zero(mask | 1U << (most_ways - 1)));
  }

  /// Gives up if the word is no longer `seen`: usage need not be exact.
  void update(unsigned way, way_word seen, way_word next) {
    words[way].compare_exchange_strong(seen.bits, next.bits, std::memory_order_relaxed);
  }
};

/// What only misses touch: the set's lock, and the last rows that it refused or evicted.
class alignas(64) set_history {
 public:
  std::uint8_t ticks_due;

  [[nodiscard]] bool try_lock() { return !is_locked_.exchange(true, std::memory_order_acquire); }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

  /// If it remembers the row, forgets it, and says whether it had been reused.
  std::optional<bool> take(std::uint32_t tag) {
    std::uint16_t* end = entries_ + length;
    std::uint16_t* found =
        std::find_if(entries_, end, [&](std::uint16_t entry) { return entry >> 1 == print_of(tag); });
    if (found == end) return std::nullopt;
    const bool was_reused = (*found & 1) != 0;
    *std::copy(found + 1, end, found) = 0;
    return was_reused;
  }

  /// Pushes the oldest row out.
  void add(std::uint32_t tag, bool was_reused) {
    std::copy_backward(entries_, entries_ + length - 1, entries_ + length);
    entries_[0] = static_cast<std::uint16_t>(print_of(tag) << 1 | (was_reused ? 1 : 0));
  }

 private:
  static constexpr std::size_t length = 31;

  static int print_of(std::uint32_t tag) { return std::max(static_cast<int>(tag * 0x9e3779b1U >> 17), 1); }

  std::atomic<bool> is_locked_;
  std::uint16_t entries_[length];
};

static_assert(sizeof(set_index) == 64 && sizeof(set_history) == 64);

}  // namespace embshard::detail
