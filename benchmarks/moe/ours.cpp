// What race.py calls through ctypes: combine, and loops that only move its bytes.
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "embshard/embshard.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

namespace es = embshard;

namespace {

struct shape {
  const void* experts;
  const std::int64_t* indices;
  const void* weights;
  std::size_t tokens, top_k, hidden, value_bytes;
};

template <class T>
void combine_as(const shape& given, void* out) {
  const std::size_t slots = given.tokens * given.top_k;
  es::combine(es::rows_of(std::span(static_cast<const T*>(given.experts), slots * given.hidden), given.hidden),
              {std::span(given.indices, slots), given.top_k}, std::span(static_cast<const T*>(given.weights), slots),
              std::span(static_cast<T*>(out), given.tokens * given.hidden));
}

using cache_line [[gnu::vector_size(64)]] = long long;

}  // namespace

extern "C" void combine(const shape* given, void* out) {
  given->value_bytes == 4 ? combine_as<float>(*given, out) : combine_as<es::bfloat16>(*given, out);
}

/// Reads the experts' output in order, as `top_k` long streams, and writes the output. Both start on cache lines.
extern "C" WIDEST_VECTORS void stream(const shape* given, void* out, std::size_t lines_ahead, bool bypasses_cache) {
  const std::size_t lines = given->tokens * given->hidden * given->value_bytes / sizeof(cache_line),
                    streams = given->top_k;
  const auto* from = static_cast<const cache_line*>(given->experts);
  auto* to = static_cast<cache_line*>(out);
  for (std::size_t line = 0; line < lines; ++line) {
    cache_line mixed = {};
    for (std::size_t i = 0; i < streams; ++i) {
      if (lines_ahead != 0)
        es::detail::prefetch_line(es::detail::address_of(from + i * lines + line) + 64 * lines_ahead);
      mixed ^= from[i * lines + line];
    }
#ifdef __x86_64__
    if (bypasses_cache) {
      EMBSHARD_UNROLL
      for (int i = 0; i < 4; ++i)
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + line) + i, __m128i{mixed[2 * i], mixed[2 * i + 1]});
      continue;
    }
#endif
    to[line] = mixed;
  }
}
