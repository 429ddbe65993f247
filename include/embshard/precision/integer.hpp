// INT8, INT4 and INT2 rows, byte for byte as PyTorch's embedding_bag_*_prepack makes them.
//
// Codes are unsigned, and column 0 is in the lowest bits of byte 0. A value is scale * code + bias.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "embshard/detail/simd/portable.hpp"
#include "embshard/precision/precision.hpp"

namespace embshard {
namespace detail {

struct value_range {
  float low, high;
};

/// The least and greatest value. Where +0 and -0 tie, the order of comparisons decides the sign that is
/// stored, so this is PyTorch's order on x86: eight running lanes, then the lanes, then the last columns.
inline value_range range_of(std::span<const float> row) {
  constexpr std::size_t lanes = 8;
  const std::size_t whole = row.size() / lanes * lanes;
  value_range range{INFINITY, -INFINITY};
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    value_range own{INFINITY, -INFINITY};
    for (std::size_t i = lane; i < whole; i += lanes) own = {std::min(row[i], own.low), std::max(row[i], own.high)};
    range = {std::min(range.low, own.low), std::max(range.high, own.high)};
  }
  for (const float value : row.subspan(whole)) range = {std::min(range.low, value), std::max(range.high, value)};
  return range;
}

/// Returns whether every value is finite.
template <class V>
EMBSHARD_ALWAYS_INLINE bool find_ranges(const plain_block& rows, value_range* ranges) {
  const auto zero = V::splat(0);
  auto poison = zero;  // Turns NaN in a lane that ever holds a NaN or an infinity.
  for (std::size_t row = 0; row < rows.rows; ++row) {
    auto low = V::template load<float>(&rows[row][rows.dim - V::lanes]);
    auto high = low;
    auto own_poison = V::mul(low, zero);
    for (std::size_t column = 0; column + V::lanes < rows.dim; column += V::lanes) {
      const auto values = V::template load<float>(&rows[row][column]);
      low = V::min(values, low);
      high = V::max(values, high);
      own_poison = V::fma(values, zero, own_poison);
    }
    poison = V::add(poison, own_poison);
    ranges[row] = {V::lowest(low), V::highest(high)};
  }
  return !V::any_nan(poison);
}

/// Unsigned codes, from the lowest bits of a byte.
template <unsigned Bits>
struct unsigned_rows {
  static constexpr unsigned bits = Bits;
  static constexpr std::uint32_t top_code = (1U << Bits) - 1;

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    const auto byte = static_cast<std::uint32_t>(codes[column * Bits / 8]);
    return static_cast<float>(byte >> column * Bits % 8 & top_code);
  }

  template <unsigned Bit = 0>
  EMBSHARD_HOST_DEVICE static void unpack_word(std::uint32_t word, float* codes) {
    *codes = masked_code<Bits, Bit % 16>(Bit < 16 ? word : word >> 16);
    if constexpr (Bit + Bits < 32) unpack_word<Bit + Bits>(word, codes + 1);
  }

  template <class V>
  using vector_decoder = typename V::template unsigned_codes<Bits>;
};

/// With `RoundsFirst`, the codes are chosen for the scale and bias as they are stored. Otherwise for the exact ones.
template <unsigned Bits, class Param, bool RoundsFirst = Bits != 8>
struct integer_rows : unsigned_rows<Bits> {
  static constexpr bool rounds_first = RoundsFirst;
  using unsigned_rows<Bits>::top_code;

  static constexpr std::size_t param_bytes(std::size_t /*dim*/) { return sizeof(affine<Param>); }

  /// A value's code is `(value - origin) * inverse_scale`, rounded. Dividing would give other codes.
  struct grid {
    affine<Param> stored;
    float origin, inverse_scale;

    [[nodiscard]] float code_of(float value) const {
      return std::clamp(std::rint((value - origin) * inverse_scale), 0.0F, float{top_code});
    }
  };

