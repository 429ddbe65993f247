// As kernels.hpp, for the CUDA kernels too.
#pragma once

#include "embshard/cuda.cuh"
#include "prebuilt/kernels.hpp"

#define EMBSHARD_GPU_KERNELS(linkage)                                                                    \
  linkage template embshard::detail::gpu_kernel embshard::detail::gpu_kernel_for<embshard::fp32>();      \
  linkage template embshard::detail::gpu_kernel embshard::detail::gpu_kernel_for<embshard::fp16>();      \
  linkage template embshard::detail::gpu_kernel embshard::detail::gpu_kernel_for<embshard::bf16>();      \
  linkage template embshard::detail::gpu_kernel embshard::detail::gpu_kernel_for<embshard::int8>();      \
  linkage template embshard::detail::gpu_kernel embshard::detail::gpu_kernel_for<embshard::int8_half>(); \
  linkage template embshard::detail::gpu_kernel embshard::detail::gpu_kernel_for<embshard::int4>();      \
  linkage template embshard::detail::gpu_kernel embshard::detail::gpu_kernel_for<embshard::int2>()

EMBSHARD_GPU_KERNELS(extern);
