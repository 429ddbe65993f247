// Stores that pass the caches by, and so spare a large output the read of each line that it is about to overwrite.
#pragma once

#include <cstddef>
#include <cstring>

#include "embshard/core/simd/target.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace embshard::detail::simd {

inline constexpr std::size_t streamed_bytes = 16;

/// `to` is a multiple of `streamed_bytes`.
template <std::size_t Bytes>
EMBSHARD_ALWAYS_INLINE void stream(std::byte* to, const std::byte (&from)[Bytes]) {
#ifdef __x86_64__
  if constexpr (Bytes % streamed_bytes == 0) {
    EMBSHARD_UNROLL
    for (std::size_t done = 0; done < Bytes; done += streamed_bytes)
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    return;
  }
#endif
  std::memcpy(to, from, Bytes);
}

/// Orders what this thread has streamed before its later stores.
inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace embshard::detail::simd
