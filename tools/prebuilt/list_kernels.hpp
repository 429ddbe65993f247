// As kernels.hpp, for the kernels of combine, scatter and the gradients.
#pragma once

#include "embshard/kernel/cpu/sum_lists.hpp"
#include "embshard/precision/fp8.hpp"
#include "prebuilt/kernels.hpp"

namespace embshard {
/// DeepSeek-V3's activations.
using block_fp8 = fp8_e4m3<float, 128>;
}  // namespace embshard

#define EMBSHARD_LIST_KERNELS(linkage)                                                                            \
  linkage template const embshard::detail::list_kernels& embshard::detail::list_kernels_for<embshard::fp32>(      \
      instruction_set);                                                                                           \
  linkage template const embshard::detail::list_kernels& embshard::detail::list_kernels_for<embshard::fp16>(      \
      instruction_set);                                                                                           \
  linkage template const embshard::detail::list_kernels& embshard::detail::list_kernels_for<embshard::bf16>(      \
      instruction_set);                                                                                           \
  linkage template const embshard::detail::list_kernels& embshard::detail::list_kernels_for<embshard::int8>(      \
      instruction_set);                                                                                           \
  linkage template const embshard::detail::list_kernels& embshard::detail::list_kernels_for<embshard::block_fp8>( \
      instruction_set)

EMBSHARD_LIST_KERNELS(extern);
