// Compiler switches shared by every header.
#pragma once

#include <bit>

#if defined(__FAST_MATH__) && !defined(EMBSHARD_ALLOW_FAST_MATH)
#error "-ffast-math breaks embshard's promise of identical bits; define EMBSHARD_ALLOW_FAST_MATH to waive it"
#endif

/// Marks a function that CUDA kernels may call too, such as a precision's `code` and `params`.
#ifdef __CUDACC__
#define EMBSHARD_HOST_DEVICE __host__ __device__
#else
#define EMBSHARD_HOST_DEVICE
#endif

/// Makes a function part of its caller, so that it is compiled for the caller's instruction set.
#define EMBSHARD_ALWAYS_INLINE __attribute__((always_inline)) inline

static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8,
              "embshard needs a little-endian 64-bit machine");
