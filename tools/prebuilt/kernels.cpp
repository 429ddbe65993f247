// Compiled once for each precision, which EMBSHARD_PREBUILD names.
#include "prebuilt/kernels.hpp"

#ifdef EMBSHARD_PREBUILD
EMBSHARD_CPU_KERNELS(, EMBSHARD_PREBUILD);
#endif
