// The definitions for memory.hpp.
#pragma once

#include <cstddef>
#include <memory_resource>
#include <new>

#include "embshard/core/memory.hpp"
#include "embshard/detail/os/huge_pages.hpp"

namespace embshard::detail {

inline bool takes_huge_pages(std::size_t bytes, std::size_t alignment) {
  return bytes >= system::huge_page_bytes / 2 && alignment <= system::huge_page_bytes;
}

EMBSHARD_INLINE void* huge_page_resource::do_allocate(std::size_t bytes, std::size_t alignment) {
  if (!takes_huge_pages(bytes, alignment)) return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  if (void* block = system::map_huge(bytes)) return block;
  throw std::bad_alloc();
}

EMBSHARD_INLINE void huge_page_resource::do_deallocate(void* block, std::size_t bytes, std::size_t alignment) {
  if (takes_huge_pages(bytes, alignment)) return system::unmap_huge(block, bytes);
  std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
}

EMBSHARD_INLINE void reserve_exactly(buffer<std::byte>& bytes, std::size_t size) {
  bytes.reserve(size);
  if (bytes.has_default_memory()) system::keep_tail_small(bytes.data(), size);
}

}  // namespace embshard::detail
