// A yardstick: one loop over all the features of a model, written for INT4 sums on this machine and nothing else. It
// checks ids, and has the library's arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace bench {

/// Rows are their codes, and then an FP16 scale and bias. `dim` is 16, 32, 64 or 128.
struct flat_table {
  const std::byte* bytes;
  std::size_t rows, dim, row_bytes, column;
};

struct flat_batch {
  const std::int64_t *ids, *offsets;
  std::size_t samples, width;
  float* out;
};

/// It needs AVX2.
bool has_flat_loop();

/// Pools the samples from `first` to `end`, `step` at a time. `list` is its scratch.
void flat_loop(std::span<const flat_table> tables, const flat_batch& batch, std::size_t first, std::size_t end,
               std::size_t step, std::vector<const std::byte*>& list);

}  // namespace bench
