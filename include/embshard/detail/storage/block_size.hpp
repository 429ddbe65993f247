// The size of a table file's blocks, which the planner needs too.
#pragma once

#include <cstddef>

#include "embshard/core/bits.hpp"

namespace embshard::detail {

inline constexpr std::size_t block_checksum_bytes = 8;

/// The smallest block that wastes an eighth at most, or else the one that wastes least. Powers of two come
/// first, because they never straddle two pages of flash.
inline std::size_t block_bytes_for(std::size_t row_bytes) {
  const auto eighths_used = [&](std::size_t block) {
    const std::size_t used = (block - block_checksum_bytes) / row_bytes * row_bytes;
    return 8 * static_cast<double>(used) / static_cast<double>(block);
  };
  std::size_t best = round_up(row_bytes + block_checksum_bytes, 512);
  for (std::size_t block = 512; block <= 4096; block *= 2) {
    if (eighths_used(block) >= 7) return block;
    if (eighths_used(block) > eighths_used(best)) best = block;
  }
  return best;
}

}  // namespace embshard::detail
