// INT4 and INT8 rows that are only their codes, so that a row of 64 bytes takes one cache line.
//
// Each block of 128 columns is 16 groups of codes. The parities of the groups are 16 bits, which hold the block's scale
// and zero point. docs/file-format.md specifies them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "embshard/detail/precision/tight_encoder.hpp"
#include "embshard/precision/integer.hpp"

namespace embshard {
namespace detail {

template <unsigned Bits>
struct tight_rows : unsigned_rows<Bits> {
  static constexpr std::size_t scale_block = tight_grid<Bits>::block_columns;
  static constexpr std::size_t dim_step = 32;

  static constexpr std::size_t param_bytes(std::size_t /*dim*/) { return 0; }

  /// Of the block that starts at `codes`, where the row has `columns_left` columns to go.
  EMBSHARD_HOST_DEVICE static affine<float> params_in_codes(const std::byte* codes, std::size_t columns_left) {
    using grid = tight_grid<Bits>;
    if (columns_left >= 128) return grid::template of_block<128>(codes).params();
    if (columns_left == 64) return grid::template of_block<64>(codes).params();
    if (columns_left == 32) return grid::template of_block<32>(codes).params();
    return grid::template of_block<96>(codes).params();
  }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* /*params*/) {
    if (!encode_row<simd::portable>(row, codes))
      fail(errc::bad_value, "its values, with 0, span more than the ", tight_encoder<Bits, simd::portable>::widest_span,
           " that a tight row can hold");
  }

  template <class V>
  EMBSHARD_ALWAYS_INLINE static bool try_encode(const plain_block& rows, const row_slots& out) {
    for (std::size_t row = 0; row < rows.rows; ++row) {
      if (!encode_row<V>(rows[row], out.codes_of(row))) return false;
    }
    return true;
  }

 private:
  template <class V>
  EMBSHARD_ALWAYS_INLINE static bool encode_row(std::span<const float> row, std::byte* codes) {
    if (row.size() % dim_step != 0) refuse_dim(row.size(), dim_step);
    for (std::size_t first = 0; first < row.size(); first += scale_block) {
      const std::span<const float> block = row.subspan(first, std::min(scale_block, row.size() - first));
      if (!tight_encoder<Bits, V>::encode(block, codes + first * Bits / 8)) return false;
    }
    return true;
  }
};

}  // namespace detail

/// 4-bit codes whose parities hold their scale and zero point, so that a row of dim 128 takes 64 bytes and not 68. The
/// dim must be a multiple of 32.
struct int4_tight : detail::tight_rows<4> {
  using builtin_rows = int4_tight;  ///< Lets the library see what a derived precision has replaced.
  static std::string name() { return "int4_tight"; }
};

/// 8-bit codes whose parities hold their scale and zero point, so that a row of dim 64 takes 64 bytes and not 72. The
/// dim must be a multiple of 32.
struct int8_tight : detail::tight_rows<8> {
  using builtin_rows = int8_tight;  ///< Lets the library see what a derived precision has replaced.
  static std::string name() { return "int8_tight"; }
};

}  // namespace embshard
