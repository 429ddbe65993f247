// FP32, FP16 and BF16 rows: plain values, with no scale.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "embshard/precision/precision.hpp"

namespace embshard {
namespace detail {

template <element T>
struct floating_rows {
  using builtin_rows = floating_rows;  ///< Lets the library see what a derived precision has replaced.
  using value_type = T;
  static constexpr unsigned bits = 8 * sizeof(T);

  static std::string name() { return std::same_as<T, float> ? "fp32" : std::same_as<T, float16> ? "fp16" : "bf16"; }
  static constexpr std::size_t param_bytes(std::size_t /*dim*/) { return 0; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* /*params*/) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const T value(row[column]);
      if (!is_finite(static_cast<float>(value))) {
        fail(errc::bad_value, "the value in column ", column, " overflows ", name());
      }
      store_unaligned(codes + column * sizeof(T), value);
    }
  }

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    return static_cast<float>(load_unaligned<T>(codes + column * sizeof(T)));
  }

  EMBSHARD_HOST_DEVICE static unscaled params(const std::byte* /*params*/, std::size_t /*column*/) { return {}; }

  EMBSHARD_HOST_DEVICE static void unpack_word(std::uint32_t word, float* codes) {
    if constexpr (std::same_as<T, float>) {
      codes[0] = bit_cast<float>(word);
    } else {
      widen_pair<T>(word, codes);
    }
  }

  template <class V>
  struct widening_decoder {
    static constexpr std::size_t vectors = 1;

    EMBSHARD_ALWAYS_INLINE static void load(const std::byte* codes, typename V::floats* out) {
      out[0] = V::template load<T>(codes);
    }
  };

  template <class V>
  using vector_decoder = std::conditional_t<std::same_as<T, bfloat16>, typename V::bfloat_codes, widening_decoder<V>>;

  template <class V>
  EMBSHARD_ALWAYS_INLINE static bool try_encode(const plain_block& rows, const row_slots& out) {
    if (rows.dim < V::lanes) return false;
    const auto zero = V::splat(0);
    auto poison = zero;  // Turns NaN in a lane that ever holds a NaN or an infinity.
    for (std::size_t row = 0; row < rows.rows; ++row) {
      for (std::size_t next = 0; next < rows.dim; next += V::lanes) {
        const std::size_t column = std::min(next, rows.dim - V::lanes);
        std::byte* codes = out.codes_of(row) + column * sizeof(T);
        V::template store<T>(codes, V::template load<float>(&rows[row][column]));
        poison = V::fma(V::template load<T>(codes), zero, poison);
      }
    }
    return !V::any_nan(poison);
  }
};

}  // namespace detail

/// Rows of 32-bit floats.
struct fp32 : detail::floating_rows<float> {};
/// IEEE half floats. Encoding rounds ties to even, and refuses magnitudes from 65520.
struct fp16 : detail::floating_rows<float16> {};
/// Rows of bfloat16 values. Encoding rounds ties to even.
struct bf16 : detail::floating_rows<bfloat16> {};

/// A precision with no scale: `fp32`, `fp16` or `bf16`.
template <class P>
concept plain_precision = std::same_as<P, fp32> || std::same_as<P, fp16> || std::same_as<P, bf16>;

namespace detail {

template <element T>
using plain_precision_of =
    std::conditional_t<std::same_as<T, float>, fp32, std::conditional_t<std::same_as<T, float16>, fp16, bf16>>;

}  // namespace detail

}  // namespace embshard
