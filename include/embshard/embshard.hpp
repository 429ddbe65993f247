// All of embshard that needs only C++20. Headers that need another library are included by name, and docs/guide.md
// lists them.
#pragma once

#include "embshard/core/thread_pool.hpp"
#include "embshard/io/npy.hpp"
#include "embshard/kernel/cpu/lookup.hpp"
#include "embshard/kernel/cpu/quantize.hpp"
#include "embshard/moe/combine.hpp"
#include "embshard/moe/scatter.hpp"
#include "embshard/precision/builtin.hpp"
#include "embshard/precision/fp8.hpp"
#include "embshard/precision/greedy.hpp"
#include "embshard/serving/collection.hpp"
#include "embshard/serving/file_matrix.hpp"
#include "embshard/serving/table.hpp"
#include "embshard/sharding/hosts.hpp"
#include "embshard/sharding/planner.hpp"
#include "embshard/sharding/strategies.hpp"
#include "embshard/storage/in_place.hpp"
#include "embshard/tier/cached.hpp"
#include "embshard/tier/cpu.hpp"
#include "embshard/tier/mapped.hpp"
#include "embshard/tier/ssd.hpp"
