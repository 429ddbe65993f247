// The same tables, with the hbm tier.
#include "prebuilt/gpu_kernels.cuh"

// After the kernels are declared as prebuilt.
#include "prebuilt/any_table.cpp"  // NOLINT(bugprone-suspicious-include)
