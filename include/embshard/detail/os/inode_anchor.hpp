// Keeps a file in being without a descriptor.
#pragma once

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "embshard/detail/os/calls.hpp"

namespace embshard::detail::system {

/// A mapping of a file's first page. While it lasts no other file gets the inode's number, a failure to write the file
/// back is remembered, its contents can be read though it has lost its name, and a lock on the descriptor stays.
class inode_anchor {
 public:
  inode_anchor() = default;
  inode_anchor(const inode_anchor&) = delete;
  inode_anchor& operator=(const inode_anchor&) = delete;
  ~inode_anchor() {
    if (!is_set()) return;
    ::munmap(page_, 1);
    --count_;
  }

  [[nodiscard]] bool is_set() const { return page_ != MAP_FAILED; }

  /// Does nothing if it is set, or the file cannot be mapped.
  void try_set(int descriptor) noexcept {
    if (is_set() || count_ >= most) return;
    page_ = ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, descriptor, 0);
    if (!is_set()) return;
    ::madvise(page_, 1, MADV_RANDOM);
    ++count_;
  }

  /// For the anchor of a lock, which a child process would otherwise hold until it ends.
  void keep_from_children() const noexcept {
#ifdef MADV_DONTFORK
    if (is_set()) ::madvise(page_, 1, MADV_DONTFORK);
#endif
  }

  /// Copies bytes that lie within the file, and returns how many; or 0 if it cannot.
  [[nodiscard]] std::size_t read([[maybe_unused]] std::uint64_t offset,
                                 [[maybe_unused]] std::span<std::byte> into) const noexcept {
#ifdef __linux__
    // From a length of 0, this makes a second mapping of the same file.
    const std::size_t length = offset + into.size();
    void* start = is_set() ? ::mremap(page_, 0, length, MREMAP_MAYMOVE) : MAP_FAILED;
    if (start == MAP_FAILED) return 0;
    // The kernel's copy fails where ours would raise SIGBUS.
    const iovec to{into.data(), into.size()}, from{static_cast<std::byte*>(start) + offset, into.size()};
    const auto copied = ::syscall(SYS_process_vm_readv, ::getpid(), &to, 1L, &from, 1L, 0L);
    ::munmap(start, length);
    if (copied > 0) return static_cast<std::size_t>(copied);
#endif
    return 0;
  }

 private:
  /// A process has 65,530 mappings by default, and its allocator needs some.
  static constexpr std::size_t most = 30'000;
  static inline std::atomic<std::size_t> count_ = 0;

  void* page_ = MAP_FAILED;
};

}  // namespace embshard::detail::system
