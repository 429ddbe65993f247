// The arguments of the fused kernel, and how its work is dealt out.
//
// A group of neighbouring lanes, as many as a row needs, pools one bag, so a warp pools up to 32 bags. A row too
// wide for a warp is cut into tiles. A span is as many bags as a block has threads. It takes a segment one block
// for each lane of each tile, and these are numbered through all segments as units.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "embshard/detail/cuda/resolve.cuh"
#include "embshard/detail/cuda/tuning.cuh"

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
  reduction op = reduction::sum;  ///< Picks the kernel. Whether a sum becomes a mean is up to its segment.
  unsigned first_bag = 0;         ///< The bags to pool, of each feature.
  unsigned feature_bags = 0;

  unsigned spans = 0;  ///< Set by the launch.
};

/// A precision's kernel, for host code that is not compiled for each precision.
struct gpu_kernel {
  unsigned lane_columns;
  void (*launch)(reduce_job job, unsigned units, cudaStream_t stream);

  /// Pools bags `first_bag` to `first_bag + count` of one segment.
  void launch_one(segment only, const device_bag_batch& bags, reduction op, const output_matrix& out,
                  cudaStream_t stream, std::size_t first_bag, std::size_t count) const {
    only.is_mean = op == reduction::mean;
    const unsigned units = only.lay_out(lane_columns);
    launch({.bags = bags,
            .out = out,
            .only = only,
            .op = op,
            .first_bag = static_cast<unsigned>(first_bag),
            .feature_bags = static_cast<unsigned>(count)},
           units, stream);
  }
};

}  // namespace embshard::detail
