// From rows to their places, in a band that is all in host memory, at little more than the cost of a single shard.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "embshard/core/id_rules.hpp"
#include "embshard/detail/load/snapshot.hpp"

namespace embshard::detail {

/// The top bits of a row's number lead to its shard or, rarely, to one shortly before it.
class shard_index {
 public:
  shard_index(const band& columns, std::uint64_t rows)
      : rows_(rows),
        shift_(std::max(0, static_cast<int>(std::bit_width(rows)) - (columns.slices.size() > 1 ? top_bits : 0))) {
    for (const slice& part : columns.slices) {
      const host_rows& held = part.access.rows;
      shards_.push_back({part.rows.end, address_of(held.codes) - part.rows.begin * held.code_stride, held.code_stride,
                         address_of(held.params) - part.rows.begin * held.param_stride, held.param_stride});
    }
    for (std::uint64_t cell = 0; rows != 0 && cell <= (rows - 1) >> shift_; ++cell)
      first_shards_.push_back(static_cast<std::uint32_t>(&columns.slice_of(cell << shift_) - columns.slices.data()));
  }

  void resolve(const id_resolver& resolver, index_span ids, row_ref* refs) const {
    const auto locate = [shards = shards_.data(), first_shards = first_shards_.data(),
                         shift = shift_](std::uint64_t row) {
      const shard* found = shards + first_shards[row >> shift];
      while (row >= found->end) [[unlikely]] {
        ++found;
      }
      return row_ref{bit_cast<const std::byte*>(found->codes + row * found->code_stride),
                     bit_cast<const std::byte*>(found->params + row * found->param_stride)};
    };
    const std::uint64_t plain_ids = resolver.is_plain() ? rows_ : 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (const auto id = static_cast<std::uint64_t>(ids[i]); id < plain_ids) [[likely]] {
        refs[i] = locate(id);
      } else {
        resolver.resolve(ids, i, 1, refs + i, locate);
      }
    }
  }

 private:
  static constexpr int top_bits = 11;

  /// The addresses are those that row 0 would have.
  struct shard {
    std::uint64_t end;
    std::uintptr_t codes, code_stride, params, param_stride;
  };

  std::uint64_t rows_;
  int shift_;
  std::vector<shard> shards_;
  std::vector<std::uint32_t> first_shards_;
};

}  // namespace embshard::detail
