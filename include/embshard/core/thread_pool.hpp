// A plain executor for programs that have no thread pool yet.
#pragma once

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

  explicit thread_pool(std::size_t threads) {
    if (threads == 0 || threads > max_threads) {
      detail::fail(errc::invalid_argument, "a thread pool has 1 to ", max_threads, " threads, not ", threads);
    }
    try {
      while (concurrency() < threads) workers_.emplace_back([this] { work(); });
    } catch (...) {
      stop();
      throw;
    }
  }

  thread_pool(const thread_pool&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;
  ~thread_pool() { stop(); }

  [[nodiscard]] std::size_t concurrency() const { return workers_.size() + 1; }

  void run(std::size_t count, task_ref task) {
    job current{task, count};
    if (is_taken_.exchange(true)) return current.drain();
    job_ = &current;
    announce();
    current.drain();
    job_ = nullptr;
    while (visitors_ != 0) std::this_thread::yield();
    is_taken_ = false;
  }

 private:
  struct job {
    task_ref task;
    std::size_t count;
    std::atomic<std::size_t> next = 0;

    void drain() {
      for (std::size_t index = next++; index < count; index = next++) task(index);
    }
  };

  /// Waking a thread takes as long as a small batch, so workers stay up for about 100 microseconds.
  static constexpr int polls_before_sleep = 400;

  void announce() {
    {
      const std::scoped_lock lock(mutex_);
      ++announcements_;
    }
    wake_.notify_all();
  }

  void work() {
    for (std::uint64_t seen = 0; !is_stopping_;) {
      for (int poll = 0; poll < polls_before_sleep && announcements_ == seen; ++poll) std::this_thread::yield();
      if (announcements_ == seen) {
        std::unique_lock lock(mutex_);
        wake_.wait(lock, [&] { return announcements_ != seen; });
      }
      seen = announcements_;
      // Counted before the job is read, so that its owner cannot leave while it is in use.
      ++visitors_;
      if (job* current = job_) current->drain();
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
  std::atomic<job*> job_ = nullptr;
  std::atomic<std::size_t> visitors_ = 0;
  std::atomic<bool> is_taken_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace embshard
