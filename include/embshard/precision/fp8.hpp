// Rows of 8-bit floats: OCP's E4M3 with scales, as language models ship it, and FBGEMM's format without.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "embshard/precision/precision.hpp"

namespace embshard {

/// A scale that is only an exponent, `2^(bits - 127)`, as in the MX formats. 255 is NaN.
struct ue8m0 {
  std::uint8_t bits;

  ue8m0() = default;
  /// Converts a float, rounding its magnitude down to a power of two.
  explicit ue8m0(float value) : bits(static_cast<std::uint8_t>(detail::bit_cast<std::uint32_t>(value) >> 23)) {}

  EMBSHARD_HOST_DEVICE explicit operator float() const {
    const std::uint32_t top_of_mantissa = bits == 0 || bits == 255 ? 0x400000U : 0;
    return detail::bit_cast<float>(std::uint32_t{bits} << 23 | top_of_mantissa);
  }
};

namespace detail {

/// A sign, `ExponentBits` of exponent with subnormals, and the rest mantissa. With `HasNan`, the code of all
/// ones is NaN. There is no infinity.
template <std::uint32_t ExponentBits, std::uint32_t Bias, bool HasNan>
struct byte_floats {
  static_assert(ExponentBits >= 1 && ExponentBits <= 7 && Bias <= 100,
                "FP8 has 1 to 7 exponent bits and a bias up to 100");
  static constexpr unsigned bits = 8;

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    return value_of(static_cast<std::uint32_t>(codes[column]));
  }

  EMBSHARD_HOST_DEVICE static void unpack_word(std::uint32_t word, float* codes) {
    for (unsigned i = 0; i < 4; ++i) codes[i] = value_of(word >> 8 * i & 0xffU);
  }

  template <class V>
    requires(ExponentBits <= 4)
  struct vector_decoder {
    static constexpr std::size_t vectors = 1;

    EMBSHARD_ALWAYS_INLINE static void load(const std::byte* codes, typename V::floats* out) {
      auto halves =
          V::bit_and(V::template shift_left<half_shift>(V::load_signed_bytes(codes)), V::splat_short(half_mask));
      if constexpr (HasNan) {
        halves =
            V::bit_or(halves, V::bit_and(V::add(halves, V::splat_short(1U << half_shift)), V::splat_short(0x4000)));
      }
      out[0] = V::mul(V::from_halves(halves), V::splat(half_unit()));
    }
  };

 protected:
  /// Rounds ties to even, and saturates at the magnitude `top`.
  static std::byte nearest_code(float value, std::uint32_t top) {
    const auto wide = bit_cast<std::uint32_t>(value);
    return static_cast<std::byte>((wide >> 24 & 0x80U) | std::min(format::narrow(wide & 0x7fffffffU), top));
  }

 private:
  using format = minifloat<7 - ExponentBits, Bias>;

  // With up to 4 exponent bits, a code that is moved under the sign of an FP16 number reads as its value over
  // `half_unit`. Adding one to a NaN's code carries into the bit that makes the FP16 number NaN.
  static constexpr int half_shift = 3 + ExponentBits;
  static constexpr auto half_mask = static_cast<std::uint16_t>(0x8000U | 0x7fU << half_shift);
  EMBSHARD_HOST_DEVICE static float half_unit() { return bit_cast<float>((127 + 15 - Bias) << 23); }

  EMBSHARD_HOST_DEVICE static float value_of(std::uint32_t byte) {
    if constexpr (ExponentBits <= 4) {
      std::uint32_t half = (byte & 0x80U) << 8 | (byte & 0x7fU) << half_shift;
      if constexpr (HasNan) half |= (half + (1U << half_shift)) & 0x4000U;
      return static_cast<float>(bit_cast<float16>(static_cast<std::uint16_t>(half))) * half_unit();
    } else {
      return bit_cast<float>((byte & 0x80U) << 24 | format::widen(byte & 0x7fU));
    }
  }
};

}  // namespace detail

