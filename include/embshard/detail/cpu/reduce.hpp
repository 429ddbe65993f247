// Walks the bags of a lookup: cuts them into tasks for threads, and tasks into blocks for the kernels.
// All scratch is on the stack, about 100 KiB of it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "embshard/core/executor.hpp"
#include "embshard/detail/cpu/strip.hpp"

namespace embshard::detail {

/// A bag, and the position of its first id.
struct bag_cursor {
  std::size_t bag = 0;
  std::size_t position = 0;
};

/// Consecutive bags.
struct bag_range {
  bag_cursor begin, end;
};

/// Into how many tasks to cut work on `positions` rows of `columns` columns.
inline std::size_t task_count(std::size_t positions, std::size_t columns, executor_ref threads) {
  if (threads.concurrency() <= 1) return 1;
  const std::size_t worthwhile = positions * (columns + cpu_tuning::position_overhead) / cpu_tuning::min_task_work;
  const std::size_t useful = std::min(threads.concurrency() * cpu_tuning::tasks_per_thread, cpu_tuning::max_tasks);
  return std::clamp<std::size_t>(worthwhile, 1, useful);
}

/// Reduces each chunk of `positions` positions to a row of `results`.
inline void reduce_chunks(const strip& columns, std::size_t first, std::size_t positions, float* results) {
  constexpr std::size_t block_chunks = cpu_tuning::block_positions / chunk_positions;
  for (std::size_t done = 0; done < positions; done += cpu_tuning::block_positions) {
    std::uint16_t lengths[block_chunks];
    strip::block chunks{first + done, std::min(cpu_tuning::block_positions, positions - done), lengths, 0, true};
    for (std::size_t start = 0; start < chunks.positions; start += chunk_positions) {
      lengths[chunks.bags++] = static_cast<std::uint16_t>(std::min(chunk_positions, chunks.positions - start));
    }
    columns.reduce(chunks, columns.request().op, results + done / chunk_positions * columns.columns(),
                   columns.columns());
  }
}

/// Reduces a bag of several chunks. Threads share the chunks, whose results are then combined in order.
inline void reduce_long_bag(const strip& columns, bag_cursor at, executor_ref threads, float* scratch) {
  const lookup& request = columns.request();
  const std::size_t width = columns.columns();
  const std::size_t length = request.bags.length(at.bag);
  const std::size_t end = at.position + length;
  // -0 is the one start that changes no sum: products that underflow can make a chunk -0.
  float total[cpu_tuning::strip_columns];
  std::fill_n(total, width, -0.0F);
  auto* combine = columns.row_ops().add_into;

  std::size_t next = at.position;
  if (request.op == reduction::max) {
    combine = columns.row_ops().max_into;
    while (next < end && !columns.is_live(next)) ++next;
    // The first live row starts the maximum; with none, the last position gathers zeros.
    columns.reduce({std::min(next, end - 1), 1, nullptr, 1}, reduction::gather, total, width);
  }
  while (next < end) {
    const std::size_t positions = std::min(cpu_tuning::scratch_floats / width * chunk_positions, end - next);
    const std::size_t chunks = ceil_div(positions, chunk_positions);
    const std::size_t tasks = std::min(chunks, task_count(positions, width, threads));
    threads.run(tasks, [&](std::size_t task) {
      const std::size_t first = chunks * task / tasks;
      const std::size_t stop = std::min(chunks * (task + 1) / tasks * chunk_positions, positions);
      reduce_chunks(columns, next + first * chunk_positions, stop - first * chunk_positions, scratch + first * width);
    });
    for (std::size_t chunk = 0; chunk < chunks; ++chunk) combine(total, scratch + chunk * width, width);
    next += positions;
  }
  if (request.op == reduction::mean) columns.average(total, at.position, length);
  columns.emit(total, at.bag, 1);
}

/// The short bags from `at` that fit one block, at most `most` of them. None if a long bag is next.
inline strip::block next_block(const bag_batch& bags, bag_cursor at, std::size_t most, std::uint16_t* lengths) {
  strip::block block{at.position, 0, lengths, 0};
  if (bags.grouped_by() == bag_batch::grouping::fixed) {
    const std::size_t length = bags.length(0);
    if (length > chunk_positions) return block;
    block.bags = most * length <= cpu_tuning::block_positions ? most : cpu_tuning::block_positions / length;
    block.positions = block.bags * length;
    return block;
  }
  for (; block.bags < most; ++block.bags) {
    const std::size_t length = bags.length(at.bag + block.bags);
    if (length > chunk_positions || block.positions + length > cpu_tuning::block_positions) break;
    lengths[block.bags] = static_cast<std::uint16_t>(length);
    block.positions += length;
  }
  return block;
}

/// Reduces the bags from `at` up to `end_bag` on this thread, but for those longer than `longest`.
/// Returns whether it left any.
inline bool reduce_bags(const strip& columns, bag_cursor at, std::size_t end_bag, std::size_t longest) {
  const lookup& request = columns.request();
  const bool is_direct = request.out.type == element_type::f32;
  const std::size_t width = columns.columns();
  const std::size_t most_bags =
      is_direct ? cpu_tuning::block_bags : std::min(cpu_tuning::block_bags, cpu_tuning::scratch_floats / width);
  alignas(64) float scratch[cpu_tuning::scratch_floats];
  std::uint16_t lengths[cpu_tuning::block_bags];
  if (request.bags.grouped_by() == bag_batch::grouping::fixed && !columns.is_one_row_each()) {
    std::fill_n(lengths, std::min(most_bags, end_bag - at.bag), static_cast<std::uint16_t>(request.bags.length(0)));
  }

  bool left_any = false;
  while (at.bag < end_bag) {
    const strip::block block = next_block(request.bags, at, std::min(most_bags, end_bag - at.bag), lengths);
    if (block.bags == 0) {
      const std::size_t length = request.bags.length(at.bag);
      if (length <= longest) reduce_long_bag(columns, at, {}, scratch);
      left_any |= length > longest;
      at = {at.bag + 1, at.position + length};
      continue;
    }
    float* results = is_direct ? reinterpret_cast<float*>(columns.output_of(at.bag)) : scratch;
    const std::size_t stride = is_direct ? request.out.stride : width;
    columns.reduce(block, request.op, results, stride);
    if (request.op == reduction::mean && !columns.is_one_row_each()) {
      for (std::size_t bag = 0, position = at.position; bag < block.bags; position += lengths[bag++]) {
        columns.average(results + bag * stride, position, lengths[bag]);
      }
    }
    if (!is_direct) columns.emit(results, at.bag, block.bags);
    at = {at.bag + block.bags, at.position + block.positions};
  }
  return left_any;
}

/// The first bag from `from` on by which `work` has been done, counting each id and each bag as one.
inline bag_cursor seek(const bag_batch& bags, bag_cursor from, std::size_t work) {
  if (bags.grouped_by() == bag_batch::grouping::lengths) {
    while (from.bag + from.position < work) from = {from.bag + 1, from.position + bags.length(from.bag)};
    return from;
  }
  const auto start_of = [&](std::size_t bag) {
    const bool is_fixed = bags.grouped_by() == bag_batch::grouping::fixed;
    return is_fixed ? bag * bags.length(0) : static_cast<std::size_t>(bags.bounds()[bag]);
  };
  std::size_t low = from.bag;
  for (std::size_t high = bags.size(); low < high;) {
    const std::size_t middle = low + (high - low) / 2;
    if (middle + start_of(middle) < work) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return {low, start_of(low)};
}

inline void reduce_strip(const strip& columns, const bag_range& range, executor_ref threads) {
  const bag_batch& bags = columns.request().bags;
  const std::size_t done = range.begin.bag + range.begin.position;
  const std::size_t work = range.end.bag + range.end.position - done;
  const std::size_t tasks = task_count(work, columns.columns(), threads);
  if (tasks == 1) {
    reduce_bags(columns, range.begin, range.end.bag, work);
    return;
  }

  bag_cursor starts[cpu_tuning::max_tasks + 1] = {range.begin};
  for (std::size_t task = 1; task <= tasks; ++task)
    starts[task] = seek(bags, starts[task - 1], done + work * task / tasks);
  // A bag that outweighs a task would keep one thread busy after the others are done, so all share it.
  const std::size_t longest = std::max(2 * work / tasks, chunk_positions);
  std::atomic<bool> left_any = false;
  threads.run(tasks, [&](std::size_t task) {
    if (reduce_bags(columns, starts[task], starts[task + 1].bag, longest)) left_any = true;
  });
  if (!left_any) return;
  alignas(64) float scratch[cpu_tuning::scratch_floats];
  for (bag_cursor at = range.begin; at.bag < range.end.bag; at = {at.bag + 1, at.position + bags.length(at.bag)}) {
    if (bags.length(at.bag) > longest) reduce_long_bag(columns, at, threads, scratch);
  }
}

/// Fills one band's columns of the output, for some bags of a lookup.
inline void reduce_band(const kernel_set& kernels, const lookup& request, const band_rows& band, const bag_range& bags,
                        executor_ref threads) {
  for (std::size_t first = 0; first < band.columns; first += cpu_tuning::strip_columns) {
    reduce_strip({kernels, request, band, first, std::min(cpu_tuning::strip_columns, band.columns - first)}, bags,
                 threads);
  }
}

inline void reduce_band(const kernel_set& kernels, const lookup& request, const band_rows& band, executor_ref threads) {
  reduce_band(kernels, request, band, {{}, {request.bags.size(), request.bags.ids().size()}}, threads);
}

}  // namespace embshard::detail
