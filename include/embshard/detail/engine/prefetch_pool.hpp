// A reader's idle prefetches. It keeps a few, since each holds a queue of the kernel's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "embshard/detail/engine/staged_batch.hpp"
#include "embshard/detail/os/fork.hpp"

namespace embshard::detail {

/// Each has a queue and scratch of its own, so that it depends on no reader. Any thread may give one back.
class prefetch_pool {
 public:
  prefetch_pool(shared_features list, const reader_options& options, std::shared_ptr<version_registry> registry)
      : options_{.reader = options, .is_prefetch = true}, registry_(std::move(registry)), list_(std::move(list)) {
    if (!options.prefetch_threads) return;
    if (!options.prefetch_threads->can_post())
      fail(errc::invalid_argument, "the executor in prefetch_threads has no post, so it cannot work in the background");
    // A thread keeps the queue full, so it need not have room for the whole batch.
    io_options& io = options_.reader.io;
    io.prefetch_depth = std::min(io.prefetch_depth, io.queue_depth);
  }

  std::unique_ptr<staged_batch> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      // Room grows by one for each wave that needs more, so a steady need is met and a single burst is not kept.
      if (std::exchange(has_dropped_, false)) room_ = std::min(room_ + 1, most_idle);
      idle_.reserve(room_);
      auto batch = std::make_unique<staged_batch>(list_, options_);
      if (registry_ != nullptr) batch->pin.emplace(registry_);
      return batch;
    }
    std::unique_ptr<staged_batch> batch = std::move(idle_.back());
    idle_.pop_back();
    return batch;
  }

  /// One that was pending across a move lets go of the old shards. It keeps its queue, since destroying one of
  /// AIO's would stall the lookup for tens of milliseconds.
  void give_back(std::unique_ptr<staged_batch> batch) noexcept {
    batch->finish();
    if (batch->pin) batch->pin->release();
    const std::scoped_lock lock(mutex_);
    has_dropped_ |= idle_.size() >= room_;
    if (idle_.size() >= room_) return;
    try {
      if (batch->model().list() != list_) batch->rebind(list_);
      idle_.push_back(std::move(batch));
    } catch (...) {  // NOLINT(bugprone-empty-catch): the next prefetch makes another, and meets the fault again.
    }
  }

  void rebind(const shared_features& list) {
    const std::scoped_lock lock(mutex_);
    list_ = list;
    for (const std::unique_ptr<staged_batch>& batch : idle_) batch->rebind(list);
  }

 private:
  static constexpr std::size_t most_idle = 64;

  staging_options options_;
  std::shared_ptr<version_registry> registry_;
  system::fork_safe_mutex mutex_;
  shared_features list_;
  std::size_t room_ = 8;
  bool has_dropped_ = false;
  std::vector<std::unique_ptr<staged_batch>> idle_;
};

}  // namespace embshard::detail
