// Kernels that move rows without decoding them, a warp to each position.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/detail/cuda/resolve.cuh"
#include "embshard/detail/cuda/row_cache.cuh"

namespace embshard::detail {

__device__ inline void report_id(const device_resolver& resolver, const device_index_span& ids, std::size_t position) {
  resolver.report(load_index(ids, position), static_cast<unsigned>(position));
}

/// Copies one band of each position's row to a slot, or zeros if it is skipped.
struct copy_positions {
  row_finder rows;
  device_index_span ids;
  row_size size;
  row_slots out;
  std::size_t first_position = 0;

  __device__ void operator()(std::size_t index) const {
    const std::size_t position = first_position + index;
    const row_ref row = rows.find(ids, static_cast<unsigned>(position), [&, this] {
      if (lane_index() == 0) report_id(rows.resolver, ids, position);
    });
    if (row.is_live()) return warp_copy_row(row, size, out.codes_of(position), out.params_of(position));
    for (std::size_t i = lane_index(); i < size.codes; i += cuda_tuning::warp_lanes) out.codes_of(position)[i] = {};
    for (std::size_t i = lane_index(); i < size.params; i += cuda_tuning::warp_lanes) out.params_of(position)[i] = {};
  }
};

/// Resolves each position into `refs`. A row with a cache in front of it is copied to the position's own slot.
struct resolve_through_caches {
  row_finder rows;
  device_index_span ids;
  row_size size;
  row_slots staging;
  row_ref* refs;
  status_record* status;

  __device__ void operator()(std::size_t position) const {
    const std::int64_t row = rows.resolver.row_of(load_index(ids, position), [&, this] {
      if (lane_index() == 0) report_id(rows.resolver, ids, position);
    });
    const row_ref found = row < 0 ? id_resolver::ref_for(row) : bring(static_cast<std::uint64_t>(row), position);
    if (lane_index() == 0) refs[position] = found;
  }

 private:
  __device__ row_ref bring(std::uint64_t table_row, std::size_t position) const {
    const device_slice& part = rows.slice_of(table_row);
    const std::uint64_t row = table_row - part.first_row;
    if (part.cache == nullptr) return part.rows[row];
    std::byte* codes = staging.codes_of(position);
    std::byte* params = staging.params_of(position);
    if (!part.cache->read(row, codes, params)) {
      warp_copy_row(part.rows[row], size, codes, params);
      __syncwarp();
      part.cache->offer(row, {codes, params});
      if (lane_index() == 0) atomicAdd(&status->cache_misses, 1);
    }
    return {codes, params};
  }
};

/// Turns ids into row numbers, for the host to fetch. One thread to each position.
struct number_rows {
  device_resolver resolver;
  device_index_span ids;
  std::int64_t* numbers;

  __device__ void operator()(std::size_t position) const {
    numbers[position] = resolver.row_of(load_index(ids, position), [&, this] { report_id(resolver, ids, position); });
  }
};

}  // namespace embshard::detail
