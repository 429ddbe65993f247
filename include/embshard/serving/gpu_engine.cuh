// An earlier path of `gpu_reader` and `device_view`, kept for programs that include it.
#pragma once

#include "embshard/serving/gpu_reader.cuh"
