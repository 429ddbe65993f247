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

/// Keeps `b` unless `a` is greater, also when either is NaN.
__device__ inline float max(float a, float b) {
  float result;
  asm("{ .reg .pred greater; setp.gt.f32 greater, %1, %2; selp.f32 %0, %1, %2, greater; }"
      : "=f"(result)
      : "f"(a), "f"(b));
  return result;
}

}  // namespace embshard::detail::exact
