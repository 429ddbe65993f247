// The arguments of the fused kernel, and how its work is dealt out.
//
// A group of neighbouring lanes, as many as a row needs, pools one bag, so a warp pools up to 32 bags. A row too
// wide for a warp is cut into tiles. A span is as many bags as a block has threads, or a few times that in a gather.
// It takes a segment one block for each lane of each tile, and these are numbered through all segments as units.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "embshard/detail/cuda/launch.cuh"
#include "embshard/detail/cuda/resolve.cuh"

namespace embshard::detail {

/// One band of one table, for one feature's bags.
struct alignas(16) segment {
  row_finder rows;
  bool is_mean = false;
  bool is_aligned = false;    ///< By `is_aligned_for_loads`, and readable up to a multiple of 16 bytes.
  unsigned first_column = 0;  ///< In the table.
  unsigned columns = 0;
  unsigned out_column = 0;
  unsigned feature = 0;
  unsigned lane_shift = 0;  ///< A group has `1 << lane_shift` lanes.
  unsigned first_unit = 0;

  /// Sizes the groups for lanes of `lane_columns` columns, and returns the number of units.
  unsigned lay_out(unsigned lane_columns) {
    const std::size_t lanes = ceil_div(columns, lane_columns);
    lane_shift = static_cast<unsigned>(std::bit_width(std::min<std::size_t>(lanes, cuda_tuning::warp_lanes) - 1));
    return static_cast<unsigned>(round_up(lanes, std::size_t{1} << lane_shift));
  }
};

struct reduce_job {
  device_bag_batch bags;  ///< Feature after feature.
  output_matrix out;
  segment only = {};
  const segment* segments = nullptr;  ///< In place of `only`, with the index of each unit's segment.
  const unsigned* segment_of_unit = nullptr;
  unsigned first_bag = 0;  ///< The bags to pool, of each feature.
  unsigned feature_bags = 0;

  unsigned units = 0;
};

/// What this block is to do, if each of its groups takes `group_bags` bags.
struct block_work {
  const segment& band;
  unsigned tile, first_bag;

  __device__ block_work(const reduce_job& job, unsigned group_bags)
      : band(job.segments != nullptr ? job.segments[job.segment_of_unit[blockIdx.x % job.units]] : job.only) {
    const unsigned unit = blockIdx.x % job.units - band.first_unit, span_bags = cuda_tuning::block_threads * group_bags;
    tile = unit >> band.lane_shift;
    first_bag =
        blockIdx.x / job.units * span_bags + (unit - (tile << band.lane_shift)) * (span_bags >> band.lane_shift);
  }
};

/// A kernel, for host code that is not compiled for each precision.
struct gpu_kernel {
  unsigned lane_columns;
  unsigned group_bags;
  void (*entry)(reduce_job job);

  void launch(const reduce_job& job, cudaStream_t stream) const {
    detail::launch(entry, ceil_div(job.feature_bags, cuda_tuning::block_threads * group_bags) * job.units, stream, job);
  }
};

/// Whether a sum is a small one, if narrow lanes would have `units` for each of its bags.
inline bool is_small_sum(std::size_t units, std::size_t bags) {
  return units * bags <= cuda_tuning::narrow_waves * resident_warps() * cuda_tuning::warp_lanes;
}

/// The kernels of one precision.
struct gpu_kernels {
  gpu_kernel small_sum, large_sum, max, gather;

  /// Pools bags `first_bag` to `first_bag + count` of one segment.
  void launch_one(segment only, const device_bag_batch& bags, reduction op, const output_matrix& out,
                  cudaStream_t stream, std::size_t first_bag, std::size_t count) const {
    const gpu_kernel& kernel = op == reduction::gather                                     ? gather
                               : op == reduction::max                                      ? max
                               : is_small_sum(only.lay_out(small_sum.lane_columns), count) ? small_sum
                                                                                           : large_sum;
    only.is_mean = op == reduction::mean;
    const unsigned units = only.lay_out(kernel.lane_columns);
    kernel.launch({.bags = bags,
                   .out = out,
                   .only = only,
                   .first_bag = static_cast<unsigned>(first_bag),
                   .feature_bags = static_cast<unsigned>(count),
                   .units = units},
                  stream);
  }
};

}  // namespace embshard::detail
