// Launches of the simple kernels, which give each item a thread or a few neighbouring ones.
#pragma once

#include <cstddef>

#include "embshard/core/cuda_runtime.cuh"
#include "embshard/detail/cuda/tuning.cuh"

namespace embshard::detail {

inline constexpr unsigned whole_warp = 0xffffffffU;

__device__ inline unsigned lane_index() { return threadIdx.x % cuda_tuning::warp_lanes; }

__device__ inline unsigned count_of(unsigned lanes) { return static_cast<unsigned>(__popc(lanes)); }
__device__ inline unsigned first_of(unsigned lanes) {
  return static_cast<unsigned>(__ffs(static_cast<int>(lanes)) - 1);
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), std::size_t blocks, cudaStream_t stream, const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks >= std::size_t{1} << 31)
    fail(errc::invalid_argument, "the batch needs ", blocks, " blocks, too many for one launch");
  cudaLaunchConfig_t shape{};
  shape.gridDim = static_cast<unsigned>(blocks);
  shape.blockDim = cuda_tuning::block_threads;
  shape.stream = stream;
  check_cuda(cudaLaunchKernelEx(&shape, kernel, arguments...), "launch a kernel");
}

template <unsigned Lanes, class Work>
__global__ void __launch_bounds__(cuda_tuning::block_threads)
    for_each_kernel(std::size_t count, const __grid_constant__ Work work) {
  const std::size_t item = (std::size_t{blockIdx.x} * cuda_tuning::block_threads + threadIdx.x) / Lanes;
  if (item < count) work(item);
}

/// Calls `work(item)` on `Lanes` neighbouring threads, for each item below `count`.
template <unsigned Lanes = 1, class Work>
void for_each_item(std::size_t count, cudaStream_t stream, const Work& work) {
  launch(for_each_kernel<Lanes, Work>, ceil_div(count * Lanes, cuda_tuning::block_threads), stream, count, work);
}

}  // namespace embshard::detail
