// A plain executor for programs that have no thread pool yet.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "embshard/core/error.hpp"
#include "embshard/core/executor.hpp"

namespace embshard {

/// Runs tasks on the calling thread and `threads - 1` workers.
///
/// Any number of threads may share a pool. One of them has the workers at a time; the others do not
/// queue behind it, but run their own tasks themselves.
class thread_pool {
 public:
  static constexpr std::size_t max_threads = 1024;

  /// Starts the workers. Throws `errc::invalid_argument` unless `threads` is 1 to `max_threads`.
  explicit thread_pool(std::size_t threads) {
    if (threads == 0 || threads > max_threads) {
      detail::fail(errc::invalid_argument, "a thread pool has 1 to ", max_threads, " threads, not ", threads);
    }
    shares_ = std::vector<share>(threads);
    try {
      for (std::size_t own = 1; own < threads; ++own) workers_.emplace_back([this, own] { work(own); });
    } catch (...) {
      stop();
      throw;
    }
  }

  thread_pool(const thread_pool&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;
  ~thread_pool() { stop(); }

  [[nodiscard]] std::size_t concurrency() const { return shares_.size(); }

  void run(std::size_t count, task_ref task) {
    if (is_taken_.exchange(true)) return executor_ref().run(count, task);
    for (std::size_t own = 0; own < shares_.size(); ++own) {
      shares_[own].next.store(count * own / shares_.size(), std::memory_order_relaxed);
      shares_[own].end = count * (own + 1) / shares_.size();
    }
    task_ = &task;
    announce();
    drain(task, 0);
    task_ = nullptr;
    for (int poll = 0; visitors_ != 0; poll = std::min(poll + 1, busy_polls)) rest(poll);
    is_taken_ = false;
  }

 private:
  /// The tasks that a thread starts with. It gets the same ones in every run, and so finds their output in its cache.
  struct alignas(64) share {
    std::atomic<std::size_t> next = 0;
    std::size_t end = 0;
  };

  /// Waking a thread takes as long as a small batch, so workers stay up for about 100 microseconds.
  static constexpr int busy_polls = 500;
  static constexpr int polls_before_sleep = busy_polls + 400;

  static void rest(int poll) {
    if (poll >= busy_polls) return std::this_thread::yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }

  /// Runs a thread's own share, and then what is left of the others.
  void drain(task_ref task, std::size_t own) {
    for (std::size_t turn = 0; turn < shares_.size(); ++turn) {
      share& tasks = shares_[(own + turn) % shares_.size()];
      while (tasks.next.load(std::memory_order_relaxed) < tasks.end) {
        if (const std::size_t index = tasks.next++; index < tasks.end) task(index);
      }
    }
  }

  void announce() {
    {
      const std::scoped_lock lock(mutex_);
      ++announcements_;
    }
    wake_.notify_all();
  }

  void work(std::size_t own) {
    for (std::uint64_t seen = 0; !is_stopping_;) {
      for (int poll = 0; poll < polls_before_sleep && announcements_ == seen; ++poll) rest(poll);
      if (announcements_ == seen) {
        std::unique_lock lock(mutex_);
        wake_.wait(lock, [&] { return announcements_ != seen; });
      }
      seen = announcements_;
      // Counted before the task is read, so that its owner cannot leave while it is in use.
      ++visitors_;
      if (const task_ref* task = task_) drain(*task, own);
      --visitors_;
    }
  }

  void stop() {
    is_stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<std::uint64_t> announcements_ = 0;
  std::atomic<const task_ref*> task_ = nullptr;
  std::atomic<std::size_t> visitors_ = 0;
  std::atomic<bool> is_taken_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::vector<share> shares_;
  std::vector<std::thread> workers_;
};

}  // namespace embshard
