// Reduces bags on one thread: lists the short ones, and finishes means and narrow outputs. All scratch is on the stack,
// about 100 KiB of it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "embshard/detail/cpu/long_bags.hpp"

namespace embshard::detail {

class bag_reducer {
 public:
  bag_reducer(const bag_batch& batch, list_settings settings) : batch_(batch), list_(batch.ids(), settings) {}

  /// Takes a strip's bags from `at` up to `end_bag`, but for those longer than `longest`. Returns whether it left any.
  /// Their results are written by the next `flush`.
  [[gnu::noinline]] bool add(const strip& columns, bag_cursor at, std::size_t end_bag, std::size_t longest) {
    const feature_bags& bags = *columns.bags;
    const list_op op = op_for(bags);
    const bool is_direct = bags.out_type == element_type::f32;
    bool left_any = false;
    while (at.bag < end_bag) {
      std::size_t most = std::min(end_bag - at.bag, list_.room_for_bags());
      if (!is_direct && most * columns.columns > room_for_results()) most = room_for_results() / columns.columns;
      const bag_cursor taken = take_short_bags(op, at.bag, most);
      if (taken.bag == 0) [[unlikely]] {
        at = make_room(columns, at, longest, left_any);
        continue;
      }
      bag_run run{reinterpret_cast<float*>(bags.output_of(at.bag, columns.column)), bags.out_stride, taken.bag};
      if (!is_direct || bags.op == reduction::mean) run = finish_later(columns, at, run, op);
      list_.push(columns, op, at.position, taken.position, run);
      at = {at.bag + taken.bag, at.position + taken.position};
    }
    return left_any;
  }

  /// Takes all of a strip's bags. With one sample that is one bag, whose length is known, for each of many strips.
  EMBSHARD_ALWAYS_INLINE void add_all(const strip& columns) {
    const feature_bags& bags = *columns.bags;
    const std::size_t count = bags.range.ids();
    if (bags.range.bags() != 1 || count > std::min(chunk_positions, list_.room_for_ids()) ||
        list_.room_for_bags() == 0 || bags.out_type != element_type::f32 || bags.op == reduction::mean) [[unlikely]] {
      add(columns, bags.range.begin, bags.range.end.bag, ~std::size_t{0});
      return;
    }
    *list_.next_lengths() = static_cast<std::uint16_t>(count);
    list_.push(columns, op_for(bags), bags.range.begin.position, count,
               {reinterpret_cast<float*>(bags.out) + columns.column, 0, 1});
  }

  [[gnu::noinline]] void flush() {
    list_.flush();
    for (const unfinished_run& each : std::span(unfinished_, unfinished_count_)) finish(each);
    unfinished_count_ = result_count_ = 0;
  }

 private:
  /// A listed run whose FP32 results are still to be divided, or to be narrowed into the output.
  struct unfinished_run {
    const strip* columns;
    std::size_t first_bag, first_position;
    bag_run run;
    const std::uint16_t* lengths;  ///< Null unless it is to be divided.
  };

  [[nodiscard]] std::size_t room_for_results() const { return cpu_tuning::scratch_floats - result_count_; }

  [[nodiscard]] list_op op_for(const feature_bags& bags) const {
    if (!is_sum(bags.op)) return bags.op == reduction::max ? list_op::max : list_op::gather;
    return bags.weights != nullptr ? list_op::weighted_sum : unweighted_sum_;
  }

  /// Counts the bags from `first` that fit the list, at most `most`, and their ids. It stops before a long bag.
  EMBSHARD_ALWAYS_INLINE bag_cursor take_short_bags(list_op op, std::size_t first, std::size_t most) {
    const std::size_t room = list_.room_for_ids();
    if (takes_one_row(op)) return {std::min(most, room), std::min(most, room)};
    std::uint16_t* lengths = list_.next_lengths();
    if (batch_.grouped_by() == bag_batch::grouping::fixed) {
      const std::size_t length = batch_.length(0);
      const std::size_t bags = length > chunk_positions ? 0 : most * length <= room ? most : room / length;
      std::fill_n(lengths, bags, static_cast<std::uint16_t>(length));
      return {bags, bags * length};
    }
    bag_cursor taken;
    for (; taken.bag < most; ++taken.bag) {
      const std::size_t length = batch_.length(first + taken.bag);
      if (length > chunk_positions || taken.position + length > room) break;
      lengths[taken.bag] = static_cast<std::uint16_t>(length);
      taken.position += length;
    }
    return taken;
  }

  /// For a bag that the list cannot take now. Passes it if it is long, and returns where to go on.
  [[gnu::noinline]] bag_cursor make_room(const strip& columns, bag_cursor at, std::size_t longest, bool& left_any) {
    flush();
    const std::size_t length = columns.bags->op == reduction::gather ? 1 : batch_.length(at.bag);
    if (length <= chunk_positions) return at;
    if (length <= longest) reduce_long_bag(batch_, columns, at, results_, &list_, {});
    left_any |= length > longest;
    return {at.bag + 1, at.position + length};
  }

  /// Returns the run with the place of its FP32 results.
  bag_run finish_later(const strip& columns, bag_cursor at, bag_run run, list_op op) {
    if (columns.bags->out_type != element_type::f32) {
      run = {results_ + result_count_, columns.columns, run.bags};
      result_count_ += run.bags * columns.columns;
    }
    const bool is_divided = columns.bags->op == reduction::mean && !takes_one_row(op);
    unfinished_[unfinished_count_++] = {&columns, at.bag, at.position, run,
                                        is_divided ? list_.next_lengths() : nullptr};
    return run;
  }

  void finish(const unfinished_run& each) const {
    const strip& columns = *each.columns;
    const feature_bags& bags = *columns.bags;
    const auto& [results, stride, count] = each.run;
    for (std::size_t bag = 0, position = each.first_position; each.lengths != nullptr && bag < count;
         position += each.lengths[bag++])
      columns.average(batch_.ids(), position, each.lengths[bag], results + bag * stride);
    if (bags.out_type == element_type::f32) return;
    const std::size_t together = bags.out_stride == stride ? count : 1;
    for (std::size_t bag = 0; bag < count; bag += together) {
      columns.kernels->rows.narrow(bags.out_type, results + bag * stride,
                                   bags.output_of(each.first_bag + bag, columns.column), together * stride);
    }
  }

  const bag_batch& batch_;
  list_op unweighted_sum_ =
      batch_.grouped_by() == bag_batch::grouping::fixed && batch_.length(0) == 1 ? list_op::sum_of_one : list_op::sum;
  std::size_t unfinished_count_ = 0, result_count_ = 0;
  bag_list list_;
  unfinished_run unfinished_[cpu_tuning::block_bags];
  alignas(64) float results_[cpu_tuning::scratch_floats];
};

}  // namespace embshard::detail
