// An earlier path of `saved_model`, kept for programs that include it.
#pragma once

#include "embshard/live/saved_model.hpp"
#include "embshard/serving/feature_reader.hpp"
#include "embshard/serving/loading.hpp"
#include "embshard/serving/statistics.hpp"
