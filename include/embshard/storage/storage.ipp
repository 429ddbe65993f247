// The definitions for storage.hpp.
#pragma once

#include <memory_resource>

#include "embshard/detail/memory/memory_accounts.hpp"
#include "embshard/storage/storage.hpp"

namespace embshard {

EMBSHARD_INLINE std::pmr::memory_resource* shard_info::tracked(std::pmr::memory_resource* memory, memory_role role,
                                                               memory_kind kind) const {
  if (accounts != nullptr) return accounts->host(memory, role, kind);
  return memory != nullptr ? memory : huge_page_memory();
}

EMBSHARD_INLINE device_memory_resource* shard_info::tracked(device_memory_resource& memory, int device,
                                                            memory_role role) const {
  return accounts != nullptr ? accounts->device(memory, device, role) : &memory;
}

}  // namespace embshard
