// Weighted sums of listed rows, each of which goes to an output row of its own choosing.
//
// Combine, dispatch, scatter and the gradients are all such sums, and differ only in their lists. A type of lists has
//
//     std::size_t size() const;
//     term_list operator[](std::size_t number) const;
//     term term_at(const term_list& list, std::size_t index) const;  // from list.begin up to list.end
//
// A list is summed as a bag is, and then stored as `fma(scale, sum, addend)`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "embshard/core/values.hpp"

namespace embshard::detail {

struct term {
  std::int64_t row = -1;  ///< Negative if the term is skipped.
  float weight = 1;
};

struct term_list {
  static constexpr std::size_t nowhere = ~std::size_t{0};

  std::size_t begin = 0, end = 0;
  std::size_t out_row = nowhere;

  [[nodiscard]] EMBSHARD_HOST_DEVICE bool is_wanted() const { return out_row != nowhere; }
};

struct sum_target {
  output_matrix out;
  float scale = 1;
  value_array addend = {};  ///< Empty, or a row for each of `out`. It may be `out` itself.
  std::size_t addend_stride = 0;
  bool copies = false;  ///< Whether lists have one term at most, whose -0 must stay -0.

  [[nodiscard]] EMBSHARD_HOST_DEVICE float start_of(const term_list& list) const {
    return copies && list.begin != list.end ? -0.0F : 0.0F;
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE const std::byte* addend_at(std::size_t row, std::size_t column) const {
    return addend.size == 0 ? nullptr : addend.data + (row * addend_stride + column) * size_of(addend.type);
  }
};

/// The lengths of list that have kernels of their own, with the loop over the rows unrolled: the usual top-k.
using usual_lengths = std::integer_sequence<unsigned, 1, 2, 4, 6, 8>;

/// A dot product has this many partial sums. Column `c` goes to sum `c % dot_partials`, by an FMA from +0, and then
/// the upper half of the sums is added to the lower until one is left.
inline constexpr unsigned dot_partials = 32;

/// The first of `count` ascending values that is at least `wanted`; `count` if none is.
EMBSHARD_HOST_DEVICE inline std::size_t first_at_least(const std::uint64_t* values, std::size_t count,
                                                       std::uint64_t wanted) {
  std::size_t low = 0;
  for (std::size_t high = count; low < high;) {
    const std::size_t middle = low + (high - low) / 2;
    values[middle] < wanted ? low = middle + 1 : high = middle;
  }
  return low;
}

/// The positions of a batch, ordered by the row that each names, and otherwise as they came.
struct sorted_positions {
  const std::uint64_t* rows = nullptr;  ///< `row_count` or more for a position that names none.
  const std::uint32_t* positions = nullptr;
  std::size_t count = 0;
  std::uint64_t row_count = 0;

  /// What a result of `id_resolver::row_of` is sorted by.
  EMBSHARD_HOST_DEVICE static std::uint64_t key_of(std::int64_t row, std::uint64_t row_count) {
    return row >= 0 ? static_cast<std::uint64_t>(row) : row_count + (row == id_resolver::padded ? 1 : 0);
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t begin_of(std::uint64_t row) const {
    return first_at_least(rows, count, row);
  }

  /// The end of the places from `begin` that have `row`. Most rows have one.
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t end_of(std::uint64_t row, std::size_t begin) const {
    for (const std::size_t nearby = begin + 2; begin != nearby; ++begin) {
      if (begin == count || rows[begin] != row) return begin;
    }
    return begin + first_at_least(rows + begin, count - begin, row + 1);
  }
};

}  // namespace embshard::detail
