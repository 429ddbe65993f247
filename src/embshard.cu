// The CUDA part of the compiled library. A program that has GPU tiers adds it beside embshard.cpp.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "cuda_kernels.cu"
#include "cuda_runtime.cu"
#if __has_include(<xxhash.h>) && __has_include(<nlohmann/json.hpp>)
#include "gpu_catalog.cu"
#endif
// NOLINTEND(bugprone-suspicious-include)
