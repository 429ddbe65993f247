// 16-bit floats, as storage types: arithmetic happens in FP32.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "embshard/core/bits.hpp"

namespace embshard {
namespace detail {

/// `value / 2^shift`, ties to even.
EMBSHARD_HOST_DEVICE constexpr std::uint32_t shift_to_nearest(std::uint32_t value, std::uint32_t shift) {
  return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1U)) >> shift;
}

/// Exponent and mantissa of a narrow float with subnormals. Sign, infinity and NaN are the caller's.
/// No step depends on how the processor treats FP32 subnormals.
template <std::uint32_t MantissaBits, std::uint32_t Bias>
struct minifloat {
  static constexpr std::uint32_t dropped_bits = 23 - MantissaBits;
  static constexpr std::uint32_t rebias = 127 - Bias;

  /// Rounds the magnitude bits of a float to nearest even, with no upper limit on the exponent.
  EMBSHARD_HOST_DEVICE static constexpr std::uint32_t narrow(std::uint32_t magnitude) {
    const std::uint32_t exponent = magnitude >> 23;
    if (exponent > rebias) return shift_to_nearest(magnitude - (rebias << 23), dropped_bits);
    const std::uint32_t shift = dropped_bits + 1 + rebias - exponent;
    return shift > 24 ? 0 : shift_to_nearest((magnitude & 0x7fffffU) | 0x800000U, shift);
  }

  /// The magnitude bits of the float with the same value.
  EMBSHARD_HOST_DEVICE static std::uint32_t widen(std::uint32_t magnitude) {
    if (magnitude >> MantissaBits != 0) return (magnitude << dropped_bits) + (rebias << 23);
    const auto smallest = bit_cast<float>((rebias + 1 - MantissaBits) << 23);
    return bit_cast<std::uint32_t>(static_cast<float>(magnitude) * smallest);
  }
};

}  // namespace detail

/// IEEE binary16, laid out as CUDA's `__half`. Conversion from `float` rounds ties to even.
struct float16 {
  std::uint16_t bits;

  float16() = default;

  /// Converts a float, rounding to nearest with ties to even.
  EMBSHARD_HOST_DEVICE explicit float16(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    const std::uint32_t nearest = detail::minifloat<10, 15>::narrow(magnitude);
    const std::uint32_t narrow = magnitude > 0x7f800000U ? 0x7e00U : nearest < 0x7c00U ? nearest : 0x7c00U;
    bits = static_cast<std::uint16_t>((wide >> 16 & 0x8000U) | narrow);
#endif
  }

  EMBSHARD_HOST_DEVICE explicit operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t wide =
        magnitude >= 0x7c00U ? magnitude << 13 | 0x7f800000U : detail::minifloat<10, 15>::widen(magnitude);
    return detail::bit_cast<float>((bits & 0x8000U) << 16 | wide);
#endif
  }
};

/// The upper half of a `float`, laid out as CUDA's `__nv_bfloat16`. Conversion rounds ties to even.
struct bfloat16 {
  std::uint16_t bits;

  bfloat16() = default;

  /// Converts a float, rounding to nearest with ties to even.
  EMBSHARD_HOST_DEVICE explicit bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0U : detail::shift_to_nearest(wide, 16));
#endif
  }

  EMBSHARD_HOST_DEVICE explicit operator float() const {
    return detail::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
  }
};

/// A type that plain rows are read or written in.
template <class T>
concept element = std::same_as<T, float> || std::same_as<T, float16> || std::same_as<T, bfloat16>;

namespace detail {

/// The two 16-bit values of a word, the low one first.
template <class T>
EMBSHARD_HOST_DEVICE inline void widen_pair(std::uint32_t word, float* values) {
#ifdef __CUDA_ARCH__
  if constexpr (std::same_as<T, float16>) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(values[0]), "=f"(values[1])
        : "r"(word));
  } else {
    asm("shl.b32 %0, %2, 16; and.b32 %1, %2, 0xffff0000;" : "=f"(values[0]), "=f"(values[1]) : "r"(word));
  }
#else
  values[0] = static_cast<float>(bit_cast<T>(static_cast<std::uint16_t>(word)));
  values[1] = static_cast<float>(bit_cast<T>(static_cast<std::uint16_t>(word >> 16)));
#endif
}

enum class element_type : std::uint8_t { f32, f16, bf16 };

template <element T>
inline constexpr element_type element_type_of = std::same_as<T, float>     ? element_type::f32
                                                : std::same_as<T, float16> ? element_type::f16
                                                                           : element_type::bf16;

EMBSHARD_HOST_DEVICE constexpr std::size_t size_of(element_type type) { return type == element_type::f32 ? 4 : 2; }

}  // namespace detail
}  // namespace embshard
