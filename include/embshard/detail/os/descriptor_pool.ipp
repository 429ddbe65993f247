// The definitions for descriptor_pool.hpp.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <string>
#include <utility>

#include "embshard/detail/os/descriptor_pool.hpp"
#include "embshard/detail/os/direct_reads.hpp"

namespace embshard::detail::system {

EMBSHARD_INLINE pooled_file& pooled_file::with_another_owner() {
  const std::scoped_lock lock(pool_.mutex_);
  ++owners_;
  return *this;
}

EMBSHARD_INLINE void pooled_file::disown() noexcept {
  {
    const std::scoped_lock lock(pool_.mutex_);
    if (--owners_ != 0) return;
    pool_.files_.erase(key_);
    if ((state_ & is_open) != 0) pool_.unlist(*this);
  }
  if ((state_.fetch_or(is_ownerless) & ~is_open) == 0) delete this;
}

/// 0 if this is the file that was closed.
EMBSHARD_INLINE int pooled_file::objection_to(const struct stat& status) const {
  const file_stamp found = file_stamp::from(status);
  if (!found.has_inode_of(closed_as_)) return file_is_gone;
  // Without an anchor, a new file may have been given the same inode.
  if (!anchor_.is_set()) return found == closed_as_ ? 0 : file_is_gone;
  if (key_.use == file_use::updates) return found.size == closed_as_.size ? 0 : file_has_changed;
  return found.size == closed_as_.size && found.modified_ns == closed_as_.modified_ns ? 0 : file_has_changed;
}

EMBSHARD_INLINE owned_descriptor pooled_file::open_again() const {
  // Looking first keeps us from opening whatever has the name now, such as a pipe.
  struct stat status{};
  if (::stat(key_.path.c_str(), &status) != 0)
    return owned_descriptor(errno == ENOENT || errno == ENOTDIR ? -file_is_gone : -errno);
  if (const int objection = objection_to(status)) return owned_descriptor(-objection);
  int flags = key_.use == file_use::updates ? O_RDWR : O_RDONLY;
#ifdef O_DIRECT
  if (key_.use == file_use::direct_reads) flags |= O_DIRECT;
#endif
  owned_descriptor opened = pool_.open(key_.path.c_str(), flags);
  if (opened.error() != 0) return opened;
  if (const int objection = ::fstat(opened.number(), &status) != 0 ? errno : objection_to(status))
    return owned_descriptor(-objection);
  if (key_.use != file_use::reads) expect_random_reads(opened.number());
  return opened;
}

EMBSHARD_INLINE bool pooled_file::try_close() {
  // A hold that comes after this waits for the pool's lock.
  if (std::uint32_t idle = is_open; !state_.compare_exchange_strong(idle, 0)) return false;
  anchor_.try_set(descriptor_.number());
  // Without an anchor, the next sync might not hear of a write that has failed.
  struct stat status{};
  if ((key_.use == file_use::updates && !anchor_.is_set()) || ::fstat(descriptor_.number(), &status) != 0) {
    state_ |= is_open;
    return false;
  }
  closed_as_ = file_stamp::from(status);
  descriptor_ = owned_descriptor();
  return true;
}

EMBSHARD_INLINE int held_descriptor::reopen(bool may_overfill) const {
  return file_->pool_.reopen(*file_, may_overfill);
}

EMBSHARD_INLINE std::int64_t held_descriptor::try_read(std::uint64_t offset, std::span<std::byte> into) const {
  if (error() == 0) return system::try_read(number_, offset, into);
  if (file_ == nullptr || error() == file_has_changed) return number_;
  const std::uint64_t size = file_->closed_as_.size;
  if (offset >= size) return 0;
  const std::size_t copied =
      file_->anchor_.read(offset, into.first(std::min<std::uint64_t>(into.size(), size - offset)));
  return copied != 0 ? static_cast<std::int64_t>(copied) : number_;
}

EMBSHARD_INLINE file_stamp held_descriptor::stamp(const std::string& path) const {
  if (error() != 0 && (file_ == nullptr || error() == file_has_changed)) fail_with(error(), "measure", path);
  if (error() != 0) return file_->closed_as_;
  struct stat status{};
  if (::fstat(number_, &status) != 0) fail_with(errno, "measure", path);
  return file_stamp::from(status);
}

EMBSHARD_INLINE descriptor_pool& descriptor_pool::of_process() {
  alignas(descriptor_pool) static std::byte room[sizeof(descriptor_pool)];
  static auto* const pool = new (room) descriptor_pool;
  return *pool;
}

EMBSHARD_INLINE owned_descriptor descriptor_pool::open(const char* path, int flags) {
  while (true) {
    owned_descriptor opened(path, flags);
    if (opened.error() != EMFILE && opened.error() != ENFILE) return opened;
    const std::scoped_lock lock(mutex_);
    const std::size_t before = open_.size();
    shrink_to(before / 2);
    if (open_.size() == before) return opened;
  }
}

EMBSHARD_INLINE pooled_file& descriptor_pool::share(owned_descriptor opened, pooled_file::key identity) {
  auto made = std::make_unique<pooled_file>(*this, identity);
  const std::scoped_lock lock(mutex_);
  if (open_.capacity() <= files_.size()) open_.reserve(2 * files_.size() + 1);
  const auto [place, is_new] = files_.try_emplace(std::move(identity), made.get());
  pooled_file& file = is_new ? *made.release() : *place->second;
  ++file.owners_;
  install(file, std::move(opened));
  return file;
}

/// For a file that is held, and so stays open once it is. Returns its descriptor, or a negated error number.
EMBSHARD_INLINE int descriptor_pool::reopen(pooled_file& file, bool may_overfill) {
  std::unique_lock lock(mutex_);
  if ((file.state_ & pooled_file::is_open) != 0) return file.descriptor_.number();
  if (!may_overfill && !shrink_to(std::max<std::size_t>(descriptor_limit() / 2, 1) - 1)) return -EAGAIN;
  lock.unlock();
  owned_descriptor opened = file.open_again();
  if (opened.error() != 0) return opened.number();
  lock.lock();
  install(file, std::move(opened));
  return file.descriptor_.number();
}

EMBSHARD_INLINE void descriptor_pool::install(pooled_file& file, owned_descriptor opened) {
  if ((file.state_ & pooled_file::is_open) != 0) return;
  const std::size_t limit = descriptor_limit();
  std::size_t others = std::max<std::size_t>(limit / 2, 1) - 1;
  // The system hands out the lowest free number, so a high one means that the rest of the process needs the room.
  if (static_cast<std::size_t>(opened.number()) > limit - limit / 4 && open_.size() > limit / 16)
    others = std::min(others, open_.size() - 1);
  shrink_to(others);
  file.descriptor_ = std::move(opened);
  file.place_ = open_.size();
  open_.push_back(&file);
  file.state_ |= pooled_file::is_open;
}

/// Closes idle files, and spares those that were used since the hand last passed them. False if too many are held.
EMBSHARD_INLINE bool descriptor_pool::shrink_to(std::size_t count) {
  for (std::size_t steps = 2 * open_.size(); open_.size() > count && steps != 0;) {
    pooled_file& file = *open_[hand_++ % open_.size()];
    if (!file.was_used_.exchange(false, std::memory_order_relaxed) && file.try_close()) {
      unlist(file);
      steps = 2 * open_.size();
    } else {
      --steps;
    }
    if (hand_ >= open_.size()) hand_ = 0;
  }
  return open_.size() <= count;
}

EMBSHARD_INLINE void descriptor_pool::unlist(pooled_file& file) {
  open_.back()->place_ = file.place_;
  open_[file.place_] = open_.back();
  open_.pop_back();
}

}  // namespace embshard::detail::system
