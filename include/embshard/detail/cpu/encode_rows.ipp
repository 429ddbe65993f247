// The definitions for encode_rows.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <span>
#include <vector>

#include "embshard/core/range.hpp"
#include "embshard/detail/cpu/encode_rows.hpp"
#include "embshard/detail/cpu/tasks.hpp"

namespace embshard::detail {

/// The careful way, for rows that a precision's fast path turned down.
inline void encode_checked(const encoder_set& encoders, std::span<const float> row, std::uint64_t number, row_size size,
                           std::byte* codes, std::byte* params) {
  for (std::size_t column = 0; column < row.size(); ++column) {
    if (is_finite(row[column])) continue;
    const bool is_nan = bit_cast<std::uint32_t>(row[column]) << 9 != 0;
    fail(errc::bad_value, "row ", number, " holds ", is_nan ? "NaN" : "an infinity", " in column ", column);
  }
  clear_row(size, codes, params);
  try {
    encoders.encode(row, codes, params);
  } catch (const error& cause) {
    fail(cause.code(), "row ", number, " cannot be stored: ", cause.what());
  }
}

/// Encodes the rows in `part` on this thread, a block at a time.
inline void encode_part(const encoder_set& encoders, const plain_rows& rows, index_range part, row_size size,
                        const row_slots& out) {
  const std::size_t row_bytes = rows.dim * size_of(rows.type);
  const std::size_t block_rows =
      std::clamp<std::size_t>(cpu_tuning::encode_block_values / rows.dim, 1, plain_block::max_rows);
  std::vector<float> widened(rows.type == element_type::f32 ? 0 : block_rows * rows.dim);
  for (std::size_t first = part.begin; first < part.end; first += block_rows) {
    const std::byte* source = rows.data + first * row_bytes;
    const plain_block block{widened.empty() ? reinterpret_cast<const float*>(source) : widened.data(),
                            std::min<std::size_t>(block_rows, part.end - first), rows.dim};
    if (!widened.empty()) encoders.rows.widen(rows.type, source, widened.data(), block.rows * block.dim);
    if (encoders.try_encode(block, out.from(first))) continue;
    for (std::size_t row = first; row < first + block.rows; ++row) {
      encode_checked(encoders, block[row - first], rows.first_number + row, size, out.codes_of(row),
                     out.params_of(row));
    }
  }
}

EMBSHARD_INLINE void encode_rows(const encoder_set& encoders, const plain_rows& rows, row_size size,
                                 const row_slots& out, executor_ref threads) {
  const std::size_t tasks = task_count(rows.count, 4 * rows.dim, threads);
  std::vector<std::exception_ptr> failures(tasks);
  threads.run(tasks, [&](std::size_t task) {
    try {
      encode_part(encoders, rows, {rows.count * task / tasks, rows.count * (task + 1) / tasks}, size, out);
    } catch (...) {
      failures[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace embshard::detail
