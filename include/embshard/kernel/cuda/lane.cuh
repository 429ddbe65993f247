// What one GPU thread does with one row: load its share of the columns, decode them in registers, pool them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>

#include "embshard/core/output.hpp"
#include "embshard/kernel/cuda/arithmetic.cuh"
#include "embshard/precision/precision.hpp"

namespace embshard::detail {

/// One vector load a row. Needs codes that start on 16 bytes and parameters that start on 4.
template <class P>
struct word_decoder {
  static constexpr unsigned word_columns = 32 / P::bits;
  /// 16 bytes, unless that would take more than 32 accumulators or reach into a second scale block.
  static constexpr unsigned columns =
      std::gcd(std::size_t{4 * word_columns < 32 ? 4 * word_columns : 32}, scale_block_of<P>);
  static constexpr unsigned words = columns / word_columns;

  __device__ static void load(const std::byte* codes, unsigned first, unsigned /*count*/, float (&values)[columns]) {
    const std::byte* from = codes + first / word_columns * 4;
    std::uint32_t loaded[words];
    if constexpr (words == 4) {
      store_unaligned(loaded, __ldg(reinterpret_cast<const uint4*>(from)));
    } else if constexpr (words == 2) {
      store_unaligned(loaded, __ldg(reinterpret_cast<const uint2*>(from)));
    } else {
      loaded[0] = __ldg(reinterpret_cast<const std::uint32_t*>(from));
    }
#pragma unroll
    for (unsigned word = 0; word < words; ++word) P::unpack_word(loaded[word], values + word * word_columns);
  }

  __device__ static auto params(const std::byte* bytes, unsigned column) {
    constexpr std::size_t alignment = sizeof(params_of<P>) % 4 == 0 ? 4 : 1;
    return P::params(static_cast<const std::byte*>(__builtin_assume_aligned(bytes, alignment)), column);
  }
};

template <class P>
concept unpacks_words = requires(float* values) { P::unpack_word(0U, values); } && 32 % P::bits == 0 &&
                        scale_block_of<P> % (32 / P::bits) == 0;

/// Decodes by `P::code`: for any precision, at any alignment.
template <class P>
struct column_decoder {
  static constexpr unsigned columns = std::gcd(std::size_t{4}, scale_block_of<P>);

  __device__ static void load(const std::byte* codes, unsigned first, unsigned count, float (&values)[columns]) {
#pragma unroll
    for (unsigned i = 0; i < columns; ++i) values[i] = i < count ? P::code(codes, first + i) : 0;
  }

  __device__ static auto params(const std::byte* bytes, unsigned column) { return P::params(bytes, column); }
};

/// The columns that one thread looks after.
template <class P, class Decoder>
struct lane {
  static constexpr unsigned columns = Decoder::columns;
  static constexpr bool is_biased = has_bias<params_of<P>>;
  using values = float[columns];

  unsigned first;         ///< Within the band.
  unsigned count;         ///< Fewer than `columns` at the end of a row.
  unsigned table_column;  ///< `first`, counted from the start of the table.

  __device__ void add_row(row_ref row, float weight, values& sums, float& bias) const {
    values codes;
    Decoder::load(row.codes, first, count, codes);
    [[maybe_unused]] const auto params = Decoder::params(row.params, table_column);
    float scale = weight;
    if constexpr (has_scale<params_of<P>>) scale = exact::mul(weight, static_cast<float>(params.scale));
    if constexpr (has_bias<params_of<P>>) bias = exact::fma(weight, static_cast<float>(params.bias), bias);
#pragma unroll
    for (unsigned i = 0; i < columns; ++i) sums[i] = exact::fma(scale, codes[i], sums[i]);
  }

  __device__ void decode_row(row_ref row, values& decoded) const {
    Decoder::load(row.codes, first, count, decoded);
    [[maybe_unused]] const auto params = Decoder::params(row.params, table_column);
#pragma unroll
    for (unsigned i = 0; i < columns; ++i) {
      if constexpr (has_bias<params_of<P>>) {
        decoded[i] = exact::fma(static_cast<float>(params.scale), decoded[i], static_cast<float>(params.bias));
      } else if constexpr (has_scale<params_of<P>>) {
        decoded[i] = exact::mul(static_cast<float>(params.scale), decoded[i]);
      }
    }
  }

  __device__ void store(const output_matrix& out, std::size_t bag, const values& results) const {
    std::byte* to = out.at(bag, table_column);
    if (out.type == element_type::f32) return store_as(reinterpret_cast<float*>(to), results);
    if (out.type == element_type::f16) return store_as(reinterpret_cast<float16*>(to), results);
    store_as(reinterpret_cast<bfloat16*>(to), results);
  }

 private:
  template <class T>
  __device__ void store_as(T* to, const values& results) const {
    constexpr unsigned per_store = sizeof(uint4) / sizeof(T);
    if constexpr (columns % per_store == 0) {
      if (count == columns && reinterpret_cast<std::uintptr_t>(to) % sizeof(uint4) == 0) {
#pragma unroll
        for (unsigned start = 0; start < columns; start += per_store) {
          T narrowed[per_store];
#pragma unroll
          for (unsigned i = 0; i < per_store; ++i) narrowed[i] = T(results[start + i]);
          *reinterpret_cast<uint4*>(to + start) = bit_cast<uint4>(narrowed);
        }
        return;
      }
    }
#pragma unroll
    for (unsigned i = 0; i < columns; ++i) {
      if (i < count) to[i] = T(results[i]);
    }
  }
};

}  // namespace embshard::detail
