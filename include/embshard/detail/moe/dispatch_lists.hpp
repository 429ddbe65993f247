// The steps and term lists of dispatch, for the CPU and the GPU alike. Its positions are places in the index array.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/detail/moe/slot_lists.hpp"

namespace embshard::detail {

struct key_experts_step {
  slot_lists chosen;
  std::uint64_t* keys;

  EMBSHARD_HOST_DEVICE void operator()(std::size_t position) const {
    keys[position] = sorted_positions::key_of(chosen.row_of(chosen.indices[position]), chosen.rows);
  }
};

struct count_kept_step {
  sorted_positions sorted;
  std::size_t capacity;
  std::uint64_t* counts;

  EMBSHARD_HOST_DEVICE void operator()(std::size_t expert) const {
    const std::size_t begin = sorted.begin_of(expert), count = sorted.end_of(expert, begin) - begin;
    counts[expert] = count < capacity ? count : capacity;
  }
};

/// A list for each output row, of the token that goes there.
struct dispatch_lists {
  const std::uint32_t* tokens;  ///< Of the kept slots, by expert.
  const std::uint64_t* ends;    ///< Running counts of each expert's kept slots.
  std::size_t experts, capacity, rows;
  bool is_padded;

  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t size() const { return rows; }
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t kept_before(std::size_t expert) const {
    return expert == 0 ? 0 : ends[expert - 1];
  }
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t first_row_of(std::size_t expert) const {
    return is_padded ? expert * capacity : kept_before(expert);
  }

  EMBSHARD_HOST_DEVICE term_list operator[](std::size_t row) const {
    const std::size_t expert = is_padded ? row / capacity : 0;
    const std::size_t kept = is_padded ? kept_before(expert) + row % capacity : row;
    return {kept, kept < kept_before(is_padded ? expert + 1 : experts) ? kept + 1 : kept, row};
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE term term_at(const term_list& /*list*/, std::size_t kept) const {
    return {tokens[kept]};
  }
};

/// For each sorted place, and each of the offsets.
struct write_dispatch_step {
  slot_lists chosen;
  sorted_positions sorted;
  dispatch_lists lists;
  std::uint32_t* tokens;
  index_sink scatter_index, expert_offsets;

  EMBSHARD_HOST_DEVICE void operator()(std::size_t index) const {
    if (index < expert_offsets.size) expert_offsets.set(index, static_cast<std::int64_t>(lists.kept_before(index)));
    if (index >= sorted.count) return;
    const std::uint64_t expert = sorted.rows[index];
    const std::size_t position = sorted.positions[index], rank = index - sorted.begin_of(expert);
    if (expert >= lists.experts || rank >= lists.capacity) return scatter_index.set(position, -1);
    scatter_index.set(position, static_cast<std::int64_t>(lists.first_row_of(expert) + rank));
    tokens[lists.kept_before(expert) + rank] =
        static_cast<std::uint32_t>(chosen.is_by_slot ? position % chosen.tokens : position / chosen.top_k);
  }
};

}  // namespace embshard::detail
