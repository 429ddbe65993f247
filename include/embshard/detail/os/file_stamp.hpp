// What the system knows of a file without reading it.
#pragma once

#include <sys/stat.h>

#include <array>
#include <compare>
#include <cstdint>

namespace embshard::detail::system {

/// Tells a file from every other, and from itself before a write. Times are in nanoseconds, but tick more coarsely.
struct file_stamp {
  std::uint64_t device = 0, inode = 0, size = 0;
  std::int64_t modified_ns = 0, changed_ns = 0;
  std::array<std::uint64_t, 4> attributes = {};  ///< Its mode, owner, group and number of links.

  static file_stamp from(const struct stat& status) {
    // Unsigned, so that a date past 2262 wraps.
    const auto nanoseconds = [](timespec time) {
      return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                       static_cast<std::uint64_t>(time.tv_nsec));
    };
    return {status.st_dev,
            status.st_ino,
            static_cast<std::uint64_t>(status.st_size),
            nanoseconds(status.st_mtim),
            nanoseconds(status.st_ctim),
            {status.st_mode, status.st_uid, status.st_gid, status.st_nlink}};
  }

  [[nodiscard]] bool has_inode_of(const file_stamp& other) const {
    return device == other.device && inode == other.inode;
  }

  friend bool operator==(const file_stamp&, const file_stamp&) = default;  // nvcc loses the one that <=> implies.
  friend std::strong_ordering operator<=>(const file_stamp&, const file_stamp&) = default;
};

}  // namespace embshard::detail::system
