// FP32 operations that no compiler flag can fuse, approximate or flush to zero.
#pragma once

namespace embshard::detail::exact {

__device__ inline float add(float a, float b) {
  float result;
  asm("add.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline float mul(float a, float b) {
  float result;
  asm("mul.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline float div(float a, float b) {
  float result;
  asm("div.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline float fma(float a, float b, float c) {
  float result;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
}

/// Keeps `b` unless `a` is greater, also when either is NaN; but takes `a` if it `is_first`.
__device__ inline float max(float a, float b, bool is_first = false) {
  float result;
  asm("{ .reg .pred first, takes; setp.ne.u32 first, %3, 0; setp.gt.or.f32 takes, %1, %2, first;"
      "  selp.f32 %0, %1, %2, takes; }"
      : "=f"(result)
      : "f"(a), "f"(b), "r"(unsigned{is_first}));
  return result;
}

/// Keeps `b` unless `a` is less.
__device__ inline float min(float a, float b) {
  float result;
  asm("{ .reg .pred less; setp.lt.f32 less, %1, %2; selp.f32 %0, %1, %2, less; }" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline float sub(float a, float b) {
  float result;
  asm("sub.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

}  // namespace embshard::detail::exact
