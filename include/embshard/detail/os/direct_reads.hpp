// Reads that go round the page cache. Some file systems accept O_DIRECT and then buffer all the same, so they are
// asked.
#pragma once

#include <fcntl.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/statfs.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "embshard/detail/os/call_numbers.hpp"
#include "embshard/detail/os/calls.hpp"

namespace embshard::detail::system {

inline constexpr std::size_t smallest_sector = 512;
inline constexpr std::size_t largest_sector = 4096;

/// The parts that we need of the kernel's `statx`, which older headers lack.
struct extended_status {
  static constexpr std::uint32_t has_alignments = 0x2000;
  static constexpr std::uint64_t is_compressed = 0x4;

  std::uint32_t mask, block_bytes;
  std::uint64_t attributes, before[17];
  std::uint32_t memory_alignment, offset_alignment;
  std::uint64_t after[12];
};

static_assert(sizeof(extended_status) == 256 && offsetof(extended_status, memory_alignment) == 0x98);

/// The least alignment that direct reads of a file may have, for all that the system says; or 0 if it has none.
inline std::size_t stated_alignment([[maybe_unused]] int descriptor) {
  std::size_t alignment = smallest_sector;
#ifdef __linux__
  extended_status status{};
  if (::syscall(statx_call, descriptor, "", AT_EMPTY_PATH, extended_status::has_alignments, &status) != 0) status = {};
  if ((status.mask & extended_status::has_alignments) != 0) {
    if (status.offset_alignment == 0) return 0;
    alignment = std::max<std::size_t>({alignment, status.offset_alignment, status.memory_alignment});
  }
  // btrfs buffers reads of less than its block, and those of a compressed file.
  constexpr std::uint32_t btrfs = 0x9123683E;
  if (struct statfs volume{};
      ::fstatfs(descriptor, &volume) == 0 && static_cast<std::uint32_t>(volume.f_type) == btrfs) {
    if ((status.attributes & extended_status::is_compressed) != 0) return 0;
    alignment = std::max(alignment, static_cast<std::size_t>(volume.f_bsize));
  }
#endif
  return alignment;
}

/// Turns direct reads on, and returns what they must be aligned to; or 0 if the file has none.
inline std::size_t go_direct([[maybe_unused]] int descriptor) {
#ifdef O_DIRECT
  const std::size_t least = stated_alignment(descriptor);
  const int flags = ::fcntl(descriptor, F_GETFL);
  if (least == 0 || ::fcntl(descriptor, F_SETFL, flags | O_DIRECT) != 0) return 0;
  alignas(largest_sector) std::byte page[largest_sector];
  for (std::size_t sector = least; sector <= largest_sector; sector *= 2) {
    if (try_read(descriptor, 0, {page, sector}) >= 0) return sector;
  }
  ::fcntl(descriptor, F_SETFL, flags);
#endif
  return 0;
}

/// Turns reading ahead off.
inline void expect_random_reads([[maybe_unused]] int descriptor) {
#ifdef POSIX_FADV_RANDOM
  ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
#endif
}

}  // namespace embshard::detail::system
