// A table as one GPU sees it: which rows its kernels can read, and where they are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "embshard/detail/cuda/decode.cuh"
#include "embshard/detail/cuda/job.cuh"
#include "embshard/detail/engine/row_fetcher.hpp"

namespace embshard::detail {

/// Lets the current device read `owner`'s memory, if it can.
inline bool enable_peer_access(int reader, int owner) {
  int is_possible = 0;
  check_cuda(cudaDeviceCanAccessPeer(&is_possible, reader, owner), "ask about peer access");
  if (is_possible == 0) return false;
  const cudaError_t status = cudaDeviceEnablePeerAccess(owner, 0);
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess || status == cudaErrorPeerAccessAlreadyEnabled;
}

class table_access {
 public:
  /// `use_of(slice)` is for a slice with a cache on `options.device`, which is current.
  table_access(const snapshot& table, const reader_options& options, function_ref<cache_use*(const slice&)> use_of)
      : device_(options.device), slices_(options.device, options.device_memory) {
    // Kernels know only a map that never changes, and whose ids are not negative.
    reads_all_ = table.ids == nullptr || (table.ids->space.buckets && !table.is_live);
    std::vector<device_slice> slices;
    for (const band& columns : table.bands) {
      for (const slice& part : columns.slices) {
        if (part.access.is_open_to_peers && !can_read(part) && options.uses_peer_access &&
            enable_peer_access(device_, part.access.device)) {
          peers_.push_back(part.access.device);
        }
        reads_all_ &= can_read(part);
        has_cache_ |= cache_of(part) != nullptr;
        slices.push_back({part.rows.begin, bit_cast<device_rows>(part.access.rows),
                          cache_of(part) != nullptr ? use_of(part) : nullptr});
      }
    }
    if (slices.size() > table.bands.size() && (reads_all_ || has_cache_)) {
      slices_.reserve(slices.size() * sizeof(device_slice));
      upload_and_wait(slices_.data(), slices.data(), slices_.size(), options.stream);
    }
    std::size_t first = 0;
    for (const band& columns : table.bands) {
      segment& added = segments_.emplace_back(segment_for(columns));
      added.dim = table.dim;
      if (columns.slices.empty()) continue;
      added.rows.only_slice = slices[first];
      if (columns.slices.size() > 1 && slices_.size() != 0) {
        added.rows.slices = reinterpret_cast<const device_slice*>(slices_.data()) + first;
        added.rows.slice_count = static_cast<unsigned>(columns.slices.size());
      }
      first += columns.slices.size();
    }
  }

  [[nodiscard]] bool can_read(const slice& part) const {
    if (part.access.place != shard_place::device) return part.access.is_pinned;
    if (part.access.device == device_) return true;
    return part.access.is_open_to_peers && std::find(peers_.begin(), peers_.end(), part.access.device) != peers_.end();
  }

  [[nodiscard]] const cache_view* cache_of(const slice& part) const {
    return part.access.device == device_ ? part.access.cache : nullptr;
  }

  /// Whether a lookup needs nothing of the host.
  [[nodiscard]] bool reads_all() const { return reads_all_; }
  [[nodiscard]] bool has_cache() const { return has_cache_; }

  /// What does not depend on a batch, with the rows found by `resolver`.
  [[nodiscard]] segment segment_of(std::size_t band_index, const device_resolver& resolver) const {
    segment made = segments_[band_index];
    made.rows.resolver = resolver;
    made.rows.plain_ids = row_finder::of_rows(made.rows.only_slice.rows, resolver).plain_ids;
    return made;
  }

 private:
  [[nodiscard]] segment segment_for(const band& columns) const {
    const std::size_t stride = staged_stride(columns);
    // Caches and staging have one layout.
    const bool are_copies_aligned = is_aligned_for_loads(0, stride, columns.size.codes, stride, columns.size);
    const auto is_aligned = [&, this](const slice& part) {
      return (!can_read(part) || is_aligned_for_loads(part.access.rows, columns.size)) &&
             ((can_read(part) && cache_of(part) == nullptr) || are_copies_aligned);
    };
    return {.first_column = static_cast<unsigned>(columns.columns.begin),
            .columns = static_cast<unsigned>(columns.columns.size()),
            .is_aligned = std::all_of(columns.slices.begin(), columns.slices.end(), is_aligned)};
  }

  int device_;
  std::vector<int> peers_;
  bool reads_all_ = true;
  bool has_cache_ = false;
  std::vector<segment> segments_;  ///< By band.
  device_buffer slices_;
};

}  // namespace embshard::detail
