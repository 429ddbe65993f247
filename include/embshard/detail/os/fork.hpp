// What lets objects be copied into the child of a `fork`, which has only one of its parent's threads.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <thread>

namespace embshard::detail::system {

/// Counts forks, and holds each back until no other thread is between `enter` and `leave`. Those calls may nest.
class fork_gate {
 public:
  static fork_gate& of_process() {
    static fork_gate gate;
    return gate;
  }

  /// Greater in a child than in its parent.
  [[nodiscard]] std::uint64_t generation() const { return generation_; }
  /// Goes up by one as a fork begins, and again as it ends.
  [[nodiscard]] std::uint32_t steps() const { return steps_; }

  void enter() {
    if (depth()++ != 0) return;
    for (++inside_; steps_ % 2 != 0; ++inside_) {
      --inside_;
      while (steps_ % 2 != 0) std::this_thread::yield();
    }
  }

  void leave() {
    if (--depth() == 0) --inside_;
  }

 private:
  fork_gate() {
    if (::pthread_atfork([] { of_process().close(); }, [] { of_process().open(); }, open_in_child) != 0)
      throw std::bad_alloc();
  }

  static std::size_t& depth() {
    thread_local std::size_t own = 0;
    return own;
  }

  /// The thread that forks counts as inside, so the handlers of other libraries may still enter.
  void close() {
    while (true) {
      enter();
      if (std::uint32_t even = steps_ & ~1U; steps_.compare_exchange_strong(even, even + 1)) break;
      leave();
    }
    while (inside_ != 1) std::this_thread::yield();
  }

  void open() {
    ++steps_;
    leave();
  }

  static void open_in_child() {
    fork_gate& gate = of_process();
    ++gate.generation_;
    gate.inside_ = 1;
    gate.open();
  }

  std::uint64_t generation_ = 0;
  std::atomic<std::uint32_t> steps_ = 0;
  alignas(64) std::atomic<std::size_t> inside_ = 0;
};

/// Tells an object that it is in a child of the process that made it.
class process_mark {
 public:
  [[nodiscard]] bool is_inherited() const noexcept { return gate_->generation() != generation_; }

 private:
  const fork_gate* gate_ = &fork_gate::of_process();
  std::uint64_t generation_ = gate_->generation();
};

/// A child never finds it held by a thread that it lacks, since `fork` waits for it. So it is for brief work.
class fork_safe_mutex {
 public:
  void lock() {
    gate_->enter();
    mutex_.lock();
  }

  void unlock() {
    fork_gate* gate = gate_;  // The mutex may be gone once it is free.
    mutex_.unlock();
    gate->leave();
  }

 private:
  fork_gate* gate_ = &fork_gate::of_process();
  std::mutex mutex_;
};

}  // namespace embshard::detail::system
