#include "prebuilt/gpu_kernels.cuh"

EMBSHARD_GPU_KERNELS();
