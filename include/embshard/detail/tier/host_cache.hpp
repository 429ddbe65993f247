// Encoded rows in host memory, in sets of up to 16, shared by all readers of a shard.
//
// A hit takes no lock and copies nothing: the reader pins an epoch, and the row stays where it is until the reader
// unpins. A miss locks one set, and cache_policy.hpp says what it then keeps.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <utility>

#include "embshard/core/memory.hpp"
#include "embshard/detail/base/epochs.hpp"
#include "embshard/detail/storage/any_session.hpp"
#include "embshard/detail/tier/cache_policy.hpp"

namespace embshard::detail {

class host_cache {
 public:
  struct reader : epochs::reader {
    explicit reader(host_cache& cache) : epochs::reader(cache.readers_) {}
  };

  /// For rows numbered below `rows`.
  host_cache(std::size_t budget, std::uint64_t rows, row_size size, std::pmr::memory_resource* memory)
      : shape_(shape_for(budget - std::min(budget, sizeof(host_cache)), rows, size.total())),
        size_(size),
        bytes_(memory),
        policy_(capacity()) {
    if (shape_.ways == 0) {
      fail(errc::invalid_argument, "a cache of ", budget, " bytes has no room for a row of ", size.total(),
           " bytes; it needs ", bytes_for(1, size));
    }
    reserve_exactly(bytes_, shape_.sets * (set_bytes + shape_.ways * (size.total() + (shape_.needs_keys ? 8 : 0))));

    index_ = reinterpret_cast<set_index*>(bytes_.data());
    history_ = reinterpret_cast<set_history*>(index_ + shape_.sets);
    // Rows that fill whole cache lines go first, so that they start on one.
    auto* rest = reinterpret_cast<std::byte*>(history_ + shape_.sets);
    const bool are_keys_first = shape_.needs_keys && size.total() % sizeof(std::uint64_t) != 0;
    keys_ = reinterpret_cast<std::uint64_t*>(rest + (are_keys_first ? 0 : capacity() * size.total()));
    rows_ = rest + (are_keys_first ? capacity() * sizeof(std::uint64_t) : 0);
    std::uninitialized_value_construct_n(index_, shape_.sets);
    std::uninitialized_value_construct_n(history_, shape_.sets);
  }

  /// A budget for `rows` rows of a dense table.
  static std::size_t bytes_for(std::size_t rows, row_size size) {
    return sizeof(host_cache) + ceil_div(rows, set_index::most_ways) * set_bytes + rows * size.total();
  }

  [[nodiscard]] std::size_t capacity() const { return shape_.sets * shape_.ways; }
  [[nodiscard]] row_size size() const { return size_; }

  /// Calls `hit(item, row)` or `miss(item)` for each item, which has a member `row`. The caller has pinned an epoch.
  template <class Item, class Hit, class Miss>
  void find(std::span<Item> items, Hit hit, Miss miss) {
    // Copies, which stay in registers across the atomic loads.
    const shape layout = shape_;
    const std::size_t row_bytes = size_.total(), code_bytes = size_.codes;
    set_index* const index = index_;
    const std::byte* const rows = rows_;

    // In rounds, so that no loop waits for its own results: the sets' lines, then their ways, then the rows.
    std::size_t sets[round];
    std::uint32_t tags[round];
    std::uint8_t ways[round];
    for (; !items.empty(); items = items.subspan(std::min(round, items.size()))) {
      const std::size_t count = std::min(round, items.size());
      for (std::size_t i = 0; i < count; ++i) {
        sets[i] = layout.set_of(items[i].row);
        tags[i] = layout.tag_of(items[i].row);
        __builtin_prefetch(&index[sets[i]]);
      }
      for (std::size_t i = 0; i < count; ++i) ways[i] = static_cast<std::uint8_t>(index[sets[i]].likely_way(tags[i]));
      for (std::size_t i = 0; i < count; ++i) {
        const way_word word = index[sets[i]][ways[i]];
        const std::size_t slot = sets[i] * layout.ways + ways[i];
        if (word.holds(tags[i]) && (!layout.needs_keys || keys_[slot] == items[i].row)) [[likely]] {
          if (!word.is_saturated()) index[sets[i]].update(ways[i], word, word.after_hit());
          hit(items[i], row_ref{rows + slot * row_bytes, rows + slot * row_bytes + code_bytes});
        } else {
          miss(items[i]);
        }
      }
    }
  }

