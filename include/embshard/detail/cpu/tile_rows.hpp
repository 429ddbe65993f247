// The two ways in which a tile kernel finds the row at a position.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/detail/cpu/kernel_set.hpp"

namespace embshard::detail {

/// Where a row would be. Plain numbers, because ids are not checked before they are prefetched.
struct row_address {
  std::uintptr_t codes, params;
};

EMBSHARD_ALWAYS_INLINE void prefetch_line(std::uintptr_t address) {
  __builtin_prefetch(bit_cast<const void*>(address));
  asm volatile("");  // GCC takes a function that only prefetches for one without effect, and drops calls to it.
}

EMBSHARD_ALWAYS_INLINE void prefetch_bytes(std::uintptr_t start, std::size_t bytes) {
  for (std::size_t offset = 0; offset < start % 64 + bytes; offset += 64) prefetch_line(start + offset);
}

/// Makes the compiler hold `pointer` in one register. Intel's cores split a vector instruction in two if
/// its address is the sum of two.
EMBSHARD_ALWAYS_INLINE const std::byte* in_register(const std::byte* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// The resolver of one dense shard, built into the kernel: a comparison and a multiplication an id.
class dense_rows {
 public:
  explicit dense_rows(const tile_job& job) : shard_(job.shard), ids_(job.ids) { shard_.codes += job.code_offset; }

  bool find(std::size_t position, row_ref& row) {
    const std::uint64_t id = id_at(position);
    if (id >= shard_.count) [[unlikely]] {
      skipped_any_ = true;
      return false;
    }
    row = shard_[id];
    row.codes = in_register(row.codes);
    return true;
  }

  [[nodiscard]] row_address address_at(std::size_t position) const {
    const std::uint64_t id = id_at(position);
    return {address_of(shard_.codes) + id * shard_.code_stride, address_of(shard_.params) + id * shard_.param_stride};
  }

  [[nodiscard]] bool skipped_any() const { return skipped_any_; }

 private:
  [[nodiscard]] std::uint64_t id_at(std::size_t position) const {
    return load_unaligned<std::uint64_t>(ids_ + position * sizeof(std::uint64_t));
  }

  host_rows shard_;
  const std::byte* ids_;
  bool skipped_any_ = false;
};

/// Rows that were resolved beforehand, wherever they are.
class resolved_rows {
 public:
  resolved_rows(const row_ref* refs, std::size_t code_offset) : refs_(refs), code_offset_(code_offset) {}
  explicit resolved_rows(const tile_job& job) : resolved_rows(job.refs, job.code_offset) {}

  bool find(std::size_t position, row_ref& row) const {
    if (!refs_[position].is_live()) return false;
    row = {in_register(refs_[position].codes + code_offset_), refs_[position].params};
    return true;
  }

  [[nodiscard]] row_address address_at(std::size_t position) const {
    return {address_of(refs_[position].codes) + code_offset_, address_of(refs_[position].params)};
  }

  [[nodiscard]] static bool skipped_any() { return false; }

 private:
  const row_ref* refs_;
  std::size_t code_offset_;
};

}  // namespace embshard::detail
