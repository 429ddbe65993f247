// Compiled once for each set of tuning constants in meson.build.
#include "embshard/detail/cuda/reduce.cuh"
#include "gpu/variants.cuh"

namespace embshard::detail {
namespace {

/// A type of this file alone, so that its kernels are not taken for those of another variant.
template <class P>
struct tried : P {};

template <class P>
void launch_sums(reduce_job job, unsigned units, cudaStream_t stream) {
  job.spans = static_cast<unsigned>(ceil_div(job.feature_bags, cuda_tuning::block_threads));
  launch(reduce_kernel<tried<P>, true>, std::size_t{job.spans} * units, stream, job);
}

template <class P>
bool add_variant() {
  constexpr cuda_tuning::architecture tuning = cuda_tuning::current();
  return bench::kernel_variants()[P::name()]
      .try_emplace(bench::name_of(tuning), gpu_kernel{lane<P>::columns, launch_sums<P>})
      .second;
}

[[maybe_unused]] const bool are_added[] = {add_variant<int4>(), add_variant<fp16>()};

}  // namespace
}  // namespace embshard::detail
