// Include this first to link against kernels that are compiled once, instead of once in every source file.
// The project's own programs do; a large program of yours can do the same.
#pragma once

#ifdef EMBSHARD_PREBUILD
#include "embshard/kernel/cpu/targets.hpp"
#include "embshard/precision/builtin.hpp"
#else
#include "embshard/embshard.hpp"
#endif

#define EMBSHARD_CPU_KERNELS(linkage, P)                                                                            \
  linkage template const embshard::detail::kernel_set& embshard::detail::kernels_for<embshard::P>(instruction_set); \
  linkage template embshard::detail::encoder_set embshard::detail::encoders_for<embshard::P>(instruction_set)

#ifndef EMBSHARD_PREBUILD
EMBSHARD_CPU_KERNELS(extern, fp32);
EMBSHARD_CPU_KERNELS(extern, fp16);
EMBSHARD_CPU_KERNELS(extern, bf16);
EMBSHARD_CPU_KERNELS(extern, int8);
EMBSHARD_CPU_KERNELS(extern, int8_half);
EMBSHARD_CPU_KERNELS(extern, int4);
EMBSHARD_CPU_KERNELS(extern, int2);
#endif
