// Memory in huge pages.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

#include "embshard/core/bits.hpp"

namespace embshard::detail::system {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Maps zeroed memory on a huge-page boundary and asks for huge pages. Null if there is none.
inline void* map_huge(std::size_t bytes) {
  if (bytes > ~std::size_t{0} / 2) return nullptr;
  const std::size_t length = round_up(bytes, huge_page_bytes);
  void* mapping = ::mmap(nullptr, length + huge_page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const std::size_t lead = (0 - reinterpret_cast<std::uintptr_t>(mapping)) % huge_page_bytes;
  std::byte* start = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) ::munmap(mapping, lead);
  ::munmap(start + length, huge_page_bytes - lead);
#ifdef MADV_HUGEPAGE
  ::madvise(start, length, MADV_HUGEPAGE);
#endif
  return start;
}

/// Keeps a block from `map_huge` from taking a whole huge page for its last few bytes.
inline void keep_tail_small([[maybe_unused]] std::byte* start, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_NOHUGEPAGE
  const std::size_t tail = bytes % huge_page_bytes;
  if (bytes >= huge_page_bytes / 2 && tail != 0) ::madvise(start + (bytes - tail), huge_page_bytes, MADV_NOHUGEPAGE);
#endif
}

inline void unmap_huge(void* start, std::size_t bytes) { ::munmap(start, round_up(bytes, huge_page_bytes)); }

}  // namespace embshard::detail::system
