// A range in Nsight Systems for each lookup. Needs NVTX 3, whose headers come with the CUDA toolkit.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include "embshard/serving/statistics.hpp"

namespace embshard {

/// Pass it to a `statistics`. Each range has the name of its table, or is called "collection".
inline constexpr range_hooks nvtx_ranges{[](const char* table) { nvtxRangePushA(table); }, [] { nvtxRangePop(); }};

}  // namespace embshard
