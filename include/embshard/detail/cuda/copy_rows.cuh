// Kernels that move rows without decoding them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/detail/cuda/resolve.cuh"
#include "embshard/detail/cuda/row_cache.cuh"

namespace embshard::detail {

__device__ inline void report_id(const device_resolver& resolver, const device_index_span& ids, std::size_t position) {
  resolver.report(load_index(ids, position), static_cast<unsigned>(position));
}

/// Copies one band of each position's row to a slot, or zeros if it is skipped. A warp to each position.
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

  __device__ void operator()(std::size_t position, bool is_item) const {
    const auto note_bad = [&, this] { report_id(rows.resolver, ids, position); };
    const std::int64_t number = is_item ? rows.resolver.row_of(load_index(ids, position), note_bad) : -1;
    const device_slice& part = rows.slice_of(number >= 0 ? static_cast<std::uint64_t>(number) : 0);
    const std::uint64_t row = static_cast<std::uint64_t>(number) - part.first_row;
    const cache_view* cache = number >= 0 ? part.cache : nullptr;
    const row_ref stored = number >= 0 ? part.rows[row] : id_resolver::ref_for(number);
    std::byte* slot = staging.codes_of(position);
    if (is_item) refs[position] = cache != nullptr ? row_ref{slot, slot + size.codes} : stored;

    const bool is_hit = cache_view::read(cache, row, slot, staging.code_stride);
    unsigned misses = __ballot_sync(whole_warp, cache != nullptr && !is_hit);
    if (misses != 0 && lane_index() == 0) atomicAdd(&status->cache_misses, count_of(misses));
    for (; misses != 0; misses &= misses - 1) {
      const unsigned owner = first_of(misses);
      std::byte* to = pointer_in_lane(owner, slot);
      warp_copy_row({pointer_in_lane(owner, stored.codes), pointer_in_lane(owner, stored.params)}, size, to,
                    to + size.codes);
      __syncwarp();
      pointer_in_lane(owner, cache)
          ->offer(__shfl_sync(whole_warp, row, static_cast<int>(owner)), {to, to + size.codes});
    }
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
