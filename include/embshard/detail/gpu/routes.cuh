// How rows that a GPU cannot read, or has missed in its cache, get into its staging area.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "embshard/detail/cpu/tile_rows.hpp"
#include "embshard/detail/cpu/tuning.hpp"
#include "embshard/detail/cuda/warp_copy.cuh"
#include "embshard/detail/gpu/table_access.cuh"

namespace embshard::detail {

inline std::pmr::memory_resource* pinned_memory_of(const reader_options& options) {
  return options.pinned_memory != nullptr ? options.pinned_memory : pinned_memory();
}

/// Copies rows in host memory. It does so in `advance`, by when the reads of other slices are under way.
class host_copy_session final : public any_session {
 public:
  /// The band's codes begin at `first_code` of a whole row's.
  host_copy_session(const slice& part, row_size size, std::size_t first_code)
      : part_(part), size_(size), first_code_(first_code) {}

  void submit(std::span<row_request> requests) override { requests_ = requests; }

  bool advance(deadline /*limit*/) override {
    const std::size_t lookahead = cpu_tuning::lookahead(size_.total());
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      const row_ref ahead = ref_of(requests_[std::min(i + lookahead, requests_.size() - 1)].row);
      prefetch_bytes(address_of(ahead.codes), size_.codes);
      prefetch_line(address_of(ahead.params));
      copy_row(ref_of(requests_[i].row), size_, requests_[i].destination, requests_[i].destination + size_.codes);
      requests_[i].state = row_state::filled;
    }
    return true;
  }

  void cancel() override { advance(no_deadline); }

 private:
  [[nodiscard]] row_ref ref_of(std::uint64_t row) const {
    return part_.chunks != nullptr ? part_.chunks->ref(row, first_code_) : part_.access.rows[row];
  }

  const slice& part_;
  row_size size_;
  std::size_t first_code_;
  std::span<row_request> requests_;
};

struct send_rows {
  device_rows rows;
  row_size size;
  const row_request* requests;

  __device__ void operator()(std::size_t index) const {
    const row_request request = requests[index];
    warp_copy_row(rows[request.row], size, request.destination, request.destination + size.codes);
  }
};

/// Has another GPU write its rows to pinned memory. The caller's stream is not that GPU's, so it has its own.
class other_gpu_session final : public any_session {
 public:
  other_gpu_session(const shard_access& access, row_size size, const reader_options& options)
      : rows_(bit_cast<device_rows>(access.rows)),
        size_(size),
        device_(access.device),
        requests_(pinned_memory_of(options)),
        stream_(device_) {
    const device_scope scope(device_);
    preload_for_each<cuda_tuning::warp_lanes, send_rows>();
  }

  void reserve(std::size_t requests) override { requests_.reserve(requests); }

  void submit(std::span<row_request> requests) override {
    submitted_ = requests;
    std::copy(requests.begin(), requests.end(), requests_.data());
    const device_scope scope(device_);
    for_each_item<cuda_tuning::warp_lanes>(requests.size(), stream_.get(), send_rows{rows_, size_, requests_.data()});
  }

  bool advance(deadline /*limit*/) override {
    check_cuda(cudaStreamSynchronize(stream_.get()), "read rows of another GPU");
    for (row_request& request : submitted_) request.state = row_state::filled;
    return true;
  }

  void cancel() override { advance(no_deadline); }

 private:
  device_rows rows_;
  row_size size_;
  int device_;
  std::span<row_request> submitted_;
  buffer<row_request> requests_;
  owned_stream stream_;
};

/// A storage's session, which steps aside for a batch whose rows a prefetch has already read.
class prefetchable_session final : public any_session {
 public:
  prefetchable_session(const band& columns, const slice& part, read_context& context,
                       const row_fetcher* const& prefetched)
      : columns_(columns),
        first_row_(part.rows.begin),
        context_(context),
        storage_(part.owner->open(context)),
        prefetched_(prefetched) {}

  void reserve(std::size_t requests) override { storage_->reserve(requests); }
  [[nodiscard]] bool keeps_deadlines() const override { return storage_->keeps_deadlines(); }

  void submit(std::span<row_request> requests) override {
    if (prefetched_ == nullptr) return storage_->submit(requests);
    context_.state.cache_hits += requests.size();  // The prefetch has counted its reads.
    for (row_request& request : requests) {
      const row_request* held = prefetched_->request_for(columns_, first_row_ + request.row);
      if (held == nullptr) fail(errc::invalid_argument, "the pruning map has changed since the batch was prefetched");
      request.state = held->state;
      if (held->state == row_state::filled) std::copy_n(held->destination, columns_.size.total(), request.destination);
    }
  }

  bool advance(deadline limit) override { return prefetched_ != nullptr || storage_->advance(limit); }
  void cancel() override {
    if (prefetched_ == nullptr) storage_->cancel();
  }

 private:
  const band& columns_;
  std::uint64_t first_row_;
  read_context& context_;
  std::unique_ptr<any_session> storage_;
  const row_fetcher* const& prefetched_;
};

/// For the current device.
inline route gpu_route(const snapshot& table, const table_access& access, const band& columns, const slice& part,
                       const row_fetcher* const& prefetched, read_context& context, const reader_options& options) {
  const bool is_cached = access.cache_of(part) != nullptr;
  if (!is_cached && access.can_read(part)) return {};
  if (part.access.place == shard_place::device)
    return {std::make_unique<other_gpu_session>(part.access, columns.size, options)};
  if (part.access.place == shard_place::storage)
    return {std::make_unique<prefetchable_session>(columns, part, context, prefetched), is_cached};
  return {std::make_unique<host_copy_session>(part, columns.size, table.format.code_bytes(columns.columns.begin)),
          is_cached};
}

}  // namespace embshard::detail
