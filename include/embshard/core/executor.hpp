// Where threads come from. The library starts none of its own.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "embshard/core/config.hpp"
#include "embshard/detail/base/function_ref.hpp"

namespace embshard {

/// The work handed to an executor: call it with a task's number. It is cheap to copy and never throws.
using task_ref = detail::function_ref<void(std::size_t)>;

/// A source of threads. `run(count, task)` calls `task(0)` to `task(count - 1)` once each, in any order
/// and on any threads, and returns when all have returned. `concurrency()` says how many run at once.
template <class E>
concept executor = requires(E& threads, std::size_t count, task_ref task) {
  { threads.concurrency() } -> std::convertible_to<std::size_t>;
  threads.run(count, task);
};

/// A reference to any executor, which must outlive it. By default, work stays on the calling thread.
class executor_ref {
 public:
  executor_ref() = default;

  /// Refers to `threads`, and does not copy it.
  template <executor E>
    requires(!std::same_as<std::remove_const_t<E>, executor_ref>)
  executor_ref(E& threads)
      : executor_(const_cast<std::remove_const_t<E>*>(&threads)),
        run_([](void* self, std::size_t count, task_ref task) { static_cast<E*>(self)->run(count, task); }),
        concurrency_(static_cast<std::size_t>(threads.concurrency())) {}

  [[nodiscard]] std::size_t concurrency() const { return concurrency_; }

  void run(std::size_t count, task_ref task) const {
    if (count > 1 && concurrency_ > 1) return run_(executor_, count, task);
    for (std::size_t index = 0; index < count; ++index) task(index);
  }

 private:
  void* executor_ = nullptr;
  void (*run_)(void*, std::size_t, task_ref) = nullptr;
  std::size_t concurrency_ = 1;
};

}  // namespace embshard
