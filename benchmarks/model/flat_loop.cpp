// Compiled with -march=native.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "model/flat_loop.hpp"

#ifdef __AVX2__
#include <immintrin.h>

// GCC 12 takes the deliberately undefined operands in its own intrinsics for mistakes.
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

namespace bench {
namespace {

constexpr std::size_t lookahead = 32;

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

/// Codes are masked where they lie in their word, and the powers of two are undone once for each bag.
struct lanes {
#ifdef __AVX512F__
  static constexpr std::size_t count = 16;
  __m512 sums = _mm512_setzero_ps();

  void add(__m128 scale, const std::byte* codes) {
    const __m512i masks = _mm512_sllv_epi32(
        _mm512_set1_epi32(15), _mm512_setr_epi32(0, 0, 4, 4, 8, 8, 12, 12, 16, 16, 20, 20, 24, 24, 28, 28));
    const __m512i masked = _mm512_and_epi64(_mm512_set1_epi64(load<long long>(codes)), masks);
    sums = _mm512_fmadd_ps(_mm512_broadcastss_ps(scale), _mm512_cvtepu32_ps(masked), sums);
  }

  void store(__m128 bias, float* out) const {
    const __m512i order = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    const __m512 undo = _mm512_setr_ps(1, 0x1p-4F, 0x1p-8F, 0x1p-12F, 0x1p-16F, 0x1p-20F, 0x1p-24F, 0x1p-28F, 1,
                                       0x1p-4F, 0x1p-8F, 0x1p-12F, 0x1p-16F, 0x1p-20F, 0x1p-24F, 0x1p-28F);
    _mm512_storeu_ps(out, _mm512_fmadd_ps(_mm512_permutexvar_ps(order, sums), undo, _mm512_broadcastss_ps(bias)));
  }
#else
  static constexpr std::size_t count = 8;
  __m256 sums = _mm256_setzero_ps();

  void add(__m128 scale, const std::byte* codes) {
    const __m256i masks = _mm256_setr_epi32(0xf, 0xf0, 0xf00, 0xf000, 0xf0000, 0xf00000, 0xf000000, 0xf000000);
    const __m256i word =
        _mm256_srlv_epi32(_mm256_set1_epi32(load<int>(codes)), _mm256_setr_epi32(0, 0, 0, 0, 0, 0, 0, 4));
    sums = _mm256_fmadd_ps(_mm256_broadcastss_ps(scale), _mm256_cvtepi32_ps(_mm256_and_si256(word, masks)), sums);
  }

  void store(__m128 bias, float* out) const {
    const __m256 undo = _mm256_setr_ps(1, 0x1p-4F, 0x1p-8F, 0x1p-12F, 0x1p-16F, 0x1p-20F, 0x1p-24F, 0x1p-24F);
    _mm256_storeu_ps(out, _mm256_fmadd_ps(sums, undo, _mm256_broadcastss_ps(bias)));
  }
#endif
};

template <std::size_t Dim>
void sum_bag(const std::byte* const* rows, std::size_t count, float* out) {
  lanes parts[Dim / lanes::count];
  __m128 factors = _mm_setzero_ps();
  for (std::size_t i = 0; i < count; ++i) {
    __builtin_prefetch(rows[i + lookahead]);
    __builtin_prefetch(rows[i + lookahead] + Dim / 2 + 3);
    const std::byte* row = rows[i];
    const __m128 scale_and_bias = _mm_cvtph_ps(_mm_cvtsi32_si128(load<int>(row + Dim / 2)));
    factors = _mm_add_ps(factors, scale_and_bias);
#pragma GCC unroll 16
    for (std::size_t v = 0; v < Dim / lanes::count; ++v) parts[v].add(scale_and_bias, row + v * lanes::count / 2);
  }
#pragma GCC unroll 16
  for (std::size_t v = 0; v < Dim / lanes::count; ++v) parts[v].store(_mm_movehdup_ps(factors), out + v * lanes::count);
}

}  // namespace

bool has_flat_loop() { return true; }

[[gnu::flatten]] void flat_loop(std::span<const flat_table> tables, const flat_batch& shared_batch, std::size_t first,
                                std::size_t end, std::size_t step, std::vector<const std::byte*>& list) {
  const flat_batch batch = shared_batch;
  const std::byte** const start = list.data();
  for (; first < end; first += step) {
    const std::size_t last = std::min(first + step, end);
    const std::byte** next = start;
    const std::int64_t* offsets = batch.offsets;
    for (const flat_table& table : tables) {
      for (std::int64_t position = offsets[first], stop = offsets[last]; position < stop; ++position, ++next) {
        const auto id = static_cast<std::size_t>(batch.ids[position]);
        if (id >= table.rows) std::abort();
        *next = table.bytes + id * table.row_bytes;
        if (next < start + lookahead) __builtin_prefetch(*next), __builtin_prefetch(*next + table.row_bytes - 1);
      }
      offsets += batch.samples;
    }
    std::fill_n(next, lookahead, tables[0].bytes);

    next = start, offsets = batch.offsets;
    for (const flat_table& table : tables) {
      for (std::size_t sample = first; sample < last; ++sample) {
        const auto count = static_cast<std::size_t>(offsets[sample + 1] - offsets[sample]);
        float* out = batch.out + sample * batch.width + table.column;
        switch (table.dim) {
          case 16: sum_bag<16>(next, count, out); break;
          case 32: sum_bag<32>(next, count, out); break;
          case 64: sum_bag<64>(next, count, out); break;
          default: sum_bag<128>(next, count, out);
        }
        next += count;
      }
      offsets += batch.samples;
    }
  }
}

}  // namespace bench
#else
bool bench::has_flat_loop() { return false; }

void bench::flat_loop(std::span<const flat_table> /*tables*/, const flat_batch& /*batch*/, std::size_t /*first*/,
                      std::size_t /*end*/, std::size_t /*step*/, std::vector<const std::byte*>& /*list*/) {
  std::abort();
}
#endif
