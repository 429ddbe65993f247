// Bags of several chunks. The chunks are reduced apart, on any threads, and their results are combined in order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "embshard/detail/cpu/bag_list.hpp"
#include "embshard/detail/cpu/tasks.hpp"

namespace embshard::detail {

/// Reduces each chunk of `positions` to a row of `results`, through a list that is empty.
inline void reduce_chunks(bag_list& list, const strip& columns, list_op op, index_range positions, float* results) {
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

/// `scratch` has `cpu_tuning::scratch_floats` values. A caller without threads lends an `empty_list`, so that its stack
/// need not hold a second.
[[gnu::noinline]] inline void reduce_long_bag(const bag_batch& batch, const strip& columns, bag_cursor at,
                                              float* scratch, bag_list* empty_list, executor_ref threads) {
  const auto with_own_list = [&](list_op op, index_range positions, float* results) __attribute__((noinline)) {
    bag_list list(batch.ids(), settings_for_one_feature(columns));
    reduce_chunks(list, columns, op, positions, results);
  };
  const auto reduce_part = [&](list_op op, index_range positions, float* results) {
    empty_list != nullptr ? reduce_chunks(*empty_list, columns, op, positions, results)
                          : with_own_list(op, positions, results);
  };
  const feature_bags& bags = *columns.bags;
  const row_kernels& row_ops = columns.kernels->rows;
  const bool is_max = bags.op == reduction::max;
  const list_op op = is_max ? list_op::max_of_chunk : bags.weights != nullptr ? list_op::weighted_sum : list_op::sum;
  const std::size_t width = columns.columns, length = batch.length(at.bag), end = at.position + length;
  // -0 is the one start that changes no sum: products that underflow can make a chunk -0.
  float* const total = std::exchange(scratch, scratch + width);
  std::fill_n(total, width, -0.0F);

  std::size_t next = at.position;
  if (is_max) {
    for (row_ref row; next < end && (columns.resolve(batch.ids(), next, 1, &row), !row.is_live());) ++next;
    // The first live row starts the maximum; with none, the last position gathers zeros.
    reduce_part(list_op::gather, {std::min(next, end - 1), std::min(next + 1, end)}, total);
  }
  while (next < end) {
    const std::size_t positions = std::min((cpu_tuning::scratch_floats / width - 1) * chunk_positions, end - next);
    const std::size_t chunks = ceil_div(positions, chunk_positions);
    const std::size_t tasks = std::min(chunks, task_count(positions, width, threads));
    threads.run(tasks, [&](std::size_t task) {
      const std::size_t first = chunks * task / tasks;
      const std::size_t stop = std::min(chunks * (task + 1) / tasks * chunk_positions, positions);
      reduce_part(op, {next + first * chunk_positions, next + stop}, scratch + first * width);
    });
    for (std::size_t chunk = 0; chunk < chunks; ++chunk)
      (is_max ? row_ops.max_into : row_ops.add_into)(total, scratch + chunk * width, width);
    next += positions;
  }
  if (bags.op == reduction::mean) columns.average(batch.ids(), at.position, length, total);
  row_ops.narrow(bags.out_type, total, bags.output_of(at.bag, columns.column), width);
}

}  // namespace embshard::detail
