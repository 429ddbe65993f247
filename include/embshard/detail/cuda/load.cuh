// How a thread reads a run of plain values that the same kernel may go on to overwrite.
#pragma once

#include "embshard/core/half.hpp"

namespace embshard::detail {

template <class T, unsigned Columns>
__device__ void load_run_as(const T* from, unsigned count, float (&values)[Columns]) {
  constexpr unsigned step = sizeof(uint4) / sizeof(T);
  if constexpr (Columns % step == 0) {
    if (count == Columns && address_of(from) % sizeof(uint4) == 0) {
#pragma unroll
      for (unsigned first = 0; first < Columns; first += step) {
        const uint4 loaded = __ldca(reinterpret_cast<const uint4*>(from + first));
        const unsigned words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (unsigned word = 0; word < 4; ++word) {
          if constexpr (sizeof(T) == 4) {
            values[first + word] = __uint_as_float(words[word]);
          } else {
            widen_pair<T>(words[word], &values[first + 2 * word]);
          }
        }
      }
      return;
    }
  }
#pragma unroll
  for (unsigned i = 0; i < Columns; ++i) values[i] = i < count ? static_cast<float>(from[i]) : 0;
}

/// Reads the first `count` of `values`, and zeroes the rest.
template <unsigned Columns>
__device__ void load_run(element_type type, const std::byte* from, unsigned count, float (&values)[Columns]) {
  if (type == element_type::f32) return load_run_as(reinterpret_cast<const float*>(from), count, values);
  if (type == element_type::f16) return load_run_as(reinterpret_cast<const float16*>(from), count, values);
  load_run_as(reinterpret_cast<const bfloat16*>(from), count, values);
}

}  // namespace embshard::detail
