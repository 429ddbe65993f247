// The definitions for row_probe.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "embshard/detail/base/row_probe.hpp"

namespace embshard::detail {

/// A row of zeros, with room behind it for a decoder that reads too far.
inline std::vector<std::byte> probe_bytes(std::size_t bytes) { return std::vector<std::byte>(2 * bytes + 4096); }

/// A made-up byte has one bit set. A code is then a power of two, which even a decoder with a short list of levels has.
inline std::byte probe_byte(std::size_t bit) { return std::byte{1} << bit % 8; }

/// The same, but the row's bytes differ from one another, and from those of another `turn`.
inline std::vector<std::byte> varied_probe_bytes(std::size_t bytes, std::size_t turn = 0) {
  std::vector<std::byte> row = probe_bytes(bytes);
  for (std::size_t i = 0; i < bytes; ++i) row[i] = probe_byte(turn + (i * 0x9e3779b97f4a7c15ULL >> 61));
  return row;
}

inline std::uint32_t probed_code(const row_probe& probe, const std::byte* codes, std::size_t column) {
  return bit_cast<std::uint32_t>(probe.code(codes, column));
}

/// Rows with one bit in each byte, and random ones that are full of the bytes which formats use as escapes.
inline std::vector<std::vector<std::byte>> marked_rows(const row_probe& probe) {
  std::vector<std::vector<std::byte>> rows;
  for (std::size_t bit = 0; bit < 8; ++bit)
    std::fill_n(rows.emplace_back(probe_bytes(probe.size.codes)).data(), probe.size.codes, probe_byte(bit));
  constexpr std::uint8_t escapes[] = {0xff, 0x80, 0x7f, 0x88};
  std::uint64_t state = 1;
  for (std::size_t turn = 0; turn < std::max<std::size_t>(2048 / probe.dim, 4); ++turn) {
    std::byte* codes = rows.emplace_back(probe_bytes(probe.size.codes)).data();
    for (std::size_t i = 0; i < probe.size.codes; ++i) {
      state = state * 6364136223846793005ULL + 1442695040888963407ULL;
      codes[i] = static_cast<std::byte>(state >> 63 == 0 ? escapes[(state >> 40) % 4] : state >> 48);
    }
  }
  return rows;
}

/// Whether each piece of `width` columns decodes alike, whatever the others hold. The pieces are taken from two rows
/// by each bit of their number in turn, so that any two of them come from different rows at some time.
inline bool pieces_stand_alone(const row_probe& probe, const std::vector<std::vector<std::byte>>& marked,
                               std::size_t width, bool must_repeat) {
  const std::size_t piece_bytes = width * probe.bits / 8, pieces = ceil_div(probe.dim, width);
  const std::vector<std::byte> zeros = probe_bytes(probe.size.codes);
  std::vector<std::byte> mixed = zeros;
  for (const std::vector<std::byte>& marks : marked) {
    for (std::size_t round = 0; std::size_t{1} << round / 2 < pieces; ++round) {
      const auto row_of = [&](std::size_t piece) -> const std::byte* {
        return (piece >> round / 2) % 2 == round % 2 ? marks.data() : zeros.data();
      };
      for (std::size_t piece = 0; piece < pieces; ++piece)
        std::copy_n(row_of(piece) + piece * piece_bytes, piece_bytes, &mixed[piece * piece_bytes]);
      for (std::size_t column = 0; column < probe.dim; ++column) {
        if (probed_code(probe, mixed.data(), column) != probed_code(probe, row_of(column / width), column))
          return false;
      }
    }
  }
  mixed = varied_probe_bytes(probe.size.codes);
  for (std::size_t column = width; must_repeat && column < probe.dim; ++column) {
    const std::byte* piece = &mixed[column / width * piece_bytes];
    if (probed_code(probe, piece, column % width) != probed_code(probe, mixed.data(), column)) return false;
  }
  return true;
}

[[gnu::cold]] EMBSHARD_INLINE bool row_probe::fits() const {
  // A row of zeros alone would hide a sign that lies past the row, since it has no magnitude to give it to.
  for (std::size_t turn = 0; turn <= 8; ++turn) {
    const std::vector<std::byte> alone = turn == 8 ? probe_bytes(size.codes) : varied_probe_bytes(size.codes, turn);
    std::vector<std::byte> followed = alone;
    for (std::size_t bit = 0; bit < 8; ++bit) {
      std::fill(followed.data() + size.codes, followed.data() + followed.size(), probe_byte(bit));
      for (std::size_t column = 0; column < dim; ++column) {
        if (probed_code(*this, alone.data(), column) != probed_code(*this, followed.data(), column)) return false;
      }
    }
  }
  return true;
}

[[gnu::cold]] EMBSHARD_INLINE bool row_probe::reads_as(const row_probe& other) const {
  if (size.codes != other.size.codes || size.params != other.size.params) return false;
  for (std::size_t turn = 0; turn < 8; ++turn) {
    const std::vector<std::byte> bytes = varied_probe_bytes(size.total(), turn);
    for (std::size_t column = 0; column < dim; ++column) {
      if (probed_code(*this, bytes.data(), column) != probed_code(other, bytes.data(), column) ||
          params(bytes.data(), column) != other.params(bytes.data(), column))
        return false;
    }
  }
  return true;
}

[[gnu::cold]] EMBSHARD_INLINE void row_probe::check() const {
  if (!fits()) {
    fail(errc::invalid_argument, name, " rows cannot have dim ", dim, ": its code() would read past their ", size.codes,
         " bytes of codes");
  }
  const std::vector<std::byte> alone = varied_probe_bytes(size.params);
  std::vector<std::byte> followed = alone;
  std::fill(followed.data() + size.params, followed.data() + followed.size(), probe_byte(5));
  for (std::size_t column = 0; column < dim; ++column) {
    const std::uint64_t own = params(alone.data(), column);
    if (own != params(followed.data(), column)) {
      fail(errc::invalid_argument, "the params() of ", name, " reads past the ", size.params,
           " bytes that param_bytes() gives for dim ", dim);
    }
    const std::size_t first = scale_block == 0 ? 0 : column / scale_block * scale_block;
    if (own != params(alone.data(), first)) {
      fail(errc::invalid_argument, "the params() of ", name, " differ between columns ", first, " and ", column,
           "; set scale_block to the number of columns that share them");
    }
  }
}

[[gnu::cold]] EMBSHARD_INLINE std::size_t row_probe::granule(std::size_t least, bool must_repeat) const {
  constexpr std::size_t most_tries = 512;
  const std::vector<std::vector<std::byte>> marked = marked_rows(*this);
  for (std::size_t width = least; width < dim && width <= most_tries * least; width += least) {
    if (pieces_stand_alone(*this, marked, width, must_repeat)) return width;
  }
  return round_up(dim, least);
}

}  // namespace embshard::detail
