// A precision's CPU kernels: from the compiled library if that has them, and otherwise instantiated on the spot.
#pragma once

#include "embshard/detail/cpu/targets.hpp"
#include "embshard/precision/builtin.hpp"

namespace embshard::detail {

/// The library has the kernels of combine only for what experts put out. The last is DeepSeek-V3's.
using combined_precisions = precision_list<fp32, fp16, bf16, int8, fp8_e4m3<float, 128>>;

// Defined in src/cpu_kernels.cpp.
template <class P>
const kernel_set& compiled_kernels(instruction_set set);
template <class P>
encoder_set compiled_encoders(instruction_set set);
template <class P>
const list_kernels& compiled_list_kernels(instruction_set set);

template <class Stored, class P = typename read_as<Stored>::type>
const kernel_set& kernels_for(instruction_set set) {
  if constexpr (is_compiled<P>) {
    return compiled_kernels<P>(set);
  } else {
    return instantiate_kernels<P>(set);
  }
}

template <class P>
encoder_set encoders_for(instruction_set set) {
  if constexpr (is_compiled<P>) {
    return compiled_encoders<P>(set);
  } else {
    return instantiate_encoders<P>(set);
  }
}

template <class Stored, class P = typename read_as<Stored>::type>
const list_kernels& list_kernels_for(instruction_set set) {
  if constexpr (is_compiled<P, combined_precisions>) {
    return compiled_list_kernels<P>(set);
  } else {
    return instantiate_list_kernels<P>(set);
  }
}

}  // namespace embshard::detail