  /// Takes those of the filled rows that deserve a place. The caller has no epoch pinned.
  void offer(std::span<const row_request> missed, bool is_warming) {
    cache_policy::tally turnover;
    for (const row_request& request : missed) {
      if (request.state != row_state::filled) continue;
      const std::size_t set = shape_.set_of(request.row);
      if (!history_[set].try_lock()) continue;
      admit(set, request, is_warming, turnover);
      history_[set].unlock();
      if (turnover.is_full()) policy_.learn(std::exchange(turnover, {}));
    }
    policy_.learn(turnover);
    readers_.advance();
  }

  /// Gives a row its new value, if it is here. No reader is using it, but one may be evicting it.
  void refresh(std::uint64_t row, row_ref value) {
    const std::size_t set = shape_.set_of(row);
    while (!history_[set].try_lock()) std::this_thread::yield();
    visit_and_unlock(set, [&, this](unsigned way, std::size_t slot) {
      if (!index_[set][way].holds(shape_.tag_of(row)) || (shape_.needs_keys && keys_[slot] != row)) return;
      copy_row(value, size_, rows_ + slot * size_.total(), rows_ + slot * size_.total() + size_.codes);
    });
  }

  /// Calls `visit(row, uses)` for each row that it holds. It passes over a locked set, which after a `fork` may stay
  /// so.
  template <class Visit>
  void for_each_row(Visit visit) {
    for (std::size_t set = 0; set < shape_.sets; ++set) {
      std::pair<std::uint64_t, unsigned> found[set_index::most_ways];
      std::size_t count = 0;
      if (!history_[set].try_lock()) continue;
      visit_and_unlock(set, [&, this](unsigned way, std::size_t slot) {
        const way_word word = index_[set][way];
        if (word.is_live())
          found[count++] = {shape_.needs_keys ? keys_[slot] : shape_.row_of(set, word.tag()), word.uses()};
      });
      for (const auto& [row, uses] : std::span(found, count)) visit(row, uses);
    }
  }

 private:
  /// Calls `visit(way, slot)`, which does not throw, for each way of a set.
  template <class Visit>
  void visit_and_unlock(std::size_t set, Visit visit) {
    for (unsigned way = 0; way < shape_.ways; ++way) visit(way, set * shape_.ways + way);
    history_[set].unlock();
  }

  static constexpr std::size_t set_bytes = sizeof(set_index) + sizeof(set_history);
  static constexpr std::size_t round = 256;

  /// A row's number times `multiplier` gives its set in the top bits and its tag in the next. Unless there are too many
  /// rows for that, the two tell it from all others.
  struct shape {
    std::size_t sets;
    unsigned ways;
    int tag_shift;
    std::uint64_t multiplier;
    bool needs_keys;

    [[nodiscard]] std::size_t set_of(std::uint64_t row) const {
      return static_cast<std::size_t>(static_cast<__uint128_t>(row * multiplier) * sets >> 64);
    }
    [[nodiscard]] std::uint32_t tag_of(std::uint64_t row) const {
      return static_cast<std::uint32_t>(row * multiplier >> tag_shift) & way_word::tag_mask;
    }
    /// Undoes both, for a cache that needs no keys.
    [[nodiscard]] std::uint64_t row_of(std::size_t set, std::uint32_t tag) const {
      const std::uint64_t first =
          static_cast<std::uint64_t>(((static_cast<__uint128_t>(set) << (64 - tag_shift)) + sets - 1) / sets);
      const std::uint64_t product = first + ((tag - first) & way_word::tag_mask), odd = multiplier >> tag_shift;
      std::uint64_t inverse = odd;  // Right in 3 bits, and each of Newton's steps doubles that.
      for (int step = 0; step < 5; ++step) inverse *= 2 - odd * inverse;
      return product * inverse << tag_shift >> tag_shift;
    }
  };

