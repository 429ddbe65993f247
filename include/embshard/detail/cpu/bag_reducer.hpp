// Reduces bags on one thread: lists the short ones, cuts the long ones into chunks, and finishes means and narrow
// outputs. All scratch is on the stack, about 100 KiB of it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "embshard/detail/cpu/bag_list.hpp"
#include "embshard/detail/cpu/tasks.hpp"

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

  /// Reduces a bag of several chunks, after a `flush`. Threads share the chunks, whose results are combined in order.
  [[gnu::noinline]] void reduce_long_bag(const strip& columns, bag_cursor at, executor_ref threads) {
    const row_kernels& row_ops = columns.kernels->rows;
    const bool is_max = columns.bags->op == reduction::max;
    const std::size_t width = columns.columns, length = batch_.length(at.bag), end = at.position + length;
    // -0 is the one start that changes no sum: products that underflow can make a chunk -0.
    float total[cpu_tuning::strip_columns];
    std::fill_n(total, width, -0.0F);

    std::size_t next = at.position;
    if (is_max) {
      for (row_ref row; next < end && (columns.resolve(batch_.ids(), next, 1, &row), !row.is_live());) ++next;
      // The first live row starts the maximum; with none, the last position gathers zeros.
      list_.push(columns, list_op::gather, std::min(next, end - 1), 1, {total, width, 1});
      list_.flush();
    }
    while (next < end) {
      const std::size_t positions = std::min(cpu_tuning::scratch_floats / width * chunk_positions, end - next);
      const std::size_t chunks = ceil_div(positions, chunk_positions);
      const std::size_t tasks = std::min(chunks, task_count(positions, width, threads));
      threads.run(tasks, [&, this](std::size_t task) {
        const std::size_t first = chunks * task / tasks;
        const std::size_t stop = std::min(chunks * (task + 1) / tasks * chunk_positions, positions);
        reduce_chunks(columns, {next + first * chunk_positions, next + stop}, results_ + first * width);
      });
      for (std::size_t chunk = 0; chunk < chunks; ++chunk)
        (is_max ? row_ops.max_into : row_ops.add_into)(total, results_ + chunk * width, width);
      next += positions;
    }
    if (columns.bags->op == reduction::mean) average(columns, total, at.position, length);
    row_ops.narrow(columns.bags->out_type, total, columns.bags->output_of(at.bag, columns.column), width);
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
    if (length <= longest) reduce_long_bag(columns, at, {});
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
      average(columns, results + bag * stride, position, each.lengths[bag]);
    if (bags.out_type == element_type::f32) return;
    const std::size_t together = bags.out_stride == stride ? count : 1;
    for (std::size_t bag = 0; bag < count; bag += together) {
      columns.kernels->rows.narrow(bags.out_type, results + bag * stride,
                                   bags.output_of(each.first_bag + bag, columns.column), together * stride);
    }
  }

  /// Turns the sum of `length` positions into their mean.
  void average(const strip& columns, float* sums, std::size_t first_position, std::size_t length) const {
    std::size_t count = length;
    for (std::size_t i = 0; columns.resolver->has_padding() && i < length; ++i)
      count -= columns.resolver->is_padding(batch_.ids()[first_position + i]) ? 1U : 0U;
    if (count > 1) columns.kernels->rows.divide(sums, static_cast<float>(count), columns.columns);
  }

  /// Reduces each chunk of `positions` to a row of `results`. Any thread may call it.
  void reduce_chunks(const strip& columns, index_range positions, float* results) const {
    const list_op op = columns.bags->op == reduction::max ? list_op::max_of_chunk : op_for(*columns.bags);
    bag_list list(batch_.ids(), settings_for_one_feature(columns));
    for (std::size_t first = positions.begin; first < positions.end; first += cpu_tuning::block_positions) {
      const std::size_t count = std::min(cpu_tuning::block_positions, positions.end - first);
      const std::size_t chunks = ceil_div(count, chunk_positions);
      for (std::size_t chunk = 0; chunk < chunks; ++chunk)
        list.next_lengths()[chunk] =
            static_cast<std::uint16_t>(std::min(chunk_positions, count - chunk * chunk_positions));
      list.push(columns, op, first, count, {results, columns.columns, chunks});
      list.flush();
      results += chunks * columns.columns;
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