  /// `V` only lends its conversions to FP16 and back.
  template <class V = simd::portable>
  EMBSHARD_ALWAYS_INLINE static grid grid_over(value_range range) {
    if constexpr (!RoundsFirst) {
      const float width = range.high - range.low;
      return {{Param(width / top_code), Param(range.low)}, range.low, top_code / (width + 1e-8F)};
    } else {
      const float16 bias = V::to_half(range.low);
      float16 scale = V::to_half((range.high - V::to_float(bias)) / top_code);
      if ((scale.bits & 0x7fff) == 0) scale = V::to_half(1);
      return {{scale, bias}, V::to_float(bias), 1 / V::to_float(scale)};
    }
  }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    encode_over(range_of(row), row, codes, params);
  }

  static void encode_over(value_range range, std::span<const float> row, std::byte* codes, std::byte* params) {
    const grid steps = grid_over(range);
    const char* type = sizeof(Param) == 2 ? "FP16" : "FP32";
    if (!fits(steps.stored.bias)) fail(errc::bad_value, "its least value, the bias, overflows ", type);
    if (!fits(steps.stored.scale)) fail(errc::bad_value, "its range is so wide that the scale overflows ", type);
    store_unaligned(params, steps.stored);
    encode_columns(steps, row, 0, codes);
  }

  EMBSHARD_HOST_DEVICE static affine<Param> params(const std::byte* params, std::size_t /*column*/) {
    // Two floats are read one by one, so that each goes straight into a vector register.
    if constexpr (std::same_as<Param, float>) return {load_unaligned<float>(params), load_unaligned<float>(params + 4)};
    return load_unaligned<affine<Param>>(params);
  }

  /// Finding a row's grid is a long chain of dependent steps, so each step is taken for all the rows in turn.
  template <class V>
  EMBSHARD_ALWAYS_INLINE static bool try_encode(const plain_block& block, const row_slots& slots) {
    const plain_block rows = block;  // Copies that stores of bytes cannot alias.
    const row_slots out = slots;
    value_range ranges[plain_block::max_rows];
    if (rows.dim < V::lanes || !find_ranges<V>(rows, ranges)) return false;
    grid grids[plain_block::max_rows];
    for (std::size_t row = 0; row < rows.rows; ++row) {
      grids[row] = grid_over<V>(ranges[row].low == 0 ? range_of(rows[row]) : ranges[row]);
      if (!fits(grids[row].stored.bias) || !fits(grids[row].stored.scale)) return false;
      store_unaligned(out.params_of(row), grids[row].stored);
    }
    for (std::size_t row = 0; row < rows.rows; ++row) encode_vectors<V>(grids[row], rows[row], out.codes_of(row));
    return true;
  }

 private:
  static bool fits(float value) { return is_finite(value); }
  static bool fits(float16 value) { return (value.bits & 0x7c00) != 0x7c00; }

  template <class V>
  EMBSHARD_ALWAYS_INLINE static void encode_vectors(const grid& steps, std::span<const float> row, std::byte* codes) {
    const auto origin = V::splat(steps.origin);
    const auto inverse_scale = V::splat(steps.inverse_scale);
    std::size_t column = 0;
    for (; column + V::lanes <= row.size(); column += V::lanes) {
      const auto exact = V::mul(V::sub(V::template load<float>(&row[column]), origin), inverse_scale);
      V::template store_codes<Bits>(codes + column * Bits / 8, V::min(V::max(exact, V::splat(0)), V::splat(top_code)));
    }
    encode_columns(steps, row, column, codes);
  }

  /// Encodes from `first`, which starts a byte, to the end.
  static void encode_columns(const grid& steps, std::span<const float> row, std::size_t first, std::byte* codes) {
    std::uint32_t byte = 0;
    for (std::size_t column = first; column < row.size(); ++column) {
      const std::size_t bit = column * Bits % 8;
      byte = (bit == 0 ? 0 : byte) | static_cast<std::uint32_t>(steps.code_of(row[column])) << bit;
      codes[column * Bits / 8] = static_cast<std::byte>(byte);
    }
  }
};

}  // namespace detail

/// 8-bit codes with an FP32 scale and bias, as PyTorch's `embedding_bag_byte_prepack`.
struct int8 : detail::integer_rows<8, float> {
  using builtin_rows = int8;  ///< Lets the library see what a derived precision has replaced.
  static std::string name() { return "int8"; }
};

/// The codes of `int8` with its scale and bias rounded to FP16, as in FBGEMM's table-batched embeddings.
struct int8_half : detail::integer_rows<8, float16> {
  using builtin_rows = int8_half;  ///< Lets the library see what a derived precision has replaced.
  static std::string name() { return "int8_half"; }
};

/// Writes `int8_half` rows with the bytes of TorchRec's INT8 quantizer. That rounds the scale and bias to FP16 before
/// it chooses the codes, which loses less where a row's range is below about 0.01. Files name these rows `int8_half`.
struct int8_torchrec : detail::integer_rows<8, float16, true> {
  using builtin_rows = int8_torchrec;  ///< Lets the library see what a derived precision has replaced.
  static std::string name() { return int8_half::name(); }
};

template <>
struct detail::read_as<int8_torchrec> {
  using type = int8_half;
};

/// 4-bit codes with an FP16 scale and bias, as PyTorch's `embedding_bag_4bit_prepack`.
struct int4 : detail::integer_rows<4, float16> {
  using builtin_rows = int4;  ///< Lets the library see what a derived precision has replaced.
  static std::string name() { return "int4"; }
};

/// 2-bit codes with an FP16 scale and bias, as PyTorch's `embedding_bag_2bit_prepack`.
struct int2 : detail::integer_rows<2, float16> {
  using builtin_rows = int2;  ///< Lets the library see what a derived precision has replaced.
  static std::string name() { return "int2"; }
};

}  // namespace embshard
