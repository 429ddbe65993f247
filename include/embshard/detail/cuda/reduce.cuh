// The fused gather, dequantize and pool kernel. job.cuh says how its work is dealt out.
#pragma once

#include <cstddef>

#include "embshard/detail/cuda/job.cuh"
#include "embshard/detail/cuda/lane.cuh"
#include "embshard/detail/cuda/store.cuh"

namespace embshard::detail {

/// A lane's sums take half its registers. Whatever else lasts longer than a round is kept here, and read again.
template <class P, class Shape>
struct block_memory {
  uint4 band[sizeof(segment) / sizeof(uint4)];  ///< A `segment`, whose constructor shared memory cannot run.
  unsigned tile;
  unsigned first_bag;
  unsigned long_bag;       ///< The one that the whole block is working on, if any,
  unsigned long_position;  ///< and how far it has come.
  unsigned bad_ids;
  unsigned first_bad_position;
  position_range bags[cuda_tuning::block_threads];
  unsigned padding_ids[cuda_tuning::block_threads];  ///< By bag.
  round_lists<Shape> rounds[cuda_tuning::block_warps];
  float long_total[lane<P, Shape>::columns][cuda_tuning::warp_lanes];  ///< Of the chunks of a long bag so far.
};

/// One thread's part in its block's work. Sums and means have one kernel, and maxima another.
template <class P, class Shape, bool IsSum>
class bag_pooler {
  using own_lane = lane<P, Shape>;
  static constexpr unsigned warp_lanes = cuda_tuning::warp_lanes;
  static constexpr unsigned block_threads = cuda_tuning::block_threads;
  static constexpr unsigned chunk = chunk_positions;
  static constexpr unsigned no_bag = ~0U;

 public:
  __device__ bag_pooler(const reduce_job& job, block_memory<P, Shape>& shared)
      : job_(job), shared_(shared), band_(*reinterpret_cast<const segment*>(shared.band)) {}

  __device__ void run() const {
    find_segment();
    __syncthreads();
    if (__any_sync(whole_warp, shared_.first_bag >= job_.feature_bags)) return;
    const bool has_long_bag = __syncthreads_or(find_bags());

    pool_short_bags();
    if constexpr (IsSum) {
      while (has_long_bag && find_long_stretch()) pool_long_stretch();
    }
    __syncthreads();
    if (threadIdx.x == 0 && shared_.bad_ids != 0 && shared_.tile == 0) {
      const unsigned position = shared_.first_bad_position;
      band_.rows.resolver.report(load_index(job_.bags.ids, position), position, shared_.bad_ids);
    }
  }

 private:
  __device__ unsigned block_groups() const { return block_threads >> band_.lane_shift; }
  __device__ unsigned block_group() const { return threadIdx.x >> band_.lane_shift; }
  __device__ unsigned group_lane() const { return threadIdx.x & ((1U << band_.lane_shift) - 1); }
  __device__ unsigned run_step() const { return own_lane::run_columns << band_.lane_shift; }
  __device__ unsigned first_column() const {
    return shared_.tile * own_lane::runs * run_step() + group_lane() * own_lane::run_columns;
  }
  __device__ static bool is_long(position_range bag) { return IsSum && bag.end - bag.begin > chunk; }

  __device__ typename own_lane::place place() const {
    typename own_lane::place own{{},
                                 band_.first_column,
                                 band_.columns,
                                 band_.is_aligned,
                                 1U << band_.lane_shift,
                                 first_column() < band_.columns};
#pragma unroll
    for (unsigned run = 0; run < own_lane::runs; ++run) {
      const unsigned first = first_column() + run * run_step();
      own.first[run] = first < band_.columns ? first : 0;
    }
    return own;
  }

  __device__ void find_segment() const {
    if (threadIdx.x >= sizeof(segment) / sizeof(uint4)) return;
    const block_work work(job_, 1);
    shared_.band[threadIdx.x] = reinterpret_cast<const uint4*>(&work.band)[threadIdx.x];
    if (threadIdx.x != 0) return;
    shared_.tile = work.tile;
    shared_.first_bag = work.first_bag;
    shared_.long_bag = no_bag;
    shared_.bad_ids = 0;
    shared_.first_bad_position = ~0U;
  }

  /// Each thread looks up one bag, and returns whether it is long.
  __device__ bool find_bags() const {
    if (threadIdx.x >= block_groups()) return false;
    position_range range{};
    if (const unsigned bag = shared_.first_bag + threadIdx.x; bag < job_.feature_bags) {
      const device_resolver& resolver = band_.rows.resolver;
      range = positions_of(job_.bags, band_.feature * job_.feature_bags + job_.first_bag + bag, resolver.status,
                           resolver.table);
    }
    shared_.bags[threadIdx.x] = range;
    shared_.padding_ids[threadIdx.x] = 0;

    return is_long(range);
  }

