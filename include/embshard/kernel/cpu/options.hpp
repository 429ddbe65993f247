// How CPU work is run.
#pragma once

#include "embshard/core/executor.hpp"
#include "embshard/core/simd/target.hpp"

namespace embshard {

/// The threads and the instruction set that CPU work runs on. Neither changes a bit of any result.
struct cpu_options {
  executor_ref threads = {};                              ///< By default, work stays on the calling thread.
  instruction_set instructions = best_instruction_set();  ///< One that the processor lacks is an error.
};

}  // namespace embshard
