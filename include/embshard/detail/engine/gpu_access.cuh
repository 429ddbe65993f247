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

class gpu_access {
 public:
  gpu_access(const snapshot& table, int device, const reader_options& options)
      : table_(table), device_(device), slices_(device, options.device_memory) {
    const device_scope scope(device);
    std::vector<device_slice> slices;
    for (const band& columns : table.bands) {
      first_slices_.push_back(slices.size());
      for (const slice& part : columns.slices) {
        if (part.access.is_open_to_peers && !can_read(part) && options.uses_peer_access &&
            enable_peer_access(device, part.access.device)) {
          peers_.push_back(part.access.device);
        }
        reads_all_ &= can_read(part);
        has_cache_ |= cache_of(part) != nullptr;
        slices.push_back({part.rows.begin, bit_cast<device_rows>(part.access.rows), cache_of(part)});
      }
    }
    if (!reads_all_ || slices.empty()) return;
    slices_.reserve(slices.size() * sizeof(device_slice));
    upload_and_wait(slices_.data(), slices.data(), slices_.size(), options.stream);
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

  /// Finds a band's rows by id. Needs `reads_all()`.
  [[nodiscard]] row_finder finder(std::size_t band_index, const device_resolver& resolver) const {
    const std::vector<slice>& parts = table_.bands[band_index].slices;
    if (parts.empty()) return row_finder::of_rows({}, resolver);
    row_finder rows = row_finder::of_rows(bit_cast<device_rows>(parts[0].access.rows), resolver);
    rows.slices = reinterpret_cast<const device_slice*>(slices_.data()) + first_slices_[band_index];
    rows.slice_count = static_cast<unsigned>(parts.size());
    return rows;
  }

  /// For rows that are in place if they can be, and otherwise staged.
  [[nodiscard]] segment segment_of(std::size_t band_index, const row_finder& rows) const {
    const band& columns = table_.bands[band_index];
    const auto is_aligned = [&, this](const slice& part) {
      if (can_read(part) && cache_of(part) == nullptr) return is_aligned_for_loads(part.access.rows, columns.size);
      const std::size_t stride = staged_stride(columns);
      return is_aligned_for_loads(0, stride, columns.size.codes, stride, columns.size);
    };
    return {.rows = rows,
            .is_aligned = std::all_of(columns.slices.begin(), columns.slices.end(), is_aligned),
            .first_column = static_cast<unsigned>(columns.columns.begin),
            .columns = static_cast<unsigned>(columns.columns.size()),
            .out_column = static_cast<unsigned>(columns.columns.begin)};
  }

 private:
  const snapshot& table_;
  int device_;
  std::vector<int> peers_;
  bool reads_all_ = true;
  bool has_cache_ = false;
  std::vector<std::size_t> first_slices_;  ///< By band.
  device_buffer slices_;
};

}  // namespace embshard::detail
