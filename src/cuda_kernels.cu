// The CUDA lookup kernels of the standard precisions.
#include "mode.hpp"

// After the mode is set.
#include "embshard/detail/cuda/reduce.cuh"
#include "instantiate.hpp"

namespace embshard::detail {

template <class P>
gpu_kernel compiled_gpu_kernel() {
  return instantiate_gpu_kernel<P>();
}

[[gnu::used]] const auto kept_cuda_kernels =
    for_this_share(standard_precisions{}, []<class P>(P /*precision*/) { return &compiled_gpu_kernel<P>; });

}  // namespace embshard::detail
