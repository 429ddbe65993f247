// The memory that a batch needs while its rows are read. All shards share it, so it follows the number of ids and not
// ids times shards.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "embshard/core/memory.hpp"
#include "embshard/storage/storage.hpp"

namespace embshard::detail {

/// Hands out blocks that last until the next batch.
class scratch_arena {
 public:
  explicit scratch_arena(std::pmr::memory_resource* memory) : bytes_(memory) {}

  /// What `take` uses up.
  template <class T>
  static std::size_t bytes_for(std::size_t count) {
    return round_up(count * sizeof(T), 64);
  }

  /// Takes all blocks back, and makes room for `bytes`. It grows by half at least, so that it soon stops growing.
  void reset(std::size_t bytes) {
    used_ = 0;
    if (bytes > bytes_.size()) bytes_.reserve(std::max(bytes, bytes_.size() + bytes_.size() / 2));
  }

  [[nodiscard]] std::size_t room() const { return bytes_.size() - used_; }

  /// There must be room.
  template <class T>
  T* take(std::size_t count) {
    return reinterpret_cast<T*>(bytes_.data() + std::exchange(used_, used_ + bytes_for<T>(count)));
  }

 private:
  buffer<std::byte> bytes_;
  std::size_t used_ = 0;
};

/// One session's way to its reader's arena. A session that a user opens and drives has no arena, and gets its own.
class session_scratch {
 public:
  /// The most that a session takes beyond its bytes for each request.
  static constexpr std::size_t overhead = 512;

  session_scratch(read_context& context, std::size_t bytes_per_request) : context_(context), own_(context.memory) {
    context.state.scratch_per_request += bytes_per_request;
    context.state.scratch_per_submit += overhead;
  }

  /// Returns where to take the `bytes` of one `submit` from. The blocks of the last are no longer needed.
  scratch_arena& with_room_for(std::size_t bytes) {
    if (context_.state.scratch != nullptr && context_.state.scratch->room() >= bytes) return *context_.state.scratch;
    own_.reset(bytes);
    return own_;
  }

 private:
  read_context& context_;
  scratch_arena own_;
};

}  // namespace embshard::detail
