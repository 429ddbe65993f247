// Compiler switches shared by every header.
#pragma once

// A compiler goes on after an #error, and would bury it under a thousand more lines. A missing file stops it.
#if __cplusplus <= 201703L
#error "embshard needs C++20: compile this file with -std=c++20, or wrap the library as examples/no_exceptions does"
#include <stopping here, see the message above>
#endif

#include <bit>

// g++ defines __FAST_MATH__ only if every part of -ffast-math is on. Before version 12, it does not name the parts.
// Its -ffinite-math-only changes no result, but clang's makes NaN and infinity undefined.
#ifndef EMBSHARD_ALLOW_FAST_MATH
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) ||                  \
    defined(__NO_SIGNED_ZEROS__) || (defined(__clang__) && __FINITE_MATH_ONLY__) || __FLT_EVAL_METHOD__ == 2 || \
    (defined(__GCC_IEC_559) && __GCC_IEC_559 == 0 && __GNUC__ < 12)
#error "-ffast-math, or a part of it, changes embshard's bits: drop it, or define EMBSHARD_ALLOW_FAST_MATH"
#elif defined(__clang__) && !defined(__CUDACC__)
// Clang has no macros for the other parts, but under any of them it rejects this pragma.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(except, on, push)  // A part of -ffast-math is on: drop it, or define EMBSHARD_ALLOW_FAST_MATH.
#pragma float_control(pop)
#pragma clang diagnostic pop
#endif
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
