// The updater's side of the version registry: publishes versions, and keeps those that readers hold.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/engine/versions.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard::detail {

inline model_revision revision_of(const model_version& version) {
  return {version.model_id, version.number, version.mark};
}

/// Polls, since readers signal nothing. False if `patience` runs out first.
inline bool wait_until(function_ref<bool()> is_ready, std::chrono::microseconds patience) {
  const auto start = std::chrono::steady_clock::now();
  while (!is_ready()) {
    const auto waited = std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
    if (waited >= patience) return false;
    std::this_thread::sleep_for(std::clamp(waited / 4, std::chrono::microseconds(20), std::chrono::microseconds(2000)));
  }
  return true;
}

/// For one thread at a time.
class version_keeper {
 public:
  /// One version, in a node of its own so that publishing it cannot fail.
  using draft = std::list<model_version>;

  version_keeper() { registry_->keeper = kept_; }

  [[nodiscard]] const std::shared_ptr<version_registry>& registry() const { return registry_; }
  [[nodiscard]] const model_version& current() const { return kept_->back(); }
  [[nodiscard]] draft copy_of_current() const { return {current()}; }

  void publish(draft& next) noexcept {
    next.front().serial = ++published_;
    kept_->splice(kept_->end(), next);
    registry_->current = &current();
  }

  /// Drops the versions that nobody holds, and returns the number of the oldest that is left.
  std::uint64_t sweep() {
    std::vector<const model_version*> held = {&current()};
    for (const auto& slot : registry_->slots()) held.push_back(slot->held);
    kept_->remove_if(
        [&](const model_version& version) { return std::find(held.begin(), held.end(), &version) == held.end(); });
    return kept_->front().number;
  }

  /// Of the versions that are kept, in order.
  [[nodiscard]] std::vector<std::uint64_t> numbers() const {
    std::vector<std::uint64_t> kept;
    for (const model_version& version : *kept_) kept.push_back(version.number);
    return kept;
  }

  [[nodiscard]] bool keeps_other_shards() const { return kept_->front().whole != current().whole; }

  /// Waits for what readers have enqueued on GPUs under versions that they no longer hold.
  void finish_readers_work() const {
    for (const auto& slot : registry_->slots()) {
      const std::scoped_lock lock(slot->mutex);
      if (slot->finish_work) slot->finish_work();
    }
  }

  /// Of the layers of all versions that are kept.
  [[nodiscard]] std::size_t pending_bytes() const {
    std::set<const row_layer*> seen;
    std::size_t total = 0;
    for (const model_version& version : *kept_) {
      for (const table_version& table : version.tables) {
        for (const auto& layer : table.changes.layers)
          total += seen.insert(layer.get()).second ? layer->footprint() : 0;
      }
    }
    return total;
  }

 private:
  std::shared_ptr<version_registry> registry_ = std::make_shared<version_registry>();
  std::shared_ptr<draft> kept_ = std::make_shared<draft>();
  std::uint64_t published_ = 0;
};

}  // namespace embshard::detail
