// Finds out which bytes a user's decoder reads for each column, by trying it on made-up rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "embshard/core/rows.hpp"

namespace embshard::detail {

/// The scalar decoder of a precision, for rows of one width.
struct row_probe {
  std::string name;
  std::size_t dim, bits;
  row_size size;
  std::size_t scale_block;  ///< 0 for the whole row.
  float (*code)(const std::byte* codes, std::size_t column);
  std::uint64_t (*params)(const std::byte* params, std::size_t column);  ///< The bits of the scale and the bias.

  /// Whether every column's code is within the row's bytes. Where columns are interleaved, that depends on the width.
  [[nodiscard]] bool fits() const;

  /// Whether `other`, of the same dim, has rows of this size and makes the same of their bytes.
  [[nodiscard]] bool reads_as(const row_probe& other) const;

  /// Throws `errc::invalid_argument` unless the row `fits`, and its parameters change only between scale blocks.
  void check() const;

  /// The least multiple of `least` at which a row can be cut, so that each piece has the codes of its columns. With
  /// `must_repeat`, each piece must also read as the start of a row does. It is `dim` or more if there is none.
  [[nodiscard]] std::size_t granule(std::size_t least, bool must_repeat) const;
};

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/base/row_probe.ipp"
#endif
