// Linked into the CUDA tests: without a GPU they end as skipped, never as passed.
#include <cuda_runtime.h>

#include <boost/test/unit_test.hpp>
#include <cstdio>
#include <cstdlib>

namespace {

struct needs_gpu {
  needs_gpu() {
    constexpr int skipped = 77;
    int count = 0;
    if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return;
    std::fputs("skipped: there is no GPU\n", stderr);
    std::_Exit(skipped);
  }
};

BOOST_TEST_GLOBAL_FIXTURE(needs_gpu);

}  // namespace