  static shape shape_for(std::size_t budget, std::uint64_t rows, std::size_t row_bytes, bool needs_keys = false) {
    constexpr std::size_t full = set_index::most_ways;
    const std::size_t way_bytes = row_bytes + (needs_keys ? 8 : 0);
    const auto ways_in = [&](std::size_t sets) {
      return std::min((budget / sets - std::min(budget / sets, set_bytes)) / way_bytes, full);
    };
    constexpr std::size_t most_sets = std::size_t{1} << 32;
    std::size_t sets = std::clamp<std::size_t>(budget / (set_bytes + full * way_bytes), 1, most_sets);
    if ((sets + 1) * ways_in(sets + 1) > sets * ways_in(sets)) ++sets;

    const auto ways = static_cast<unsigned>(ways_in(sets));
    const int exact_bits = way_word::tag_bits + static_cast<int>(std::bit_width(sets)) - 1;
    const int shift = 64 - exact_bits;
    if (!needs_keys && (rows - 1) >> exact_bits != 0) return shape_for(budget, rows, row_bytes, true);
    // The golden ratio spreads neighbours evenly. An odd number in the top bits alone loses none of a row's low bits.
    const std::uint64_t golden = 0x9e3779b97f4a7c15;
    const std::uint64_t multiplier = needs_keys ? golden : (golden >> shift | 1) << shift;
    return {sets, ways, shift, multiplier, needs_keys};
  }

  /// With the set locked.
  void admit(std::size_t set, const row_request& request, bool is_warming, cache_policy::tally& turnover) {
    set_index& index = index_[set];

    const std::uint32_t tag = shape_.tag_of(request.row);
    unsigned vacant = shape_.ways;
    for (unsigned way = shape_.ways; way-- > 0;) {
      if (index[way].holds(tag)) return;
      if (!index[way].is_live()) vacant = way;
    }
    set_admission admission(policy_, index, shape_.ways, history_[set], turnover, tag, is_warming);
    const auto put = [&, this](unsigned way) {
      const std::size_t slot = set * shape_.ways + way;
      std::memcpy(rows_ + slot * size_.total(), request.destination, size_.total());
      if (shape_.needs_keys) keys_[slot] = request.row;
      index.words[way] = admission.newcomer().bits;
    };

    // While others read, an evicted row's way cannot be filled at once. The set then keeps one way spare.
    const bool has_vacancy = vacant != shape_.ways;
    if (has_vacancy) {
      const std::uint64_t oldest = index[vacant].is_empty() ? epochs::none : readers_.oldest_pinned();
      if (oldest != epochs::none && oldest <= index[vacant].retired_in(readers_.now())) return admission.refuse();
      if (oldest == epochs::none || shape_.ways == 1) return put(vacant);
    }
    const std::optional<unsigned> victim = admission.victim();
    if (!victim) return admission.refuse();

    // The epoch is read after the row is out of sight, so it is no earlier than that of any reader who found it.
    index.words[*victim] = way_word::retired(0).bits;
    const std::uint64_t epoch = readers_.now();
    index.words[*victim] = way_word::retired(epoch).bits;
    if (has_vacancy) return put(vacant);
    if (readers_.oldest_pinned() > epoch) return put(*victim);
    admission.refuse();
  }

  shape shape_;
  row_size size_;
  buffer<std::byte> bytes_;
  set_index* index_ = nullptr;
  set_history* history_ = nullptr;
  std::uint64_t* keys_ = nullptr;
  std::byte* rows_ = nullptr;
  cache_policy policy_;
  epochs readers_;
};

}  // namespace embshard::detail