/// OCP FP8 E4M3 (PyTorch's `float8_e4m3fn`) with one `Scale` for each `Block` columns, or for the row if `Block`
/// is 0. `Scale` is `float`, `bfloat16`, `float16` or `ue8m0`. A last block may be short. For one scale over a
/// whole table, give `table_view` a single entry of parameters.
///
/// Encoding takes the least scale at which a block's largest magnitude is at most 448.
template <class Scale = float, std::size_t Block = 0>
struct fp8_e4m3 : detail::byte_floats<4, 7, true> {
  static_assert(element<Scale> || std::same_as<Scale, ue8m0>, "an FP8 scale is float, bfloat16, float16 or ue8m0");
  using builtin_rows = fp8_e4m3;  ///< Lets the library see what a derived precision has replaced.
  static constexpr std::size_t scale_block = Block;

  static std::string name() {
    return detail::concat("fp8_e4m3_", scale_name, Block == 0 ? "" : detail::concat("_", Block));
  }

  static constexpr std::size_t param_bytes(std::size_t dim) { return detail::ceil_div(dim, width) * sizeof(Scale); }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    for (std::size_t first = 0; first < row.size(); first += width) {
      const std::span<const float> block = row.subspan(first, std::min(width, row.size() - first));
      const Scale scale = scale_for(block);
      store_unaligned(params + first / width * sizeof(Scale), scale);
      for (const float value : block) *codes++ = nearest_code(value / static_cast<float>(scale), 0x7e);
    }
  }

  EMBSHARD_HOST_DEVICE static scaled<Scale> params(const std::byte* params, std::size_t column) {
    return {load_unaligned<Scale>(params + (Block == 0 ? 0 : column / width) * sizeof(Scale))};
  }

 private:
  static constexpr std::size_t width = Block == 0 ? max_dim : Block;
  static constexpr const char* scale_name = std::same_as<Scale, float>      ? "fp32"
                                            : std::same_as<Scale, bfloat16> ? "bf16"
                                            : std::same_as<Scale, float16>  ? "fp16"
                                                                            : "ue8m0";

  static Scale scale_for(std::span<const float> block) {
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    const float wanted = largest == 0 ? 1 : std::max(largest / 448, 0x1p-126F);
    Scale scale(wanted);
    if constexpr (!std::same_as<Scale, float>) {
      if (static_cast<float>(scale) < wanted) ++scale.bits;
    }
    if (!detail::is_finite(static_cast<float>(scale)))
      detail::fail(errc::bad_value, "its scale overflows ", scale_name);
    const std::byte top = nearest_code(largest / static_cast<float>(scale), 0x7e);
    if (!detail::is_finite(static_cast<float>(scale) * code(&top, 0)))
      detail::fail(errc::bad_value, "its largest value rounds to infinity");
    return scale;
  }
};

/// FBGEMM's FP8 rows, which have no scale, NaN or infinity. As there, encoding saturates: by default at 240.
template <std::uint32_t ExponentBits = 4, std::uint32_t Bias = 7>
struct fp8_fbgemm : detail::byte_floats<ExponentBits, Bias, false> {
  using builtin_rows = fp8_fbgemm;  ///< Lets the library see what a derived precision has replaced.

  static std::string name() { return detail::concat("fp8_fbgemm_", ExponentBits, "_", Bias); }
  static constexpr std::size_t param_bytes(std::size_t /*dim*/) { return 0; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* /*params*/) {
    constexpr std::uint32_t below_top_exponent = 0x7fU - (0x80U >> ExponentBits);
    for (const float value : row) *codes++ = fp8_fbgemm::nearest_code(value, below_top_exponent);
  }

  EMBSHARD_HOST_DEVICE static unscaled params(const std::byte* /*params*/, std::size_t /*column*/) { return {}; }
};

}  // namespace embshard
