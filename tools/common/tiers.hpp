// The hbm and ssd tiers as this build has them. One source file serves both as C++ and as CUDA.
#pragma once

#include "common/absent_tier.hpp"
#include "embshard/embshard.hpp"

#ifdef __CUDACC__
#include "embshard/cuda.cuh"
#endif
#ifdef EMBSHARD_HAS_XXHASH
#include "embshard/storage/direct_file.hpp"
#endif

namespace embshard::tools {

#ifdef __CUDACC__
using hbm_if_built = hbm;
inline bool finds_gpu() { return gpu_count() > 0; }
#else
using hbm_if_built = absent_hbm;
inline bool finds_gpu() { return false; }
#endif

#ifdef EMBSHARD_HAS_XXHASH
using ssd_if_built = ssd<direct_file>;
inline constexpr bool has_ssd = true;
#else
using ssd_if_built = absent_ssd;
inline constexpr bool has_ssd = false;
#endif

}  // namespace embshard::tools
