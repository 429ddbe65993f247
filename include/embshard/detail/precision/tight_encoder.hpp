// Chooses the grid and the codes of one block of a tight row.
//
// Where a group's parity is not the bit that the grid needs, the code nearest to a tie is rounded the other way. Trying
// a few grids wins back what that costs. Each group has a lane of its own, so every instruction set finds the same
// bytes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "embshard/detail/precision/tight_grid.hpp"
#include "embshard/precision/integer.hpp"

namespace embshard::detail {

template <unsigned Bits, class V>
class tight_encoder {
  using grid = tight_grid<Bits>;
  using floats = typename V::floats;
  static constexpr std::size_t groups = grid::groups;
  static constexpr float top = (1U << Bits) - 1;

 public:
  static constexpr std::uint32_t widest_span = ((1U << Bits) - 1) << 16;

  /// Returns false if a value is not finite, or if they span too much.
  EMBSHARD_ALWAYS_INLINE static bool encode(std::span<const float> block, std::byte* codes) {
    value_range range{};
    if (!find_ranges<V>({block.data(), 1, block.size()}, &range)) return false;
    const float low = std::min(range.low, 0.0F), high = std::max(range.high, 0.0F);
    if (high - low > widest_span) return false;
    // INT4 gains from clipping its outliers, and INT8 needs room for its coarser zero point.
    const std::uint32_t first_scale = (bit_cast<std::uint32_t>((high - low) / top) >> 19) + (Bits == 4 ? 0 : 2);
    if (first_scale < grid::least_scale + 2) {
      std::memset(codes, 0, block.size() * Bits / 8);
      return true;
    }

    std::uint64_t best = ~std::uint64_t{0};  // An error's bits above its grid's, so that choosing takes no branch.
    for (std::uint32_t step = 0; step < 3; ++step) {
      const grid scaled{(first_scale - step - grid::least_scale) << 6};
      const float centre = (top - (low + high) / scaled.scale()) / (2 * grid::zero_step);
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is positive, and either neighbour of a tie will do.
      const int middle = static_cast<int>(std::clamp(centre + grid::negative_zeros, 1.0F, 62.0F) + 0.5F);
      // Luck with the parities matters less in a whole block.
      const int reach = step == 2 && block.size() == grid::block_columns ? 0 : 1;
      for (int zero = middle - reach; zero <= middle + reach; ++zero) {
        const grid tried{scaled.word | static_cast<std::uint32_t>(zero - grid::negative_zeros) % 64};
        best = std::min(best, std::uint64_t{bit_cast<std::uint32_t>(error_on(tried, block))} << 32 | tried.word);
      }
    }
    write({static_cast<std::uint32_t>(best)}, block, codes);
    return true;
  }

 private:
  /// The squared error, with the cost of setting the parities.
  EMBSHARD_ALWAYS_INLINE static float error_on(grid tried, std::span<const float> block) {
    static constexpr float places[groups] = {0x1p0F,   0x1p-1F,  0x1p-2F,  0x1p-3F, 0x1p-4F,  0x1p-5F,
                                             0x1p-6F,  0x1p-7F,  0x1p-8F,  0x1p-9F, 0x1p-10F, 0x1p-11F,
                                             0x1p-12F, 0x1p-13F, 0x1p-14F, 0x1p-15F};
    const floats inverse = V::splat(1 / tried.scale()), zero = V::splat(tried.zero());
    const floats none = V::splat(0), word = V::splat(static_cast<float>(tried.word) + 0.5F);
    float errors[groups];
    for (std::size_t group = 0; group < groups; group += V::lanes) {
      // The word is shifted down to the group's bit, so that the sum is odd if the codes have the wrong parity.
      floats sum = V::round(V::fma(word, V::template load<float>(places + group), V::splat(-0.5F)));
      floats squares = none, above = none, below = none;
      for (std::size_t column = group; column < block.size(); column += groups) {
        const floats exact = V::fma(V::template load<float>(&block[column]), inverse, zero);
        const floats inside = V::min(V::max(exact, none), V::splat(top));
        const floats code = V::round(inside);
        const floats error = V::sub(exact, code), rest = V::sub(inside, code);
        squares = V::fma(error, error, squares);
        above = V::max(rest, above);
        below = V::min(rest, below);
        sum = V::add(sum, code);
      }
      const floats odd = V::fma(V::round(V::mul(sum, V::splat(0.5F))), V::splat(-2), sum);
      const floats cost = V::fma(V::max(above, V::sub(none, below)), V::splat(-2), V::splat(1));
      V::template store<float>(errors + group, V::fma(V::mul(odd, odd), cost, squares));
    }
    for (std::size_t i = 0; i < 8; ++i) errors[i] += errors[i + 8];
    for (std::size_t i = 0; i < 4; ++i) errors[i] += errors[i + 4];
    return ((errors[0] + errors[2]) + (errors[1] + errors[3])) * tried.scale() * tried.scale();
  }

  EMBSHARD_ALWAYS_INLINE static void write(grid chosen, std::span<const float> block, std::byte* out) {
    const floats inverse = V::splat(1 / chosen.scale()), zero = V::splat(chosen.zero());
    const floats none = V::splat(0);
    float codes[grid::block_columns], rests[grid::block_columns], sums[groups], nearest[groups];
    for (std::size_t group = 0; group < groups; group += V::lanes) {
      floats sum = none, best = none;
      for (std::size_t column = group; column < block.size(); column += groups) {
        const floats exact = V::fma(V::template load<float>(&block[column]), inverse, zero);
        const floats inside = V::min(V::max(exact, none), V::splat(top));
        const floats code = V::round(inside), rest = V::sub(inside, code);
        V::template store<float>(codes + column, code);
        V::template store<float>(rests + column, rest);
        sum = V::add(sum, code);
        // A whole number whose upper bits say how near to a tie the code is, and whose lowest three where it is.
        const floats nearness = V::round(V::mul(V::max(rest, V::sub(none, rest)), V::splat(0x1p11F)));
        const std::size_t place = column / groups;
        const floats ranked = V::fma(nearness, V::splat(8), V::splat(static_cast<float>(place)));
        best = V::max(ranked, best);
      }
      V::template store<float>(sums + group, sum);
      V::template store<float>(nearest + group, best);
    }
    for (std::size_t group = 0; group < groups; ++group) {
      const std::size_t column = static_cast<std::uint32_t>(nearest[group]) % 8 * groups + group;
      const auto is_wrong = (static_cast<std::uint32_t>(sums[group]) ^ chosen.word >> group) & 1;
      const bool goes_down = (rests[column] < 0) | (codes[column] == top);
      codes[column] += static_cast<float>(static_cast<int>(is_wrong) * (1 - 2 * goes_down));
    }
    pack(codes, block.size(), out);
  }

  EMBSHARD_ALWAYS_INLINE static void pack(const float* codes, std::size_t count, std::byte* out) {
    if constexpr (V::lanes > 1) {
      for (std::size_t column = 0; column < count; column += V::lanes)
        V::template store_codes<Bits>(out + column * Bits / 8, V::template load<float>(codes + column));
    } else {
      for (const float* end = codes + count; codes != end; codes += 8 / Bits)
        *out++ = static_cast<std::byte>(static_cast<int>(Bits == 4 ? codes[0] + 16 * codes[1] : codes[0]));
    }
  }
};

}  // namespace embshard::detail
