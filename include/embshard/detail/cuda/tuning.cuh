// The numbers that tune the CUDA kernels, by architecture. None of them changes a result.
#pragma once

namespace embshard::detail::cuda_tuning {

// The host needs these to shape a launch, so they are the same on every architecture.
inline constexpr unsigned warp_lanes = 32;
inline constexpr unsigned block_warps = 4;
inline constexpr unsigned block_threads = block_warps * warp_lanes;
/// The most columns that one lane sums, each in a register.
inline constexpr unsigned lane_columns = 32;

struct architecture {
  unsigned resident_blocks;  ///< To leave registers for, on one multiprocessor: 8 means 64 a thread.
  unsigned lane_ids;         ///< Ids that a lane resolves in a round, at 20 bytes of shared memory each.
  unsigned lane_registers;   ///< For a lane's sums and its rows in flight together.
};

__host__ __device__ constexpr architecture tuned_for(int capability) {
  // Turing has 64 KiB of shared memory a multiprocessor, and later ones 100 KiB or more.
  return {.resident_blocks = 8, .lane_ids = capability >= 800 ? 4U : 2U, .lane_registers = 42};
}

/// For the architecture that device code is being compiled for.
__host__ __device__ constexpr architecture current() {
#if defined(EMBSHARD_TRIED_BLOCKS)  // By benchmarks/gpu/variant.cu.
  return {EMBSHARD_TRIED_BLOCKS, EMBSHARD_TRIED_IDS, EMBSHARD_TRIED_REGISTERS};
#elif defined(__CUDA_ARCH__)
  return tuned_for(__CUDA_ARCH__);
#else
  return tuned_for(800);
#endif
}

}  // namespace embshard::detail::cuda_tuning
