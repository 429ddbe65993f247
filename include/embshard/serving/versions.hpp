// The versions of a live model, and which of them readers still use. A reader takes no lock and never waits.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "embshard/serving/engine.hpp"
#include "embshard/serving/row_layer.hpp"

namespace embshard::detail {

struct model;

struct table_version {
  std::shared_ptr<const snapshot> table;  ///< Another one after a move or a replacement.
  table_changes changes = {};
};

struct model_version {
  std::uint64_t number = 0;
  std::vector<table_version> tables;
  std::shared_ptr<const model> whole;  ///< The same tables, with their features.
};

/// One reader's place, which holds the version that it uses: a hazard pointer.
struct alignas(64) version_seat {
  std::atomic<const model_version*> held = nullptr;
  std::mutex mutex;                    ///< Guards `engines`.
  std::vector<const engine*> engines;  ///< Whose work on a GPU outlasts their calls.
};

class version_board {
 public:
  /// The updater keeps each version until it is neither current nor held.
  std::atomic<const model_version*> current = nullptr;
  std::shared_ptr<void> keeper;  ///< Of the versions, once the updater is gone.

  std::shared_ptr<version_seat> take_seat() {
    auto seat = std::make_shared<version_seat>();
    const std::scoped_lock lock(mutex_);
    std::erase_if(seats_, [](const auto& other) { return other.expired(); });
    seats_.push_back(seat);
    return seat;
  }

  [[nodiscard]] std::vector<std::shared_ptr<version_seat>> seats() const {
    std::vector<std::shared_ptr<version_seat>> taken;
    const std::scoped_lock lock(mutex_);
    for (const auto& seat : seats_) {
      if (auto kept = seat.lock()) taken.push_back(std::move(kept));
    }
    return taken;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<version_seat>> seats_;
};

/// A reader's or a prefetch's way to the versions.
class version_pin {
 public:
  explicit version_pin(std::shared_ptr<version_board> board) : board_(std::move(board)), seat_(board_->take_seat()) {}
  version_pin(const version_pin&) = delete;
  version_pin& operator=(const version_pin&) = delete;
  ~version_pin() { release(); }

  [[nodiscard]] const std::shared_ptr<version_board>& board() const { return board_; }

  /// Holds the current version in place of any other.
  const model_version& hold() {
    for (const model_version* seen = board_->current;;) {
      seat_->held = seen;
      const model_version* again = board_->current;
      if (again == seen) return *seen;
      seen = again;
    }
  }

  void release() noexcept { seat_->held.store(nullptr, std::memory_order_release); }

  /// The updater waits for these before it writes to rows that an older version read.
  void watch(std::vector<const engine*> engines) noexcept {
    const std::scoped_lock lock(seat_->mutex);
    seat_->engines = std::move(engines);
  }

  /// Waits for the watched engines in the updater's place, since they are about to go.
  void leave() noexcept {
    const std::scoped_lock lock(seat_->mutex);
    for (const engine* worker : std::exchange(seat_->engines, {})) worker->finish_work();
  }

 private:
  std::shared_ptr<version_board> board_;
  std::shared_ptr<version_seat> seat_;
};

/// Releases a pin, if there is one, at the end of a scope.
class pin_guard {
 public:
  explicit pin_guard(version_pin* pin) : pin_(pin) {}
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
