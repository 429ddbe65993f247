// Copies by a whole warp. They read past the L1 cache, which does not see what other multiprocessors write.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/core/rows.hpp"
#include "embshard/detail/cuda/launch.cuh"

namespace embshard::detail {

template <class Unit>
__device__ void warp_copy_as(std::byte* to, const std::byte* from, std::size_t bytes) {
  for (std::size_t i = lane_index(); i < bytes / sizeof(Unit); i += cuda_tuning::warp_lanes) {
    reinterpret_cast<Unit*>(to)[i] = __ldcg(reinterpret_cast<const Unit*>(from) + i);
  }
}

__device__ inline void warp_copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  const std::uintptr_t starts = address_of(to) | address_of(from);
  const std::size_t wide = starts % 16 == 0 ? bytes / 16 * 16 : 0;
  const std::size_t words = starts % 4 == 0 ? bytes / 4 * 4 : 0;
  warp_copy_as<uint4>(to, from, wide);
  warp_copy_as<unsigned>(to + wide, from + wide, words - wide);
  warp_copy_as<unsigned char>(to + words, from + words, bytes - words);
}

__device__ inline void warp_copy_row(row_ref from, row_size size, std::byte* codes, std::byte* params) {
  warp_copy(codes, from.codes, size.codes);
  warp_copy(params, from.params, size.params);
}

/// Makes a copy for each lane whose `from` is not null, with several loads in flight. The addresses and `bytes` are
/// multiples of 16.
__device__ inline void warp_copy_each(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr unsigned in_flight = 4, warp_lanes = cuda_tuning::warp_lanes;
  const auto pieces = static_cast<unsigned>(bytes / sizeof(uint4));
  const unsigned total = end_of(__ballot_sync(whole_warp, from != nullptr)) * pieces;
#pragma unroll 1
  for (unsigned done = 0; done < total; done += in_flight * warp_lanes) {
    uint4 loaded[in_flight];
    uint4* targets[in_flight];
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      const unsigned piece = done + i * warp_lanes + lane_index(), owner = piece / pieces;
      const auto* source = reinterpret_cast<const uint4*>(pointer_in_lane(owner, from));
      auto* target = reinterpret_cast<uint4*>(pointer_in_lane(owner, to));
      targets[i] = piece < total && source != nullptr ? target + piece % pieces : nullptr;
      loaded[i] = targets[i] != nullptr ? __ldcg(source + piece % pieces) : uint4{};
    }
#pragma unroll
    for (unsigned i = 0; i < in_flight; ++i) {
      if (targets[i] != nullptr) __stwb(targets[i], loaded[i]);
    }
  }
}

}  // namespace embshard::detail
