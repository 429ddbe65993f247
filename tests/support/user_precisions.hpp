// Row formats as a user would write them. `parse` is what the reference reads them by.
#pragma once

#include <algorithm>
#include <cmath>

#include "embshard/precision/integer.hpp"
#include "support/checks.hpp"
#include "support/reference.hpp"

namespace testing {

/// Codes that straddle bytes, with a scale and a bias for each 32 columns.
struct three_bits {
  static constexpr unsigned bits = 3;
  static constexpr std::size_t scale_block = 32;

  static std::string name() { return "three_bits"; }
  static std::size_t param_bytes(std::size_t dim) { return (dim + 31) / 32 * 8; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t start = column / 32 * 32;
      const auto [low, high] = std::ranges::minmax(row.subspan(start, std::min<std::size_t>(32, row.size() - start)));
      const float scale = high > low ? (high - low) / 7 : 1;
      es::store_unaligned(params + start / 4, es::affine<float>{scale, low});
      const auto code = static_cast<unsigned>(std::lround((row[column] - low) / scale));
      for (std::size_t bit = 0; bit < 3; ++bit) {
        codes[(3 * column + bit) / 8] |= static_cast<std::byte>((code >> bit & 1) << (3 * column + bit) % 8);
      }
    }
  }

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    const std::size_t first = 3 * column;
    const unsigned both = static_cast<unsigned>(codes[first / 8]) | static_cast<unsigned>(codes[(first + 2) / 8]) << 8;
    return static_cast<float>(both >> first % 8 & 7);
  }

  EMBSHARD_HOST_DEVICE static es::affine<float> params(const std::byte* params, std::size_t column) {
    return es::load_unaligned<es::affine<float>>(params + column / 32 * 8);
  }

  static term parse(const std::byte* row, std::size_t dim, std::size_t column) {
    const std::byte* stored = row + (3 * dim + 7) / 8;
    return {code(row, column), stored_float("fp32", stored, column / 32 * 2),
            stored_float("fp32", stored, column / 32 * 2 + 1)};
  }
};

/// Bytes that count from 128, with an FP16 scale, and a fast path that is compiled outside any target region.
struct centred_bytes {
  static constexpr unsigned bits = 8;

  static std::string name() { return "centred_bytes"; }
  static std::size_t param_bytes(std::size_t /*dim*/) { return 2; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    const auto [low, high] = std::ranges::minmax(row);
    const es::float16 scale(std::max({-low, high, 0.01F}) / 126);
    es::store_unaligned(params, scale);
    for (const float value : row)
      *codes++ = static_cast<std::byte>(128 + std::lround(value / static_cast<float>(scale)));
  }

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    return static_cast<float>(static_cast<int>(codes[column]) - 128);
  }

  EMBSHARD_HOST_DEVICE static es::scaled<es::float16> params(const std::byte* params, std::size_t /*column*/) {
    return {es::load_unaligned<es::float16>(params)};
  }

  /// Deliberately not EMBSHARD_ALWAYS_INLINE: forgetting that may cost speed, but no bit.
  template <class V>
  struct vector_decoder {
    using unsigned_bytes = typename V::template unsigned_codes<8>;
    static constexpr std::size_t vectors = unsigned_bytes::vectors;

    static void load(const std::byte* codes, typename V::floats* out) {
      unsigned_bytes::load(codes, out);
      if constexpr (requires { unsigned_bytes::settle(out); }) unsigned_bytes::settle(out);
      for (std::size_t v = 0; v < vectors; ++v) out[v] = V::sub(out[v], V::splat(128));
    }
  };

  static term parse(const std::byte* row, std::size_t dim, std::size_t column) {
    return {static_cast<float>(row[column]) - 128, stored_float("fp16", row + dim, 0)};
  }
};

/// As GGML's Q4_0: in each 32 columns, the first 16 are the low nibbles of 16 bytes and the others their high ones.
struct split_nibbles {
  static constexpr unsigned bits = 4;
  static constexpr std::size_t scale_block = 32, dim_step = 32;

