// An executor over OpenMP's threads. Compile with -fopenmp.
#pragma once

#ifndef _OPENMP
#error "embshard/core/openmp_executor.hpp needs OpenMP: compile with -fopenmp"
#endif

#include <omp.h>

#include <algorithm>
#include <cstddef>

#include "embshard/core/executor.hpp"

namespace embshard {

/// Runs tasks in a parallel region. Inside another region, OpenMP's rules for nesting apply.
struct openmp_executor {
  int threads = omp_get_max_threads();

  [[nodiscard]] std::size_t concurrency() const { return static_cast<std::size_t>(std::max(threads, 1)); }

  void run(std::size_t count, task_ref task) const {
#pragma omp parallel for schedule(dynamic) num_threads(std::max(threads, 1))
    for (std::size_t index = 0; index < count; ++index) task(index);
  }
};

}  // namespace embshard
