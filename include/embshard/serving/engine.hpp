// An earlier path of `reader_options`, kept for programs that include it.
#pragma once

#include "embshard/core/device_batch.hpp"
#include "embshard/serving/miss_rules.hpp"
#include "embshard/serving/reader_options.hpp"
#include "embshard/serving/statistics.hpp"
#include "embshard/serving/virtual_table.hpp"
#include "embshard/sharding/plan.hpp"
#include "embshard/tier/tier.hpp"
