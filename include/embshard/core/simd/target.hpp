// The instruction sets that the CPU kernels are built for, and the means of building for them.
//
// Code between a BEGIN macro and EMBSHARD_END_TARGET is compiled for that set whatever the command line
// says, so users need no -march flag and one binary runs on any processor of its architecture.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "embshard/core/config.hpp"

#define EMBSHARD_PRAGMA(...) _Pragma(#__VA_ARGS__)

#ifdef __clang__
#define EMBSHARD_BEGIN_TARGET(features) \
  EMBSHARD_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define EMBSHARD_END_TARGET EMBSHARD_PRAGMA(clang attribute pop)
#define EMBSHARD_UNROLL EMBSHARD_PRAGMA(unroll)
#else
#define EMBSHARD_BEGIN_TARGET(features) EMBSHARD_PRAGMA(GCC push_options) EMBSHARD_PRAGMA(GCC target(features))
#define EMBSHARD_END_TARGET EMBSHARD_PRAGMA(GCC pop_options)
#define EMBSHARD_UNROLL EMBSHARD_PRAGMA(GCC unroll 32)
#endif

#define EMBSHARD_BEGIN_AVX2 EMBSHARD_BEGIN_TARGET("avx2,fma,f16c")
#define EMBSHARD_BEGIN_AVX512 EMBSHARD_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")

/// Declares a wrapper of one vector register.
///
/// The copy constructor is written out so that the value is passed in memory under every instruction set.
/// Otherwise a precision's decoder, which is compiled outside the target region, and the operations that
/// it calls would disagree on where arguments are whenever they are not inlined.
#define EMBSHARD_REGISTER(name, native)                    \
  struct name {                                            \
    native raw;                                            \
    name() = default;                                      \
    name(native value) : raw(value) {}                     \
    name(const name& other) : raw(other.raw) {}            \
    void operator=(const name& other) { raw = other.raw; } \
  }

namespace embshard {

/// A family of CPU kernels. All give the same bits.
enum class instruction_set : std::uint8_t { portable, avx2, avx512, neon };

/// Returns the name of an instruction set, such as "avx2".
constexpr std::string_view name_of(instruction_set set) {
  constexpr std::string_view names[] = {"portable", "avx2", "avx512", "neon"};
  return names[static_cast<std::size_t>(set)];
}

/// Returns whether this processor can run the kernels of `set`.
inline bool is_supported(instruction_set set) {
#if defined(__x86_64__)
  // Every processor with AVX2 has F16C, which older compilers cannot ask about.
  if (set == instruction_set::avx2) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (set == instruction_set::avx512) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
  }
#elif defined(__aarch64__)
  if (set == instruction_set::neon) return true;
#endif
  return set == instruction_set::portable;
}

/// Returns the fastest instruction set that this processor can run.
inline instruction_set best_instruction_set() {
  for (const instruction_set set : {instruction_set::avx512, instruction_set::avx2, instruction_set::neon}) {
    if (is_supported(set)) return set;
  }
  return instruction_set::portable;
}

}  // namespace embshard
