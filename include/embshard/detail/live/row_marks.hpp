// A set of rows as one bit each, which one thread adds to while others test.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "embshard/core/memory.hpp"
#include "embshard/detail/base/function_ref.hpp"

namespace embshard::detail {

class row_marks {
 public:
  row_marks(std::uint64_t rows, std::pmr::memory_resource* memory) : words_(memory) {
    words_.reserve(ceil_div(rows, 64));
    std::fill_n(words_.data(), words_.size(), 0);
  }

  [[nodiscard]] bool has(std::uint64_t row) const {
    return (__atomic_load_n(&words_[row / 64], __ATOMIC_RELAXED) >> row % 64 & 1) != 0;
  }

  void add(std::uint64_t row) {
    __atomic_store_n(&words_[row / 64], words_[row / 64] | std::uint64_t{1} << row % 64, __ATOMIC_RELAXED);
  }

  // These are for the thread that adds.

  [[nodiscard]] std::span<std::uint64_t> words() const { return {words_.data(), words_.size()}; }

  /// Visits the rows in order, a few thousand at a time.
  void in_pieces(function_ref<void(std::span<const std::uint64_t>)> visit) const {
    std::vector<std::uint64_t> rows;
    for (std::size_t word = 0; word < words_.size(); ++word) {
      for (std::uint64_t bits = words_[word]; bits != 0; bits &= bits - 1)
        rows.push_back(word * 64 + static_cast<std::uint64_t>(std::countr_zero(bits)));
      if (rows.empty() || (rows.size() < 2048 && word + 1 != words_.size())) continue;
      visit(rows);
      rows.clear();
    }
  }

 private:
  buffer<std::uint64_t> words_;
};

}  // namespace embshard::detail
