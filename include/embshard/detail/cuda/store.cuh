// How a warp writes its results, so that each store fills whole 32-byte sectors.
#pragma once

#include <cstdint>

#include "embshard/core/output.hpp"
#include "embshard/detail/cuda/launch.cuh"

namespace embshard::detail {

/// `sizeof(Vector)` bytes of `values`, narrowed to `T`.
template <class Vector, class T>
__device__ Vector narrowed(const float* values) {
  T narrow[sizeof(Vector) / sizeof(T)];
#pragma unroll
  for (unsigned i = 0; i < sizeof(Vector) / sizeof(T); ++i) narrow[i] = T(values[i]);
  return bit_cast<Vector>(narrow);
}

/// A lane's widest store is half a sector. So two neighbours trade halves, and write a sector of the even one's
/// run together and then one of the odd one's. `to` is null in a lane with no run to write this way.
template <class T, unsigned Columns>
__device__ void store_in_pairs(T* to, const float (&values)[Columns]) {
  using vector = std::conditional_t<sizeof(T) == 4, float4, uint4>;
  constexpr unsigned half = sizeof(vector) / sizeof(T);
  const bool is_odd = threadIdx.x % 2 != 0;
  auto* own = reinterpret_cast<vector*>(to);
  auto* other = bit_cast<vector*>(__shfl_xor_sync(whole_warp, address_of(to), 1));
  vector* even_run = is_odd ? other : own;
  vector* odd_run = is_odd ? own : other;
#pragma unroll
  for (unsigned piece = 0; piece < Columns / half; piece += 2) {
    const auto low = narrowed<vector, T>(values + piece * half);
    const auto high = narrowed<vector, T>(values + piece * half + half);
    const vector sent = is_odd ? low : high;
    const vector received = {__shfl_xor_sync(whole_warp, sent.x, 1), __shfl_xor_sync(whole_warp, sent.y, 1),
                             __shfl_xor_sync(whole_warp, sent.z, 1), __shfl_xor_sync(whole_warp, sent.w, 1)};
    if (even_run != nullptr) __stwb(even_run + piece + is_odd, is_odd ? received : low);
    if (odd_run != nullptr) __stwb(odd_run + piece + is_odd, is_odd ? high : received);
  }
}

template <class T, unsigned Columns>
__device__ void store_run_as(T* to, unsigned count, const float (&values)[Columns]) {
  constexpr unsigned bytes = Columns * sizeof(T);
  const bool is_whole = bytes >= 8 && count == Columns && address_of(to) % (bytes < 16 ? 8 : 16) == 0;
  if constexpr (bytes >= 32) {
    store_in_pairs(is_whole ? to : nullptr, values);
  } else if constexpr (bytes >= 8) {
    using vector = std::conditional_t<bytes == 16, uint4, uint2>;
    if (is_whole) __stwb(reinterpret_cast<vector*>(to), narrowed<vector, T>(values));
  }
  if (is_whole || count == 0) return;
#pragma unroll
  for (unsigned i = 0; i < Columns; ++i) {
    if (i < count) to[i] = T(values[i]);
  }
}

/// Writes the first `count` of `values`, a power of two of them. Every lane of the warp must call it.
template <unsigned Columns>
__device__ void store_run(element_type type, std::byte* to, unsigned count, const float (&values)[Columns]) {
  if (type == element_type::f32) return store_run_as(reinterpret_cast<float*>(to), count, values);
  if (type == element_type::f16) return store_run_as(reinterpret_cast<float16*>(to), count, values);
  store_run_as(reinterpret_cast<bfloat16*>(to), count, values);
}

}  // namespace embshard::detail
