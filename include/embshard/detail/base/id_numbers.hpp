// Numbers ids in the order in which they come, while other threads look them up.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "embshard/core/memory.hpp"
#include "embshard/detail/base/hash.hpp"

namespace embshard::detail {

/// One thread adds, up to a fixed capacity, and nothing is ever removed or moved.
class id_numbers {
 public:
  static constexpr std::size_t most_ids = std::size_t{1} << 31;

  id_numbers(std::size_t capacity, std::pmr::memory_resource* memory)
      : mask_(hash_slots_for(capacity) - 1), ids_(memory), slots_(memory) {
    ids_.reserve(capacity);
    slots_.reserve(mask_ + 1);
    std::uninitialized_value_construct_n(slots_.data(), mask_ + 1);
  }

  /// The number of `id`, or -1.
  [[nodiscard]] std::int64_t find(std::uint64_t id) const {
    for (std::size_t slot = home_of(id);; slot = (slot + 1) & mask_) {
      const std::uint32_t entry = __atomic_load_n(&slots_[slot], __ATOMIC_ACQUIRE);
      if (entry == 0 || ids_[entry - 1] == id) return std::int64_t{entry} - 1;
    }
  }

  /// For an id that it lacks and has room for.
  std::size_t add(std::uint64_t id) noexcept {
    std::size_t slot = home_of(id);
    while (slots_[slot] != 0) slot = (slot + 1) & mask_;
    ids_[count_] = id;
    __atomic_store_n(&slots_[slot], static_cast<std::uint32_t>(count_ + 1), __ATOMIC_RELEASE);
    return count_++;
  }

  /// By number. Only for the thread that adds.
  [[nodiscard]] std::span<const std::uint64_t> ids() const { return {ids_.data(), count_}; }
  [[nodiscard]] std::size_t room() const { return ids_.size() - count_; }

 private:
  [[nodiscard]] std::size_t home_of(std::uint64_t id) const { return hash_slot(id, std::countl_zero(mask_)); }

  std::size_t mask_, count_ = 0;
  buffer<std::uint64_t> ids_;
  buffer<std::uint32_t> slots_;  ///< A number plus one, or 0.
};

}  // namespace embshard::detail
