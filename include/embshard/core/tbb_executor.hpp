// An executor over oneTBB's threads. Link with -ltbb.
#pragma once

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <cstddef>

#include "embshard/core/executor.hpp"

namespace embshard {

/// Runs tasks in the task arena of the calling thread.
struct tbb_executor {
  [[nodiscard]] static std::size_t concurrency() {
    return static_cast<std::size_t>(tbb::this_task_arena::max_concurrency());
  }

  static void run(std::size_t count, task_ref task) {
    // Isolated, or a thread that waits here might take up an outer task that uses the same reader. With a
    // context of its own, or cancelling an outer task would leave part of the output unwritten.
    tbb::this_task_arena::isolate([&] {
      tbb::task_group_context context(tbb::task_group_context::isolated);
      tbb::parallel_for(std::size_t{0}, count, task, tbb::simple_partitioner(), context);
    });
  }
};

}  // namespace embshard
