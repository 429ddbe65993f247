// The versions of a live model, and which of them readers still use. A reader takes no lock and never waits.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/error.hpp"
#include "embshard/detail/engine/row_layer.hpp"
#include "embshard/detail/os/fork.hpp"

namespace embshard::detail {

struct model;
struct snapshot;

struct table_version {
  std::shared_ptr<const snapshot> table;  ///< Another one after a move or a replacement.
  table_changes changes = {};
};

struct model_version {
  std::uint64_t number = 0;
  std::vector<table_version> tables;
  std::shared_ptr<const model> whole;  ///< The same tables, with their features.
  std::uint64_t serial = 0;            ///< Counts all that are published, since a move keeps the number.
  std::string model_id = {};
  std::uint64_t mark = 0;
};

/// One reader's place, which holds the version that it uses: a hazard pointer.
struct alignas(64) hazard_slot {
  std::atomic<const model_version*> held = nullptr;
  system::fork_safe_mutex mutex;      ///< Guards `finish_work`, and what it refers to.
  std::function<void()> finish_work;  ///< Waits for the reader's work on GPUs, which outlasts its calls.
};

class version_registry {
 public:
  /// The updater keeps each version until it is neither current nor held.
  std::atomic<const model_version*> current = nullptr;
  std::shared_ptr<void> keeper;               ///< Of the versions, once the updater is gone.
  std::optional<system::process_mark> owner;  ///< Set if the updater writes to files that readers read.

  /// A child shares those files with its parent, but not the versions that say which of their rows may be read.
  void check_process() const {
    if (owner && owner->is_inherited())
      fail(errc::unsupported,
           "a live collection with a directory cannot be used in the child of a fork: build it after the fork");
  }

  std::shared_ptr<hazard_slot> take_slot() {
    check_process();
    auto slot = std::make_shared<hazard_slot>();
    const std::scoped_lock lock(mutex_);
    std::erase_if(slots_, [](const auto& other) { return other.expired(); });
    slots_.push_back(slot);
    return slot;
  }

  [[nodiscard]] std::vector<std::shared_ptr<hazard_slot>> slots() const {
    std::vector<std::shared_ptr<hazard_slot>> taken;
    const std::scoped_lock lock(mutex_);
    for (const auto& slot : slots_) {
      if (auto kept = slot.lock()) taken.push_back(std::move(kept));
    }
    return taken;
  }

 private:
  mutable system::fork_safe_mutex mutex_;
  std::vector<std::weak_ptr<hazard_slot>> slots_;
};

/// A reader's or a prefetch's way to the versions.
class version_pin {
 public:
  explicit version_pin(std::shared_ptr<version_registry> registry)
      : registry_(std::move(registry)), slot_(registry_->take_slot()), holder_(slot_) {}
  version_pin(const version_pin&) = delete;
  version_pin& operator=(const version_pin&) = delete;
  ~version_pin() { release(); }

  /// Holds the current version in place of any other.
  const model_version& hold() {
    registry_->check_process();
    for (const model_version* seen = registry_->current;;) {
      holder_->held = seen;
      const model_version* again = registry_->current;
      if (again == seen) return *seen;
      seen = again;
    }
  }

  void release() noexcept { holder_->held.store(nullptr, std::memory_order_release); }

  /// Each then holds the other's version. Storing a version in a second slot could be missed by the updater.
  void trade(version_pin& other) noexcept { holder_.swap(other.holder_); }

  /// The updater calls this before it writes to rows that an older version read.
  void watch(std::function<void()> finish_work) noexcept {
    const std::scoped_lock lock(slot_->mutex);
    slot_->finish_work = std::move(finish_work);
  }
  [[nodiscard]] system::fork_safe_mutex& watch_mutex() const { return slot_->mutex; }

  /// Waits in the updater's place, since the reader is about to go.
  void leave() noexcept {
    const std::scoped_lock lock(slot_->mutex);
    try {
      if (slot_->finish_work) slot_->finish_work();
      slot_->finish_work = nullptr;
    } catch (...) {
      slot_->finish_work = nullptr;  // The GPU has failed, and nobody is left to take its results.
    }
  }

 private:
  std::shared_ptr<version_registry> registry_;
  std::shared_ptr<hazard_slot> slot_, holder_;  ///< The same, until a `trade`.
};

/// Releases a pin at the end of a scope.
class pin_guard {
 public:
  explicit pin_guard(version_pin& pin) : pin_(&pin) {}
  pin_guard(const pin_guard&) = delete;
  pin_guard& operator=(const pin_guard&) = delete;
  ~pin_guard() {
    if (pin_ != nullptr) pin_->release();
  }

  void keep() { pin_ = nullptr; }

 private:
  version_pin* pin_;
};

}  // namespace embshard::detail
