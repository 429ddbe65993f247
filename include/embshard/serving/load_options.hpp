// The settings for building tables.
#pragma once

#include "embshard/core/memory_ledger.hpp"
#include "embshard/kernel/cpu/options.hpp"

namespace embshard {

/// The threads and the memory ledger with which tables are built.
struct load_options {
  cpu_options cpu = {};       ///< The threads and instruction set that encode rows.
  memory_ledger ledger = {};  ///< Records the tables' memory. Share one to see several models together.
};

}  // namespace embshard
