// The CUDA part of the compiled library. A program that has GPU tiers adds it beside embshard.cpp.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "cuda_kernels.cu"
#include "cuda_runtime.cu"
// NOLINTEND(bugprone-suspicious-include)
