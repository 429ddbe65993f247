// An earlier path of `load_options`, kept for programs that include it.
#pragma once

#include "embshard/kernel/cpu/quantize.hpp"
#include "embshard/serving/load_options.hpp"
#include "embshard/serving/virtual_table.hpp"
#include "embshard/sharding/plan.hpp"
#include "embshard/tier/tier.hpp"
