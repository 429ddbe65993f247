// Stores that pass the caches by, and so spare a large output the read of each line that it is about to overwrite.
#pragma once

#include <cstddef>
#include <cstring>

#include "embshard/core/config.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace embshard::detail::simd {

inline constexpr std::size_t streamed_bytes = 16;

/// `to` is a multiple of `streamed_bytes`.
template <std::size_t Done = 0, std::size_t Bytes>
EMBSHARD_ALWAYS_INLINE void stream(std::byte* to, const std::byte (&from)[Bytes]) {
#ifdef __x86_64__
  if constexpr (Done + streamed_bytes <= Bytes) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + Done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + Done)));
    asm volatile("" ::: "memory");  // In order: a line that is left half written goes to memory in pieces.
    return stream<Done + streamed_bytes>(to, from);
  }
#endif
  std::memcpy(to + Done, from + Done, Bytes - Done);
}

/// Orders what this thread has streamed before its later stores.
inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace embshard::detail::simd
