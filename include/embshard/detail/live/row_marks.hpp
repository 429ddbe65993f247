// A set of rows, whose memory follows their number and not the table's size.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/live/row_index.hpp"

namespace embshard::detail {

/// For one thread at a time.
class row_marks {
 public:
  explicit row_marks(std::pmr::memory_resource* memory) : words_(memory, retired_) {}

  void add(std::uint64_t row) { words_.exchange(row / 64, words_.find(row / 64) | std::uint64_t{1} << row % 64); }

  /// Visits the rows in order, a few thousand at a time.
  void in_pieces(function_ref<void(std::span<const std::uint64_t>)> visit) const {
    std::vector<row_index::entry> words;
    words_.for_each([&](row_index::entry word) { words.push_back(word); });
    std::ranges::sort(words, {}, &row_index::entry::row);
    std::vector<std::uint64_t> rows;
    for (const row_index::entry& word : words) {
      for (std::uint64_t bits = word.value; bits != 0; bits &= bits - 1)
        rows.push_back(word.row * 64 + static_cast<std::uint64_t>(std::countr_zero(bits)));
      if (rows.size() < 2048 && &word != &words.back()) continue;
      visit(rows);
      rows.clear();
    }
  }

 private:
  retired_objects retired_;
  row_index words_;  ///< A bit for each of 64 rows.
};

}  // namespace embshard::detail