  __device__ void pool_short_bags() const {
    const position_range own = shared_.bags[block_group()];
    own_lane results;
    pool(results, is_long(own) ? position_range{} : own);
    finish(results, block_group(),
           !is_long(shared_.bags[block_group()]) && shared_.first_bag + block_group() < job_.feature_bags);
  }

  /// Each group pools its own `range`.
  __device__ void pool(own_lane& results, position_range range) const {
    const auto note_bad = [&, this](unsigned position) {
      atomicAdd(&shared_.bad_ids, 1);
      atomicMin(&shared_.first_bad_position, position);
    };
    const auto note_padding = [&, this] {
      atomicAdd(&shared_.padding_ids[shared_.long_bag != no_bag ? shared_.long_bag : block_group()], 1);
    };
    bool is_started = false;
    round_lists<Shape>& round = shared_.rounds[threadIdx.x / warp_lanes];
    for (round.start(range); round.has_more();) {
      row_list<Shape> rows = round.take(band_.lane_shift, band_.rows, job_.bags, note_bad, note_padding);
      if constexpr (IsSum) {
        results.add_batches(rows, place());
        asm volatile("" ::: "memory");  // So that the place is read again, and not kept in registers.
        if (rows.count != 0) results.add_each(rows, place());
      } else {
        results.take_max(rows, place(), is_started);
      }
    }
    __syncwarp();
    if constexpr (IsSum) results.add_bias();
  }

  /// Moves on to the next stretch of a long bag, a chunk for each group. Returns whether there is one.
  __device__ bool find_long_stretch() const {
    __syncthreads();
    bool is_found = false;
    if (threadIdx.x == 0) {
      unsigned& bag = shared_.long_bag;
      is_found = bag != no_bag && (shared_.long_position += block_groups() * chunk) < shared_.bags[bag].end;
      while (!is_found && ++bag < block_groups()) {
        is_found = is_long(shared_.bags[bag]);
        shared_.long_position = shared_.bags[bag].begin;
      }
    }
    return __syncthreads_or(is_found);
  }

  __device__ position_range long_chunk(unsigned index) const {
    const unsigned end = shared_.bags[shared_.long_bag].end;
    const unsigned begin = ::min(shared_.long_position + index * chunk, end);
    return {begin, ::min(begin + chunk, end)};
  }

  /// Each group sums a chunk, and they add these to the total in turn.
  __device__ void pool_long_stretch() const {
    own_lane sums;
    pool(sums, long_chunk(block_group()));
    const auto total = [&, this](unsigned run, unsigned column) -> float& {
      return shared_.long_total[run * own_lane::run_columns + column][group_lane()];
    };
    const position_range whole = shared_.bags[shared_.long_bag];
#pragma unroll 1
    for (unsigned turn = 0; __syncthreads_or(turn < block_groups() && long_chunk(turn).begin != whole.end); ++turn) {
      if (turn != block_group()) continue;
      const bool is_first = long_chunk(turn).begin == whole.begin;
      sums.for_each_result([&](float sum, unsigned run, unsigned column) {
        total(run, column) = is_first ? sum : exact::add(total(run, column), sum);
      });
    }
    if (__any_sync(whole_warp, threadIdx.x >= warp_lanes || long_chunk(block_groups()).begin != whole.end)) return;
    sums.for_each_result([&](float& sum, unsigned run, unsigned column) { sum = total(run, column); });
    finish(sums, shared_.long_bag, block_group() == 0);
  }

  /// Averages and stores. Every lane of the warp must call it.
  __device__ void finish(own_lane& pooled, unsigned bag, bool is_wanted) const {
    if (IsSum && band_.is_mean) {
      const position_range range = shared_.bags[bag];
      const auto count = static_cast<float>(::max(range.end - range.begin - shared_.padding_ids[bag], 1U));
      pooled.for_each_result(
          [&](float& result, unsigned /*run*/, unsigned /*column*/) { result = exact::div(result, count); });
    }
#pragma unroll
    for (unsigned run = 0; run < own_lane::runs; ++run) {
      const unsigned first = first_column() + run * run_step();
      const unsigned count =
          is_wanted && first < band_.columns ? ::min(own_lane::run_columns, band_.columns - first) : 0;
      store_run(job_.out.type, job_.out.at(job_.first_bag + shared_.first_bag + bag, band_.out_column + first), count,
                pooled.results[run]);
    }
  }

  const reduce_job& job_;
  block_memory<P, Shape>& shared_;
  const segment& band_;
};

template <class P, class Shape, bool IsSum>
__global__ void __launch_bounds__(cuda_tuning::block_threads, Shape::resident_blocks)
    reduce_kernel(const __grid_constant__ reduce_job job) {
  __shared__ block_memory<P, Shape> shared;
  bag_pooler<P, Shape, IsSum>(job, shared).run();
}

template <class P, class Shape, bool IsSum>
gpu_kernel pooling_kernel() {
  return {lane<P, Shape>::columns, 1, reduce_kernel<P, Shape, IsSum>};
}

}  // namespace embshard::detail
