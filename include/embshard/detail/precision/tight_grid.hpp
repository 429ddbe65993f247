// The scale and zero point of a block of a tight row, and how they are read from its codes' parities.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "embshard/precision/precision.hpp"

namespace embshard::detail {

template <unsigned Bits>
struct tight_grid {
  static constexpr std::size_t block_columns = 128, groups = 16;
  static constexpr std::uint32_t least_scale = 80 << 4;  ///< The upper 13 bits of 2^-47.
  static constexpr float zero_step = (1U << Bits) / 64.0F;
  /// So many of the last zero points are below 0, which suits rows of positive values.
  static constexpr int negative_zeros = Bits == 4 ? 2 : 0;

  /// Bit `g` is the parity of the codes in the columns `c` with `c % 16 == g`. From the top, they are 6 bits of a
  /// scale's exponent, 4 of its mantissa, and 6 of a zero point.
  std::uint32_t word;

  /// What word number `index` of a row's codes adds to its block's `word`, by exclusive or.
  EMBSHARD_HOST_DEVICE static std::uint32_t parities_of_word(std::uint32_t codes, unsigned index) {
    // Each product moves the wanted bits side by side, into the top byte.
    if constexpr (Bits == 8) return (codes & 0x01010101U) * 0x01020408U >> 24 << index % 4 * 4;
    codes &= 0x11111111U;
    return ((codes | codes >> 3) & 0x03030303U) * 0x01041040U >> 24 << index % 2 * 8;
  }

  template <std::size_t Columns>
  EMBSHARD_HOST_DEVICE static tight_grid of_block(const std::byte* codes) {
    constexpr std::size_t bytes = Columns * Bits / 8;
    if constexpr (Bits == 8) {
      constexpr std::uint64_t lowest = 0x0101010101010101, mover = 0x0102040810204080;
      return {static_cast<std::uint32_t>((folded<bytes / 16, 16>(codes) & lowest) * mover >> 56 |
                                         (folded<bytes / 16, 16>(codes + 8) & lowest) * mover >> 56 << 8)};
    } else {
      // Each product has a copy of every bit a few places on, and the mask keeps those that are side by side.
      const std::uint64_t fours = (folded<bytes / 8, 8>(codes) & 0x1111111111111111) * 0x249 & 0x1e001e001e001e00;
      return {static_cast<std::uint32_t>(fours * 0x8008008008 >> 48)};
    }
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE constexpr std::uint32_t scale_bits() const {
    return (word / 64 + least_scale) << 19;
  }
  [[nodiscard]] EMBSHARD_HOST_DEVICE float scale() const { return bit_cast<float>(scale_bits()); }

  /// The code that stands for 0.
  [[nodiscard]] EMBSHARD_HOST_DEVICE constexpr float zero() const {
    return static_cast<float>(static_cast<int>((word + negative_zeros) % 64) - negative_zeros) * zero_step;
  }

  /// The product is exact.
  [[nodiscard]] EMBSHARD_HOST_DEVICE affine<float> params() const;

 private:
  template <std::size_t Count, std::size_t Step>
  EMBSHARD_HOST_DEVICE static std::uint64_t folded(const std::byte* codes) {
    if constexpr (Count == 0) {
      return 0;
    } else {
      return load_unaligned<std::uint64_t>(codes) ^ folded<Count - 1, Step>(codes + Step);
    }
  }
};

/// A CPU looks both factors up, which leaves its vector units to the codes.
template <unsigned Bits>
inline constexpr auto tight_factors = [] {
  struct {
    std::array<float, 1024> scales;
    std::array<float, 64> negated_zeros;
  } made{};
  for (std::uint32_t i = 0; i < 1024; ++i) made.scales[i] = std::bit_cast<float>(tight_grid<Bits>{i * 64}.scale_bits());
  for (std::uint32_t i = 0; i < 64; ++i) made.negated_zeros[i] = -tight_grid<Bits>{i}.zero();
  return made;
}();

template <unsigned Bits>
EMBSHARD_HOST_DEVICE inline affine<float> tight_grid<Bits>::params() const {
#ifdef __CUDA_ARCH__
  return {scale(), -zero() * scale()};
#else
  const float found = tight_factors<Bits>.scales[word / 64];
  return {found, tight_factors<Bits>.negated_zeros[word % 64] * found};
#endif
}

}  // namespace embshard::detail
