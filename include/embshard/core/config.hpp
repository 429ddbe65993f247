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

/// Marks a definition in an `.ipp` file. Its header includes that file, unless the program defines
/// `EMBSHARD_SEPARATE_COMPILATION` and links the compiled library. No type or function differs between the two modes,
/// so one program can have files of both. A virtual function needs the mark on its declaration too, or every file that
/// includes the header would emit its class.
#ifdef EMBSHARD_SEPARATE_COMPILATION
#define EMBSHARD_INLINE
#else
#define EMBSHARD_INLINE inline
#endif

/// Makes a function part of its caller, so that it is compiled for the caller's instruction set.
#define EMBSHARD_ALWAYS_INLINE __attribute__((always_inline)) inline

static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8,
              "embshard needs a little-endian 64-bit machine");
