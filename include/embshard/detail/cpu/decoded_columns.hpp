// How the kernels run a user's own `code` and `params`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>

#include "embshard/core/simd/target.hpp"
#include "embshard/precision/precision.hpp"

namespace embshard::detail {

template <class P>
[[gnu::noinline, gnu::flatten]] params_of<P> params_apart(const std::byte* params, std::size_t column) {
  return P::params(params, column);
}

/// For a kernel with a vector decoder. A user's `params` is kept out of it, for the reason given below.
template <class P>
EMBSHARD_ALWAYS_INLINE params_of<P> params_in_kernel(const std::byte* params, std::size_t column) {
  if constexpr (has_builtin_params<P> || !has_scale<params_of<P>>) {
    return P::params(params, column);
  } else {
    return params_apart<P>(params, column);
  }
}

/// The codes of one tile of a row, and the parameters of each `RunColumns` of them.
///
/// They are worked out in a function apart. Inside a kernel, the compiler would fuse the user's products with additions
/// on the instruction sets that have FMA, and not on the others.
template <class P, std::size_t Columns, std::size_t RunColumns, bool Ragged>
struct decoded_columns {
  alignas(64) float codes[Columns];
  affine<float> factors[Columns / RunColumns];

  /// `row.codes` is at column `first`, as tiles have it. A ragged tile has `count` columns.
  template <std::size_t Lanes>
  EMBSHARD_ALWAYS_INLINE void read(row_ref row, std::size_t first, std::size_t count) {
    const auto steps = static_cast<std::uint32_t>(first / step);
#ifdef __x86_64__
    if constexpr (Lanes > 1) return decode_on_avx2(row, steps, count, codes, factors);
#endif
    decode_apart(row, steps, count, codes, factors);
  }

 private:
  /// A tile starts on a multiple of this. Knowing so, the compiler works out the shifts in `code` beforehand.
  static constexpr std::size_t step =
      scale_block_of<P> == 0 ? byte_columns_of<P> : std::gcd(scale_block_of<P>, Columns);

  EMBSHARD_ALWAYS_INLINE static void decode(row_ref row, std::size_t steps, std::size_t count, float* __restrict values,
                                            affine<float>* __restrict runs) {
    const std::size_t first = steps * step;
    const std::byte* start = row.codes - steps * (step * P::bits / 8);
    if constexpr (Ragged) {
      for (std::size_t i = 0; i < Columns; ++i) values[i] = i < count ? P::code(start, first + i) : 0;
    } else {
      for (std::size_t next = 0; next < Columns / step; ++next) {
        EMBSHARD_UNROLL
        for (std::size_t i = 0; i < step; ++i) values[next * step + i] = P::code(start, (steps + next) * step + i);
      }
    }
    for (std::size_t run = 0; run < Columns / RunColumns; ++run)
      runs[run] = factors_of(P::params(row.params, first + run * RunColumns));
  }

  [[gnu::noinline, gnu::flatten]] static void decode_apart(row_ref row, std::uint32_t steps, std::size_t count,
                                                           float* __restrict values, affine<float>* __restrict runs) {
    decode(row, steps, count, values, runs);
  }

#ifdef __x86_64__
  /// This has FMA only if the whole program has.
  [[gnu::noinline, gnu::flatten, gnu::target("avx2")]] static void decode_on_avx2(row_ref row, std::uint32_t steps,
                                                                                  std::size_t count,
                                                                                  float* __restrict values,
                                                                                  affine<float>* __restrict runs) {
    decode(row, steps, count, values, runs);
  }
#endif
};

}  // namespace embshard::detail
