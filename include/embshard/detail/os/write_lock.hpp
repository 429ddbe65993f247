// One writer at a time for a path, across processes. Readers take no lock.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "embshard/detail/os/fitted_name.hpp"
#include "embshard/detail/os/system.hpp"

namespace embshard::detail {

/// Holds `flock` on a small file beside the target, and removes that file when it lets go. The file ends in the number
/// of its holder's draft, so the next writer can clear away what a dead one left.
class write_lock {
 public:
  /// Unless it `waits`, throws `errc::busy` if there is another writer.
  explicit write_lock(const std::string& path, bool waits = false) : write_lock(path, system::without_links(path)) {
    // The file that we get to lock may be one that its last holder has just removed.
    while (!held_) {
      system::file candidate = system::file::open_lock(lock_path_, path);
      if (!candidate.lock(waits))
        fail(errc::busy, "cannot write '", path, "': another writer holds '", lock_path_, "'");
      if (candidate.is_at(lock_path_)) held_.emplace(std::move(candidate));
    }
    const auto number = std::as_writable_bytes(std::span(&draft_number_, 1));
    if (const std::uint64_t size = held_->size(); size >= number.size()) {
      held_->read(size - number.size(), number);
      abandoned_ = draft_path();
      system::remove(abandoned_);
    }
    draft_number_ = static_cast<std::uint32_t>(system::random_word());
    held_->append(number);
  }

  write_lock(write_lock&& other) noexcept
      : path_(std::move(other.path_)),
        target_(std::move(other.target_)),
        lock_path_(std::move(other.lock_path_)),
        abandoned_(std::move(other.abandoned_)),
        draft_number_(other.draft_number_),
        held_(std::move(other.held_)),
        anchor_(std::move(other.anchor_)) {
    other.held_.reset();
  }
  write_lock& operator=(write_lock&&) = delete;
  ~write_lock() {
    if (held_ || anchor_ != nullptr) system::remove(lock_path_);
    if (held_) held_->unlock();
  }

  /// Goes on holding the lock without a descriptor, if the file can be mapped.
  void close_descriptor() {
    auto anchor = std::make_unique<system::inode_anchor>();
    anchor->try_set(held_->try_hold().number());
    if (!anchor->is_set()) return;
    anchor->keep_from_children();
    anchor_ = std::move(anchor);
    held_.reset();
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  /// What `path()` leads to, if it is a link.
  [[nodiscard]] const std::string& target() const { return target_; }
  /// A name that is the holder's to use.
  [[nodiscard]] std::string draft_path() const { return fitted_name(target_, concat(".", draft_number_, ".tmp")); }
  /// That of a holder that died, or empty. If it was a file, it is gone.
  [[nodiscard]] const std::string& abandoned_draft() const { return abandoned_; }

 private:
  write_lock(std::string path, std::string target)
      : path_(std::move(path)), target_(std::move(target)), lock_path_(fitted_name(target_, ".writing")) {}

  std::string path_, target_, lock_path_, abandoned_;
  std::uint32_t draft_number_ = 0;
  std::optional<system::file> held_;
  std::unique_ptr<system::inode_anchor> anchor_;
};

}  // namespace embshard::detail
