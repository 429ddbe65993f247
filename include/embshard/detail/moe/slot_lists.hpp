// The term lists of combine and its gradient, for the CPU and the GPU alike. A position is `token * top_k + slot`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/detail/base/term_lists.hpp"
#include "embshard/moe/slots.hpp"

namespace embshard::detail {

/// Weights as factors, or as a mask.
struct slot_weights {
  value_array values = {};
  bool is_mask = true;
  float epsilon = 0;
  bool is_given = false;

  template <memory_space Space>
  static slot_weights of(const basic_input<Space>& weights) {
    return {weights.array(), false, 0, true};
  }

  template <memory_space Space>
  static slot_weights of(const basic_slot_mask<Space>& mask) {
    if (!(mask.epsilon >= 0)) fail(errc::invalid_argument, "epsilon must be a number from 0 up");
    return mask.weights ? slot_weights{mask.weights->array(), true, mask.epsilon, true} : slot_weights{};
  }

  EMBSHARD_HOST_DEVICE float operator[](std::size_t position) const { return is_given ? values[position] : 1; }

  /// Compares bits, which no compiler flag flushes to zero, and which put NaN above all.
  [[nodiscard]] EMBSHARD_HOST_DEVICE bool drops(float weight) const {
    return is_given && bit_cast<std::uint32_t>(weight) << 1 <= bit_cast<std::uint32_t>(epsilon) << 1;
  }
};

/// The forward pass: a list for each token.
struct slot_lists {
  index_array indices;
  std::size_t tokens, top_k;
  bool is_by_slot;
  std::uint64_t rows;
  on_bad_id policy;
  slot_weights weights;
  bool reads_dropped = false;  ///< Whether a slot that its weight drops must still name a row.

  template <class Indices>
  static slot_lists of(const basic_slots<Indices>& slots, std::uint64_t rows, on_bad_id policy,
                       const slot_weights& weights) {
    const auto indices = index_array::of(slots.indices);
    if (slots.top_k == 0 || indices.size % slots.top_k != 0)
      fail(errc::size_mismatch, indices.size, " indices do not make whole tokens of ", slots.top_k, " slots");
    if (weights.is_given) check_count("weights", weights.values.size, indices.size);
    return {indices, indices.size / slots.top_k, slots.top_k, slots.order == slot_order::by_slot, rows, policy,
            weights};
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t size() const { return tokens; }
  EMBSHARD_HOST_DEVICE term_list operator[](std::size_t token) const {
    return {token * top_k, (token + 1) * top_k, token};
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE term term_at(const term_list& list, std::size_t position) const {
    const float weight = weights[position];
    const std::int64_t row = row_of(indices[place_of(list.out_row, position)]);
    return {weights.drops(weight) ? -1 : row, weights.is_mask ? 1 : weight};
  }

  /// Where a position's index is stored.
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t place_of(std::size_t token, std::size_t position) const {
    return is_by_slot ? (position - token * top_k) * tokens + token : position;
  }

  /// Negative for none.
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::int64_t row_of(std::int64_t index) const {
    if (static_cast<std::uint64_t>(index) < rows) return index;
    return index != -1 && policy == on_bad_id::row_zero && rows != 0 ? 0 : -1;
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE bool is_bad(std::size_t token, std::size_t position) const {
    const std::int64_t index = indices[place_of(token, position)];
    return index != -1 && static_cast<std::uint64_t>(index) >= rows &&
           (reads_dropped || !weights.drops(weights[position]));
  }
};

/// Gives each position the row that it adds to, as a key to sort by.
struct key_slots_step {
  slot_lists slots;
  std::uint64_t* keys;

  EMBSHARD_HOST_DEVICE void operator()(std::size_t position) const {
    keys[position] = sorted_positions::key_of(slots.term_at(slots[position / slots.top_k], position).row, slots.rows);
  }
};

/// The backward pass. The first position that names a row sums its gradient, so a token's gradient is read for all its
/// slots together. After the positions comes a list for each row, which writes zeros if no position names it.
struct expert_gradient_lists {
  slot_lists slots;
  sorted_positions sorted;

  [[nodiscard]] EMBSHARD_HOST_DEVICE std::size_t size() const { return sorted.count + slots.rows; }

  EMBSHARD_HOST_DEVICE term_list operator[](std::size_t number) const {
    const bool is_position = number < sorted.count;
    const std::int64_t named = is_position ? slots.term_at(slots[number / slots.top_k], number).row
                                           : static_cast<std::int64_t>(number - sorted.count);
    if (named < 0) return {};
    const auto row = static_cast<std::uint64_t>(named);
    const std::size_t begin = sorted.begin_of(row), end = sorted.end_of(row, begin);
    return (is_position ? sorted.positions[begin] == number : begin == end) ? term_list{begin, end, row} : term_list{};
  }

  [[nodiscard]] EMBSHARD_HOST_DEVICE term term_at(const term_list& /*list*/, std::size_t place) const {
    const std::uint32_t position = sorted.positions[place];
    return {static_cast<std::int64_t>(position / slots.top_k), slots.weights.is_mask ? 1 : slots.weights[position]};
  }

  /// The row whose dot product with the token's gradient is a position's weight gradient; negative for none.
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::int64_t row_read_at(std::size_t position) const {
    return slots.row_of(slots.indices[slots.place_of(position / slots.top_k, position)]);
  }
};

inline float checked_scale(float scale) {
  if (!is_finite(scale)) fail(errc::invalid_argument, "the scale is not finite");
  return scale;
}

template <memory_space Space>
sum_target combine_target(const slot_lists& slots, std::size_t hidden, const output_matrix& out,
                          const basic_combine_options<Space>& options) {
  const value_array addend = options.addend ? options.addend->array() : value_array{};
  const bool is_in_place = addend.data == out.data && addend.size == out.size && addend.type == out.type;
  if (options.addend && !is_in_place) check_count("values in the addend", addend.size, slots.tokens * hidden);
  const output_matrix checked = checked_output(out, slots.tokens, hidden);
  return {checked, checked_scale(options.scale), addend, is_in_place ? checked.stride : hidden};
}

}  // namespace embshard::detail