  static std::string name() { return "split_nibbles"; }
  static std::size_t param_bytes(std::size_t dim) { return (dim + 31) / 32 * 4; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t start = column / 32 * 32;
      const auto [low, high] = std::ranges::minmax(row.subspan(start, std::min<std::size_t>(32, row.size() - start)));
      const float scale = std::max({-low, high, 1e-9F}) / 7;
      es::store_unaligned(params + column / 32 * 4, scale);
      codes[column / 32 * 16 + column % 16] |=
          static_cast<std::byte>((8 + std::lround(row[column] / scale)) << column % 32 / 16 * 4);
    }
  }

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    const auto byte = static_cast<int>(codes[column / 32 * 16 + column % 16]);
    return static_cast<float>((column % 32 < 16 ? byte & 15 : byte >> 4) - 8);
  }

  EMBSHARD_HOST_DEVICE static es::scaled<float> params(const std::byte* params, std::size_t column) {
    return {es::load_unaligned<float>(params + column / 32 * 4)};
  }

  static term parse(const std::byte* row, std::size_t dim, std::size_t column) {
    return {code(row, column), stored_float("fp32", row + dim / 2, column / 32)};
  }
};

/// As AWQ: a word has the columns 0, 2, 4, 6, 1, 3, 5, 7. No member says so. The scale is stored in fewer bytes than
/// `params` returns.
struct interleaved_words {
  static constexpr unsigned bits = 4;
  static constexpr std::size_t dim_step = 8;

  static std::string name() { return "interleaved_words"; }
  static std::size_t param_bytes(std::size_t /*dim*/) { return 6; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    const auto [low, high] = std::ranges::minmax(row);
    const es::float16 scale(std::max(high - low, 0.01F) / 14);
    es::store_unaligned(params, low);
    es::store_unaligned(params + 4, scale);
    for (std::size_t column = 0; column < row.size(); ++column) {
      const long code = std::lround((row[column] - low) / static_cast<float>(scale));
      codes[place_of(column) / 2] |= static_cast<std::byte>(code << place_of(column) % 2 * 4);
    }
  }

  EMBSHARD_HOST_DEVICE static std::size_t place_of(std::size_t column) {
    return column / 8 * 8 + column % 2 * 4 + column % 8 / 2;
  }

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    return static_cast<float>(static_cast<unsigned>(codes[place_of(column) / 2]) >> place_of(column) % 2 * 4 & 15);
  }

  EMBSHARD_HOST_DEVICE static void unpack_word(std::uint32_t word, float* codes) {
    for (std::size_t column = 0; column < 8; ++column)
      codes[column] = static_cast<float>(word >> 4 * place_of(column) & 15);
  }

  EMBSHARD_HOST_DEVICE static es::affine<float> params(const std::byte* params, std::size_t /*column*/) {
    return {static_cast<float>(es::load_unaligned<es::float16>(params + 4)), es::load_unaligned<float>(params)};
  }

  static term parse(const std::byte* row, std::size_t dim, std::size_t column) {
    return {code(row, column), stored_float("fp16", row + dim / 2, 2), stored_float("fp32", row + dim / 2, 0)};
  }
};

/// Bytes that are scrambled by their column in the whole row. It inherits fast paths that know nothing of that.
struct scrambled_bytes : es::int8 {
  static std::string name() { return "scrambled_bytes"; }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    es::int8::encode(row, codes, params);
    for (std::size_t column = 0; column < row.size(); ++column) codes[column] ^= static_cast<std::byte>(column % 251);
  }

  EMBSHARD_HOST_DEVICE static float code(const std::byte* codes, std::size_t column) {
    return static_cast<float>(static_cast<std::size_t>(codes[column]) ^ column % 251);
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  static term parse(const std::byte* row, std::size_t dim, std::size_t column) {
    return {code(row, column), stored_float("fp32", row + dim, 0), stored_float("fp32", row + dim, 1)};
  }
};

}  // namespace testing
