// Small integer and byte helpers that work on the host and on the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "embshard/core/config.hpp"

namespace embshard {

/// Reads a `T` at any alignment.
template <class T>
EMBSHARD_HOST_DEVICE inline T load_unaligned(const void* from) {
  T value;
  memcpy(static_cast<void*>(&value), from, sizeof(T));
  return value;
}

/// Writes a `T` at any alignment.
template <class T>
EMBSHARD_HOST_DEVICE inline void store_unaligned(void* to, const T& value) {
  memcpy(to, &value, sizeof(T));
}

namespace detail {

/// `std::bit_cast`, which device code may not call.
template <class To, class From>
EMBSHARD_HOST_DEVICE inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return load_unaligned<To>(&from);
}

EMBSHARD_HOST_DEVICE constexpr std::size_t ceil_div(std::size_t value, std::size_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

EMBSHARD_HOST_DEVICE constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return ceil_div(value, step) * step;
}

EMBSHARD_HOST_DEVICE inline std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

/// The `Bits` bits of `word` from bit `Shift`, which is below 16. A GPU converts integers slowly. But under the right
/// exponent, bits that are masked where they lie read as a power of two plus their value, which takes one logic
/// operation and one exact subtraction.
template <unsigned Bits, unsigned Shift>
EMBSHARD_HOST_DEVICE inline float masked_code(std::uint32_t word) {
  constexpr std::uint32_t mask = ((1U << Bits) - 1) << Shift;
  constexpr std::uint32_t power = (150 - Shift) << 23;
#ifdef __CUDA_ARCH__
  float code;
  asm("{ .reg .b32 sum; lop3.b32 sum, %1, %2, %3, 0xea; sub.rn.f32 %0, sum, %4.0; }"
      : "=f"(code)
      : "r"(word), "n"(mask), "n"(power), "n"(1U << (23 - Shift)));
  return code;
#else
  return bit_cast<float>((word & mask) | power) - bit_cast<float>(power);
#endif
}

/// `std::lcm`, which nvcc cannot evaluate at compile time.
constexpr std::size_t lcm(std::size_t a, std::size_t b) { return a / std::gcd(a, b) * b; }

/// Tests bits, because `-ffast-math` folds `std::isfinite` to true.
EMBSHARD_HOST_DEVICE inline bool is_finite(float value) {
  return (bit_cast<std::uint32_t>(value) & 0x7f800000U) != 0x7f800000U;
}

/// Keeps the compiler from fusing the product that made `value` into a later addition.
inline float rounded(float value) {
#if defined(__x86_64__)
  asm("" : "+x"(value));
#elif defined(__aarch64__)
  asm("" : "+w"(value));
#else
  asm("" : "+m"(value));
#endif
  return value;
}

}  // namespace detail
}  // namespace embshard
