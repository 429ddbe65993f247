// A stable radix sort of a batch's positions, with the order that CUB's gives on a GPU.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "embshard/core/memory.hpp"
#include "embshard/detail/base/term_lists.hpp"

namespace embshard::detail {

class position_sorter {
 public:
  explicit position_sorter(std::pmr::memory_resource* memory) : keys_(memory), positions_(memory) {}

  void reserve(std::size_t count) {
    keys_.reserve(2 * count);
    positions_.reserve(2 * count);
  }

  /// To be filled before `sort`, and free for other use after it.
  [[nodiscard]] std::uint64_t* keys() const { return keys_.data(); }

  /// Free for other use after `sort`.
  [[nodiscard]] std::uint32_t* spare_positions() const { return positions_.data(); }

  /// Keys are at most `row_count + 1`.
  sorted_positions sort(std::size_t count, std::uint64_t row_count) {
    const auto bits = static_cast<unsigned>(std::bit_width(row_count + 1));
    // An odd number, so that the result is in the second halves.
    const unsigned passes = static_cast<unsigned>(ceil_div(bits, most_digit_bits)) | 1U;
    const auto digit_bits = static_cast<unsigned>(ceil_div(bits, passes));
    std::uint64_t *keys = keys_.data(), *moved_keys = keys + keys_.size() / 2;
    std::uint32_t *positions = positions_.data(), *moved_positions = positions + positions_.size() / 2;
    std::iota(positions, positions + count, 0U);

    for (unsigned pass = 0; pass < passes; ++pass) {
      const auto digit_of = [&](std::uint64_t key) { return key >> pass * digit_bits & ((1U << digit_bits) - 1); };
      std::array<std::uint32_t, 1U << most_digit_bits> starts;
      std::fill_n(starts.begin(), 1U << digit_bits, 0U);
      for (std::size_t i = 0; i < count; ++i) ++starts[digit_of(keys[i])];
      std::exclusive_scan(starts.begin(), starts.begin() + (1U << digit_bits), starts.begin(), 0U);
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint32_t place = starts[digit_of(keys[i])]++;
        moved_keys[place] = keys[i];
        moved_positions[place] = positions[i];
      }
      std::swap(keys, moved_keys);
      std::swap(positions, moved_positions);
    }
    return {keys, positions, count, row_count};
  }

 private:
  static constexpr unsigned most_digit_bits = 11;

  buffer<std::uint64_t> keys_;
  buffer<std::uint32_t> positions_;
};

}  // namespace embshard::detail
