// An earlier path of `table_use`, kept for programs that include it.
#pragma once

#include "embshard/core/keyed_batch.hpp"
#include "embshard/core/values.hpp"
#include "embshard/serving/table_use.hpp"
#include "embshard/sharding/bucketize.hpp"
