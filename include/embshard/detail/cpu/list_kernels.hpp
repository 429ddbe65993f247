// What the code that walks term lists knows of their kernels.
#pragma once

#include <array>
#include <cstddef>

#include "embshard/core/half.hpp"
#include "embshard/core/rows.hpp"

namespace embshard::detail {

/// One output row, or a strip of it.
struct list_job {
  const row_ref* rows;  ///< All live.
  const float* weights;
  std::size_t count;
  const row_ref* next_rows;  ///< As many, to prefetch.
  std::size_t first_column, end_column;
  float start, scale;
  const std::byte* addend;  ///< Null if there is none. This and `out` point at the first column.
  std::byte* out;
  element_type addend_type, out_type;
  bool streams = false;  ///< Whether to pass the caches by. `out` is then aligned for that.
};

/// By the number of rows. Entry 0 takes any number.
using list_kernels = std::array<void (*)(const list_job&), 9>;

}  // namespace embshard::detail
