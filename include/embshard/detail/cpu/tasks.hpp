// How finely to cut work for the caller's threads.
#pragma once

#include <algorithm>
#include <cstddef>

#include "embshard/core/executor.hpp"
#include "embshard/detail/cpu/tuning.hpp"

namespace embshard::detail {

/// Into how many tasks to cut work on `positions` rows of `columns` columns.
inline std::size_t task_count(std::size_t positions, std::size_t columns, executor_ref threads) {
  if (threads.concurrency() <= 1) return 1;
  const std::size_t worthwhile = positions * (columns + cpu_tuning::position_overhead) / cpu_tuning::min_task_work;
  const std::size_t useful = std::min(threads.concurrency() * cpu_tuning::tasks_per_thread, cpu_tuning::max_tasks);
  return std::clamp<std::size_t>(worthwhile, 1, useful);
}

}  // namespace embshard::detail
