// The definitions for memory_snapshot.hpp.
#pragma once

#include <span>
#include <string>

#include "embshard/detail/io/snapshot_pickler.hpp"
#include "embshard/detail/os/atomic_file.hpp"
#include "embshard/io/memory_snapshot.hpp"

namespace embshard {

EMBSHARD_INLINE void save_memory_snapshot(const std::string& path, const memory_snapshot& taken) {
  const std::string bytes = detail::snapshot_pickler(taken).bytes();
  detail::atomic_file file(path);
  file.append(std::as_bytes(std::span(bytes)));
  file.publish();
}

}  // namespace embshard
