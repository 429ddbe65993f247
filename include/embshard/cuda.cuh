// All of embshard.hpp, and the parts that need the CUDA toolkit.
#pragma once

#include "embshard/embshard.hpp"
#include "embshard/serving/gpu_engine.cuh"
#include "embshard/tier/hbm.cuh"
