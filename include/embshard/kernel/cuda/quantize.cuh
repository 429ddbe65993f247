// Integer rows from plain values on a GPU, with the bytes that the CPU gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "embshard/detail/cuda/launch.cuh"
#include "embshard/kernel/cpu/quantize.hpp"
#include "embshard/kernel/cuda/status.cuh"
#include "embshard/kernel/cuda/table_view.cuh"
#include "embshard/precision/integer.hpp"

namespace embshard {
namespace detail {

/// Eight threads to a row, because `range_of` compares in eight lanes.
template <class P, class T>
struct quantize_rows {
  static constexpr unsigned lanes = 8;
  using params = params_of<P>;

  const T* values;
  unsigned dim;
  row_slots out;
  status_record* status;

  __device__ void operator()(std::size_t row) const {
    const T* plain = values + row * dim;
    const unsigned lane = threadIdx.x % lanes;
    const unsigned group = 0xffU << (lane_index() - lane);
    unsigned bad_column = dim;
    const value_range range = range_of(plain, lane, group, bad_column);
    const grid steps = grid_over(range);
    if (bad_column != dim || !is_finite(static_cast<float>(steps.stored.scale)) ||
        !is_finite(static_cast<float>(steps.stored.bias))) {
      if (lane == 0)
        status->report({bad_column != dim ? fault_kind::not_finite : fault_kind::overflow, 0, row, bad_column, 0, 0});
      return;
    }
    if (lane == 0) store_unaligned(out.params_of(row), steps.stored);
    constexpr unsigned per_byte = 8 / P::bits;
    for (unsigned first = lane * per_byte; first < dim; first += lanes * per_byte) {
      unsigned byte = 0;
#pragma unroll
      for (unsigned i = 0; i < per_byte; ++i) {
        if (first + i >= dim) continue;
        const float code =
            exact::mul(exact::sub(static_cast<float>(plain[first + i]), steps.origin), steps.inverse_scale);
        byte |= ::min(__float2uint_rn(code), P::top_code) << i * P::bits;
      }
      out.codes_of(row)[first / per_byte] = static_cast<std::byte>(byte);
    }
  }

 private:
  using grid = typename P::grid;

  __device__ value_range range_of(const T* plain, unsigned lane, unsigned group, unsigned& bad_column) const {
    const auto value_at = [&](unsigned column) {
      const auto value = static_cast<float>(plain[column]);
      if (!is_finite(value)) bad_column = ::min(bad_column, column);
      return value;
    };
    const unsigned whole = dim / lanes * lanes;
    value_range own{INFINITY, -INFINITY};
    value_range range = own;
#pragma unroll 4
    for (unsigned column = lane; column < whole; column += lanes) {
      const float value = value_at(column);
      own = {exact::min(own.low, value), exact::max(own.high, value)};
    }
    const auto widen = [&](float low, float high) {
      range = {exact::min(low, range.low), exact::max(high, range.high)};
    };
    for (int other = 0; other < int{lanes}; ++other) {
      widen(__shfl_sync(group, own.low, other, lanes), __shfl_sync(group, own.high, other, lanes));
      bad_column = ::min(bad_column, __shfl_sync(group, bad_column, other, lanes));
    }
    for (unsigned column = whole; column < dim; ++column) widen(value_at(column), value_at(column));
    return range;
  }

  /// `P::grid_over`, in operations that no compiler flag changes.
  __device__ static grid grid_over(value_range range) {
    using param = decltype(params::scale);
    if constexpr (!P::rounds_first) {
      const float width = exact::sub(range.high, range.low);
      return {{param(exact::div(width, P::top_code)), param(range.low)},
              range.low,
              exact::div(P::top_code, exact::add(width, 1e-8F))};
    } else {
      const float16 bias(range.low);
      float16 scale(exact::div(exact::sub(range.high, static_cast<float>(bias)), P::top_code));
      if ((scale.bits & 0x7fff) == 0) scale = float16(1.0F);
      return {{scale, bias}, static_cast<float>(bias), exact::div(1, static_cast<float>(scale))};
    }
  }
};

}  // namespace detail

/// Enqueues the encoding of plain values as integer rows, with the bytes that `quantize` gives. `stream.wait()` throws
/// for a row that cannot be stored.
template <precision P, class T>
  requires element<std::remove_const_t<T>>
device_table_view<P> quantize_async(device_span<T> values, std::size_t dim, device_span<std::byte> out,
                                    row_layout layout, checked_stream& stream) {
  static_assert(
      detail::one_of<P, int8, int8_half, int8_torchrec, int4, int2>,
      "a GPU quantizes to int8, int8_half, int8_torchrec, int4 and int2; use quantize on the CPU for other precisions");
  using work = detail::quantize_rows<P, std::remove_const_t<T>>;
  const std::size_t rows = detail::whole_plain_rows(values.count, dim);
  const detail::row_geometry geometry(layout, detail::row_size_of<P>(dim), rows);
  geometry.check_output(out.count);
  stream.enqueue([&] {
    detail::for_each_item<work::lanes>(
        rows, stream.stream(),
        work{values.pointer, static_cast<unsigned>(dim), geometry.slots(out.pointer), stream.record()});
  });
  return {out, dim, layout};
}

}  // namespace embshard
