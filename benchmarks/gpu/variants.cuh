// The sum kernel, compiled under several sets of tuning constants.
#pragma once

#include <map>
#include <string>

#include "embshard/detail/cuda/job.cuh"

namespace bench {

/// By the name of their precision, and then by that of their constants. Each copy of variant.cu adds its own.
inline std::map<std::string, std::map<std::string, embshard::detail::gpu_kernel>>& kernel_variants() {
  static std::map<std::string, std::map<std::string, embshard::detail::gpu_kernel>> all;
  return all;
}

/// Such as "blocks8_ids4_registers42".
inline std::string name_of(embshard::detail::cuda_tuning::architecture tuning) {
  return embshard::detail::concat("blocks", tuning.resident_blocks, "_ids", tuning.lane_ids, "_registers",
                                  tuning.lane_registers);
}

}  // namespace bench
