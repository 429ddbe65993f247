// What the library's hash tables share.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "embshard/core/config.hpp"

namespace embshard::detail {

/// Fibonacci hashing into `2^(64 - shift)` slots.
EMBSHARD_HOST_DEVICE constexpr std::size_t hash_slot(std::uint64_t key, int shift) {
  return ((key ^ key >> 32) * 0x9e3779b97f4a7c15ULL) >> shift;
}

/// How many slots a hash table needs for `keys` keys.
inline std::size_t hash_slots_for(std::size_t keys) { return std::bit_ceil(keys + keys / 2 + 2); }

}  // namespace embshard::detail
