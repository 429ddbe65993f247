// The GPU's tiers and kernels for `open`.
#include "mode.hpp"

// After the mode is set.
#include "embshard/detail/open/gpu_catalog.cuh"

namespace embshard::detail {

template const catalog& gpu_catalog<known_precisions>();

}  // namespace embshard::detail
