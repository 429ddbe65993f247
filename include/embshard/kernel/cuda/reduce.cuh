// The fused gather, dequantize and pool kernel. Neighbouring threads take neighbouring columns of one bag,
// so a row is one coalesced read, and a warp serves as many bags as it takes to fill it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "embshard/core/cuda_runtime.cuh"
#include "embshard/core/lookup.hpp"
#include "embshard/kernel/cuda/lane.cuh"

namespace embshard::detail {

/// One band of one lookup. Every pointer is to device memory.
struct device_job {
  const row_ref* refs;
  const std::uint64_t* offsets;  ///< Not read by a gather.
  const float* weights;          ///< Null for none.
  std::size_t bags;
  unsigned first_column;
  unsigned columns;
  reduction op;
  output_matrix out;
};

template <class Lane>
__device__ void sum_bag(const device_job& job, const Lane& lane, std::size_t bag, typename Lane::values& total) {
  const std::size_t begin = job.offsets[bag];
  const std::size_t end = job.offsets[bag + 1];
  std::size_t count = end - begin;
  for (std::size_t chunk = begin; chunk < end; chunk += chunk_positions) {
    typename Lane::values sums = {};
    float bias = 0;
    const std::size_t stop = end - chunk < chunk_positions ? end : chunk + chunk_positions;
    for (std::size_t position = chunk; position < stop; ++position) {
      const row_ref row = job.refs[position];
      if (row.is_live()) lane.add_row(row, job.weights != nullptr ? job.weights[position] : 1, sums, bias);
      if (row.is_padding()) --count;
    }
#pragma unroll
    for (unsigned i = 0; i < Lane::columns; ++i) {
      const float sum = Lane::is_biased ? exact::add(sums[i], bias) : sums[i];
      total[i] = chunk == begin ? sum : exact::add(total[i], sum);
    }
  }
  if (job.op != reduction::mean || count == 0) return;
#pragma unroll
  for (unsigned i = 0; i < Lane::columns; ++i) total[i] = exact::div(total[i], static_cast<float>(count));
}

/// A gather is the maximum of one row.
template <class Lane>
__device__ void max_bag(const device_job& job, const Lane& lane, std::size_t bag, typename Lane::values& best) {
  const bool is_gather = job.op == reduction::gather;
  const std::size_t end = is_gather ? bag + 1 : job.offsets[bag + 1];
  bool is_started = false;
  for (std::size_t position = is_gather ? bag : job.offsets[bag]; position < end; ++position) {
    const row_ref row = job.refs[position];
    if (!row.is_live()) continue;
    typename Lane::values decoded;
    lane.decode_row(row, decoded);
#pragma unroll
    for (unsigned i = 0; i < Lane::columns; ++i) best[i] = is_started ? exact::max(decoded[i], best[i]) : decoded[i];
    is_started = true;
  }
}

inline constexpr unsigned reduce_block_threads = 128;

template <class Lane, bool IsSum>
__global__ void __launch_bounds__(reduce_block_threads) reduce_kernel(const device_job job) {
  const std::size_t lanes = ceil_div(job.columns, Lane::columns);
  const std::size_t step = std::size_t{gridDim.x} * reduce_block_threads;
  for (std::size_t item = std::size_t{blockIdx.x} * reduce_block_threads + threadIdx.x; item < job.bags * lanes;
       item += step) {
    const std::size_t bag = item / lanes;
    const auto first = static_cast<unsigned>(item % lanes) * Lane::columns;
    const Lane lane{first, ::min(Lane::columns, job.columns - first), job.first_column + first};
    typename Lane::values results = {};
    if constexpr (IsSum) {
      sum_bag(job, lane, bag, results);
    } else {
      max_bag(job, lane, bag, results);
    }
    lane.store(job.out, bag, results);
  }
}

template <class Lane>
void launch_lanes(const device_job& job, cudaStream_t stream) {
  const std::size_t blocks = ceil_div(job.bags * ceil_div(job.columns, Lane::columns), reduce_block_threads);
  cudaLaunchConfig_t launch{};
  launch.gridDim = static_cast<unsigned>(std::min<std::size_t>(blocks, 1U << 30));
  launch.blockDim = reduce_block_threads;
  launch.stream = stream;
  const bool is_sum = job.op == reduction::sum || job.op == reduction::mean;
  check_cuda(cudaLaunchKernelEx(&launch, is_sum ? reduce_kernel<Lane, true> : reduce_kernel<Lane, false>, job),
             "launch a lookup");
}

/// `is_aligned` promises what `word_decoder` needs of every row.
template <class P>
void launch_reduce(const device_job& job, bool is_aligned, cudaStream_t stream) {
  if constexpr (unpacks_words<P>) {
    if (is_aligned) return launch_lanes<lane<P, word_decoder<P>>>(job, stream);
  }
  launch_lanes<lane<P, column_decoder<P>>>(job, stream);
}

}  // namespace embshard::detail
