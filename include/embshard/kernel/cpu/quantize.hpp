// Whole matrices, from plain values to encoded rows and back.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <exception>
#include <span>
#include <vector>

#include "embshard/core/range.hpp"
#include "embshard/kernel/cpu/lookup.hpp"

namespace embshard {
namespace detail {

/// Plain rows that lie one after another.
struct plain_rows {
  const std::byte* data;
  element_type type;
  std::size_t count;
  std::size_t dim;
  std::uint64_t first_number = 0;  ///< What errors call the first of them.
};

/// The careful way, for rows that a precision's fast path turned down.
inline void encode_checked(const encoder_set& encoders, std::span<const float> row, std::uint64_t number,
                           std::span<std::byte> codes, std::byte* params) {
  for (std::size_t column = 0; column < row.size(); ++column) {
    if (is_finite(row[column])) continue;
    const bool is_nan = bit_cast<std::uint32_t>(row[column]) << 9 != 0;
    fail(errc::bad_value, "row ", number, " holds ", is_nan ? "NaN" : "an infinity", " in column ", column);
  }
  std::memset(codes.data(), 0, codes.size());
  try {
    encoders.encode(row, codes.data(), params);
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
      encode_checked(encoders, block[row - first], rows.first_number + row, {out.codes_of(row), size.codes},
                     out.params_of(row));
    }
  }
}

/// Encodes `rows` into `out`. Of several bad rows, the first is reported, whatever the threads.
inline void encode_rows(const encoder_set& encoders, const plain_rows& rows, row_size size, const row_slots& out,
                        executor_ref threads) {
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

inline std::size_t whole_plain_rows(std::size_t values, std::size_t dim) {
  check_dim(dim);
  if (values % dim != 0) fail(errc::size_mismatch, values, " values are not whole rows of dim ", dim);
  return values / dim;
}

}  // namespace detail

/// Encodes rows of `dim` FP32, FP16 or BF16 values into `out`, which holds `encoded_bytes<P>(rows, dim, layout)`,
/// and returns a view of them. Padding between rows is left as it was.
/// Throws `errc::bad_value`, naming the row, for a NaN, an infinity or a value that `P` cannot hold.
template <precision P, class Range>
  requires element<std::remove_const_t<detail::element_of<const Range>>>
table_view<P> quantize(const Range& values, std::size_t dim, std::span<std::byte> out, row_layout layout = {},
                       const cpu_options& options = {}) {
  const detail::plain_rows rows{reinterpret_cast<const std::byte*>(std::data(values)),
                                detail::element_type_of<std::remove_const_t<detail::element_of<const Range>>>,
                                detail::whole_plain_rows(std::size(values), dim), dim};
  const row_size size = detail::row_size_of<P>(dim);
  const detail::row_geometry geometry(layout, size, rows.count);
  geometry.check_output(out.size());
  detail::encode_rows(detail::encoders_for<P>(options.instructions), rows, size, geometry.slots(out.data()),
                      options.threads);
  return {geometry.view(out.data()), dim};
}

/// Decodes every row of `table` into `out`, which is `[rows, dim]`, with the bits that `gather` gives.
template <precision P>
void dequantize(const table_view<P>& table, host_output out, const cpu_options& options = {}) {
  const host_rows& rows = table.rows();
  const detail::output_matrix whole = detail::checked_output(out.matrix(), rows.count, table.dim());
  const detail::kernel_set& kernels = detail::kernels_for<P>(options.instructions);
  // A gather of ids 0, 1, 2 and so on, from one slice of the table after another.
  static constexpr auto ids = [] {
    std::array<std::int64_t, detail::cpu_tuning::block_bags> ascending{};
    std::iota(ascending.begin(), ascending.end(), 0);
    return ascending;
  }();
  const std::size_t tasks = detail::task_count(rows.count, table.dim(), options.threads);
  options.threads.run(tasks, [&](std::size_t task) {
    const std::uint64_t end = rows.count * (task + 1) / tasks;
    for (std::uint64_t first = rows.count * task / tasks; first < end; first += ids.size()) {
      const host_rows slice = rows.slice(first, std::min<std::uint64_t>(ids.size(), end - first));
      detail::output_matrix part = whole;
      part.data = whole.at(first, 0);
      const detail::lookup request(bag_batch::fixed(std::span(ids).first(slice.count), 1), detail::reduction::gather,
                                   part, {}, slice.count, table.dim());
      const detail::shard_resolver resolve{slice, request.bags.ids(), request.resolver};
      detail::reduce_band(kernels, request, {0, table.dim(), resolve, &slice}, {});
    }
  });
}

}  // namespace embshard
