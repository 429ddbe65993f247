// The descriptors of the files that tables are in. The process has one for each file and way of reading it, and keeps
// no more open than half of its limit. Past that an idle one is closed, and opened again when it is needed.
#pragma once

#include <atomic>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/config.hpp"
#include "embshard/detail/os/calls.hpp"
#include "embshard/detail/os/file_stamp.hpp"
#include "embshard/detail/os/fork.hpp"
#include "embshard/detail/os/inode_anchor.hpp"

namespace embshard::detail::system {

enum class file_use : std::uint8_t { reads, random_reads, direct_reads, updates };

class descriptor_pool;

/// A file in the pool. It lasts while it has an owner or a hold.
class pooled_file {
 public:
  struct key {
    file_stamp stamp;
    file_use use;
    std::string path;  ///< Absolute and without links, so that it stays good if the process or a link moves.

    friend bool operator==(const key&, const key&) = default;  // nvcc loses the one that <=> implies.
    friend std::strong_ordering operator<=>(const key&, const key&) = default;
  };

  pooled_file(descriptor_pool& pool, key identity) : pool_(pool), key_(std::move(identity)) {}

  [[nodiscard]] const key& identity() const { return key_; }

  pooled_file& with_another_owner();
  void disown() noexcept;

 private:
  friend class descriptor_pool;
  friend class held_descriptor;

  static constexpr std::uint32_t is_open = 1U << 31, is_ownerless = 1U << 30;

  [[nodiscard]] int objection_to(const struct stat& status) const;
  [[nodiscard]] owned_descriptor open_again() const;
  [[nodiscard]] bool try_close();

  descriptor_pool& pool_;
  key key_;
  std::atomic<std::uint32_t> state_ = 0;  ///< Those two bits, and the number of holds.
  std::atomic<bool> was_used_ = true;
  // These change under the pool's lock: the descriptor only while `is_open` is off, the next two only without holds.
  owned_descriptor descriptor_;
  file_stamp closed_as_;
  inode_anchor anchor_;
  std::size_t owners_ = 0, place_ = 0;
};

/// Keeps a descriptor open. For a file that is open, taking one is a single atomic addition.
class held_descriptor {
 public:
  /// For one that is in no pool.
  explicit held_descriptor(int number = -EBADF) : number_(number) {}

  /// If the pool is full and all in it are held, this fails with EAGAIN unless it `may_overfill` it.
  held_descriptor(pooled_file& file, bool may_overfill) : file_(&file) {
    const bool is_open = (file.state_.fetch_add(1, std::memory_order_acquire) & pooled_file::is_open) != 0;
    number_ = is_open ? file.descriptor_.number() : reopen(may_overfill);
    if (!file.was_used_.load(std::memory_order_relaxed)) file.was_used_.store(true, std::memory_order_relaxed);
  }

  held_descriptor(held_descriptor&& other) noexcept
      : file_(std::exchange(other.file_, nullptr)), number_(other.number_) {}
  held_descriptor& operator=(held_descriptor other) noexcept {
    std::swap(file_, other.file_);
    std::swap(number_, other.number_);
    return *this;
  }
  ~held_descriptor() {
    if (file_ == nullptr) return;
    const std::uint32_t before = file_->state_.fetch_sub(1, std::memory_order_acq_rel);
    if ((before & ~pooled_file::is_open) == (pooled_file::is_ownerless | 1)) delete file_;
  }

  [[nodiscard]] int number() const { return number_; }
  /// Why there is no descriptor, or 0.
  [[nodiscard]] int error() const { return number_ < 0 ? -number_ : 0; }

  /// As `pread`, but with a negated error number. It also reads a file that could not be opened again, if it can.
  [[nodiscard]] std::int64_t try_read(std::uint64_t offset, std::span<std::byte> into) const;
  /// As the file is now; or if it could not be opened again, as it was. Errors name `path`.
  [[nodiscard]] file_stamp stamp(const std::string& path) const;

 private:
  [[nodiscard]] int reopen(bool may_overfill) const;

  pooled_file* file_ = nullptr;
  int number_;
};

class descriptor_pool {
 public:
  /// It is never destroyed, so tables may outlive `main`.
  static descriptor_pool& of_process();

  /// Opens any file. If the process has no descriptor to spare, it first closes some of the pool's.
  owned_descriptor open(const char* path, int flags);

  /// Takes over a descriptor, or closes it if there is one like it. The caller becomes an owner of the result.
  pooled_file& share(owned_descriptor opened, pooled_file::key identity);

 private:
  friend class pooled_file;
  friend class held_descriptor;

  descriptor_pool() = default;

  int reopen(pooled_file& file, bool may_overfill);
  void install(pooled_file& file, owned_descriptor opened);
  bool shrink_to(std::size_t count);
  void unlist(pooled_file& file);

  fork_safe_mutex mutex_;
  std::map<pooled_file::key, pooled_file*> files_;
  std::vector<pooled_file*> open_;  ///< It has room for all, so that reopening allocates nothing.
  std::size_t hand_ = 0;
};

}  // namespace embshard::detail::system

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/os/descriptor_pool.ipp"
#endif
