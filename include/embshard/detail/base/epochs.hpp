// Tells when no reader can still be using something that was taken out of a shared structure. Nobody waits.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

namespace embshard::detail {

/// A reader pins the current epoch before it looks, and unpins when it has finished with what it found. What was taken
/// out before `now()` gave `e` is free once `oldest_pinned()` is above `e`. All accesses to the structure that this
/// reasoning rests on must be sequentially consistent.
class epochs {
  struct alignas(64) slot {
    std::atomic<std::uint64_t> pinned = none;
    std::atomic<bool> is_taken = true;
    slot* next = nullptr;
  };

 public:
  static constexpr std::uint64_t none = ~std::uint64_t{0};

  /// One reader's place, which writes to no cache line but its own.
  class reader {
   public:
    explicit reader(epochs& shared) : shared_(shared), slot_(shared.take_slot()) {}
    reader(const reader&) = delete;
    reader& operator=(const reader&) = delete;
    ~reader() {
      unpin();
      slot_.is_taken = false;
    }

    [[nodiscard]] bool is_pinned() const { return slot_.pinned != none; }
    /// The threads that share a batch may call this at once. The first one's epoch stays.
    void pin() {
      if (std::uint64_t unpinned = none; !is_pinned()) slot_.pinned.compare_exchange_strong(unpinned, shared_.now());
    }
    void unpin() noexcept { slot_.pinned.store(none, std::memory_order_release); }

   private:
    epochs& shared_;
    slot& slot_;
  };

  epochs() = default;
  epochs(const epochs&) = delete;
  epochs& operator=(const epochs&) = delete;
  ~epochs() {
    for (slot* next = slots_; next != nullptr;) delete std::exchange(next, next->next);
  }

  [[nodiscard]] std::uint64_t now() const { return now_; }
  /// Readers that pin from now on no longer hold back what has been taken out so far.
  void advance() { ++now_; }

  [[nodiscard]] std::uint64_t oldest_pinned() const {
    std::uint64_t oldest = none;
    for (const slot* next = slots_; next != nullptr; next = next->next) oldest = std::min(oldest, next->pinned.load());
    return oldest;
  }

 private:
  slot& take_slot() {
    for (slot* next = slots_; next != nullptr; next = next->next) {
      if (!next->is_taken.exchange(true)) return *next;
    }
    auto* added = new slot;
    added->next = slots_;
    while (!slots_.compare_exchange_weak(added->next, added)) continue;
    return *added;
  }

  std::atomic<std::uint64_t> now_ = 0;
  std::atomic<slot*> slots_ = nullptr;
};

}  // namespace embshard::detail
