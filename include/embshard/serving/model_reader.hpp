// An earlier path of `collection_options`, `collection_table` and `output_layout`, kept for programs that include it.
#pragma once

#include "embshard/serving/collection_options.hpp"
#include "embshard/serving/feature_reader.hpp"
#include "embshard/serving/output_layout.hpp"
