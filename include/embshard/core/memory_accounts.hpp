// An earlier path of `memory_limits`, kept for programs that include it.
#pragma once

#include "embshard/core/memory.hpp"
#include "embshard/core/memory_ledger.hpp"
