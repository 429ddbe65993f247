// A number for each of some rows, which one thread changes while others look it up.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "embshard/core/memory.hpp"
#include "embshard/detail/base/epochs.hpp"
#include "embshard/detail/base/hash.hpp"

namespace embshard::detail {

/// Keeps what was taken out of a shared structure until no reader can still be using it.
class retired_objects {
 public:
  [[nodiscard]] epochs& readers() const { return readers_; }

  /// Comes just before `object` is taken out, since it can throw.
  void keep(std::shared_ptr<const void> object) { kept_.emplace_back(readers_.now(), std::move(object)); }

  void free_unused() noexcept {
    if (kept_.empty()) return;
    readers_.advance();
    std::erase_if(kept_, [oldest = readers_.oldest_pinned()](const auto& each) { return each.first < oldest; });
  }

 private:
  mutable epochs readers_;
  std::vector<std::pair<std::uint64_t, std::shared_ptr<const void>>> kept_;
};

/// A hash table of 20 to 30 bytes an entry or, if that is smaller, an array of 8 to 10 bytes for each row up to the
/// last. Rows are below 2^63, and the value 0 stands for none. Other threads pin `retired.readers()` while they look.
class row_index {
 public:
  struct entry {
    std::uint64_t row, value;
  };

  row_index(std::pmr::memory_resource* memory, retired_objects& retired) : memory_(memory), retired_(retired) {}

  [[nodiscard]] bool was_used() const { return shared_.load() != nullptr; }

  [[nodiscard]] std::uint64_t find(std::uint64_t row) const {
    const slots* current = shared_.load();
    const std::uint64_t* value = current != nullptr ? current->value_of(row) : nullptr;
    return value != nullptr ? __atomic_load_n(value, __ATOMIC_ACQUIRE) : 0;
  }

  // The rest is for the thread that changes it.

  /// Returns the old value. It allocates only for a row that has none.
  std::uint64_t exchange(std::uint64_t row, std::uint64_t value) {
    std::uint64_t* place = own_ != nullptr ? own_->value_of(row) : nullptr;
    if (place == nullptr) {
      if (value == 0) return 0;
      if (own_ == nullptr || own_->is_full()) rebuild_for(row);
      place = own_->add(row);
    }
    const std::uint64_t old = *place;
    __atomic_store_n(place, value, __ATOMIC_RELEASE);
    return old;
  }

  /// In no order.
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::size_t slot = 0; own_ != nullptr && slot < own_->count; ++slot) {
      if (const entry found = own_->at(slot); found.value != 0) visit(found);
    }
  }

 private:
  /// A slot of a hash table is the row plus one, and its value. A row keeps its slot until the next rebuild.
  struct slots {
    buffer<std::uint64_t> words;
    bool is_array;
    std::size_t count, used = 0;

    slots(std::size_t word_count, bool as_array, std::pmr::memory_resource* memory)
        : words(memory), is_array(as_array), count(as_array ? word_count : word_count / 2) {
      words.reserve(word_count);
      std::fill_n(words.data(), word_count, 0);
    }

    [[nodiscard]] bool is_full() const { return is_array || used >= count * 4 / 5; }
    [[nodiscard]] entry at(std::size_t slot) const {
      return is_array ? entry{slot, words[slot]} : entry{words[2 * slot] - 1, words[2 * slot + 1]};
    }

    /// The slot of `row` or else a free one, and whether it is the row's.
    [[nodiscard]] std::pair<std::uint64_t*, bool> probe(std::uint64_t row) const {
      auto slot = static_cast<std::size_t>(__uint128_t{hash_slot(row, 0)} * count >> 64);
      for (;; slot = slot + 1 != count ? slot + 1 : 0) {
        const std::uint64_t held = __atomic_load_n(&words[2 * slot], __ATOMIC_ACQUIRE);
        if (held == 0 || held == row + 1) return {&words[2 * slot], held != 0};
      }
    }

    [[nodiscard]] std::uint64_t* value_of(std::uint64_t row) const {
      if (is_array) return row < count ? &words[row] : nullptr;
      const auto [slot, is_found] = probe(row);
      return is_found ? slot + 1 : nullptr;
    }

    std::uint64_t* add(std::uint64_t row) {
      if (is_array) return &words[row];
      std::uint64_t* slot = probe(row).first;
      __atomic_store_n(slot, row + 1, __ATOMIC_RELEASE);
      ++used;
      return slot + 1;
    }
  };

  void rebuild_for(std::uint64_t row) {
    std::uint64_t last = row, entries = 1;
    for_each([&](entry each) { last = std::max(last, each.row), ++entries; });
    const std::uint64_t as_array = last + last / 4 + 8, as_hash = 2 * (entries * 15 / 8 + 4);
    auto made = std::make_shared<slots>(std::min(as_array, as_hash), as_array <= as_hash, memory_);
    for_each([&](entry each) { *made->add(each.row) = each.value; });
    retired_.keep(own_);
    own_ = std::move(made);
    shared_ = own_.get();
    retired_.free_unused();
  }

  std::pmr::memory_resource* memory_;
  retired_objects& retired_;
  std::shared_ptr<slots> own_;
  std::atomic<const slots*> shared_ = nullptr;
};

}  // namespace embshard::detail
