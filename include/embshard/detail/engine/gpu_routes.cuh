// How rows that a GPU cannot read, or would rather take from its cache, get into its staging area.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "embshard/detail/cpu/tile_rows.hpp"
#include "embshard/detail/cpu/tuning.hpp"
#include "embshard/detail/cuda/row_cache.cuh"
#include "embshard/detail/engine/gpu_access.cuh"
#include "embshard/detail/storage/forwarded_requests.hpp"

namespace embshard::detail {

inline std::pmr::memory_resource* pinned_memory_of(const reader_options& options) {
  return options.pinned_memory != nullptr ? options.pinned_memory : pinned_memory();
}

/// Copies rows in host memory. It does so in `advance`, by when the reads of other slices are under way.
class host_copy_session final : public any_session {
 public:
  host_copy_session(const host_rows& rows, row_size size) : rows_(rows), size_(size) {}

  void submit(std::span<row_request> requests) override { requests_ = requests; }

  bool advance(deadline /*limit*/) override {
    const std::size_t lookahead = cpu_tuning::lookahead(size_.total());
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      const row_ref ahead = rows_[requests_[std::min(i + lookahead, requests_.size() - 1)].row];
      prefetch_bytes(address_of(ahead.codes), size_.codes);
      prefetch_line(address_of(ahead.params));
      copy_row(rows_[requests_[i].row], size_, requests_[i].destination, requests_[i].destination + size_.codes);
      requests_[i].state = row_state::filled;
    }
    return true;
  }

  void cancel() override { advance(no_deadline); }

 private:
  host_rows rows_;
  row_size size_;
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
        stream_(device_) {}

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

/// What the sessions of one reader share in a batch.
struct gpu_fetch_state {
  cudaStream_t stream = nullptr;
  staging_area staging;
  std::array<const cuda_event*, 2> last_uses = {};  ///< Of the staging on the device.
  const row_fetcher* prefetched = nullptr;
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

/// In pinned memory, where both the host and the kernels use it.
struct cache_request {
  std::uint64_t row;
  std::byte* on_host;
  std::byte* on_device;
  bool is_hit;
};

struct read_cached_rows {
  const cache_view* cache;
  cache_request* requests;

  __device__ void operator()(std::size_t index, bool is_item) const {
    const cache_request request = is_item ? requests[index] : cache_request{};
    const bool is_hit = cache_view::read(is_item ? cache : nullptr, request.row, request.on_device, cache->stride);
    if (is_item) requests[index].is_hit = is_hit;
  }
};

struct deliver_missed_rows {
  const cache_view* cache;
  const cache_request* requests;

  __device__ void operator()(std::size_t index) const {
    const cache_request request = requests[index];
    warp_copy(request.on_device, request.on_host, cache->size.total());
    __syncwarp();
    cache->offer(request.row, {request.on_device, request.on_device + cache->size.codes});
  }
};

/// Asks the GPU's cache first, and the slow tier for the rest. Only those cross the bus.
/// The host waits for the answer, so it asks on a stream of its own and not behind the caller's kernels.
class cached_session final : public any_session {
 public:
  cached_session(const cache_view* cache, std::unique_ptr<any_session> slow, gpu_fetch_state& state,
                 read_context& context, const reader_options& options)
      : cache_(cache),
        state_(state),
        context_(context),
        requests_(pinned_memory_of(options)),
        misses_(std::move(slow), context),
        stream_(current_device()),
        used_(current_device()) {}

  void reserve(std::size_t requests) override {
    if (requests > requests_.size()) used_.wait();
    requests_.reserve(requests);
    misses_.session().reserve(requests);
  }

  [[nodiscard]] bool keeps_deadlines() const override { return misses_.session().keeps_deadlines(); }

  void submit(std::span<row_request> requests) override {
    used_.wait();
    for (std::size_t i = 0; i < requests.size(); ++i) requests_[i] = for_the_gpu(requests[i]);
    for (const cuda_event* event : state_.last_uses) event->hold(stream_.get());
    for_each_item_in_warps(requests.size(), stream_.get(), read_cached_rows{cache_, requests_.data()});
    used_.record(stream_.get());
    used_.wait();

    misses_.begin(requests.size());
    for (std::size_t i = 0; i < requests.size(); ++i) {
      if (requests_[i].is_hit) {
        requests[i].state = row_state::filled;
        ++context_.state.cache_hits;
      } else {
        misses_.add(requests[i]);
      }
    }
    misses_.submit();
  }

  bool advance(deadline limit) override {
    const bool is_done = misses_.advance(limit);
    if (is_done) deliver();
    return is_done;
  }

  void cancel() override {
    misses_.cancel();
    deliver();
  }

 private:
  [[nodiscard]] cache_request for_the_gpu(const row_request& request) const {
    return {request.row, request.destination, state_.staging.as_seen(request.destination), false};
  }

  void deliver() {
    std::size_t count = 0;
    for (const row_request& request : misses_.requests()) {
      if (request.state == row_state::filled) requests_[count++] = for_the_gpu(request);
    }
    if (count == 0) return;
    for_each_item<cuda_tuning::warp_lanes>(count, stream_.get(), deliver_missed_rows{cache_, requests_.data()});
    used_.record(stream_.get());
    used_.hold(state_.stream);
  }

  const cache_view* cache_;
  gpu_fetch_state& state_;
  read_context& context_;
  buffer<cache_request> requests_;
  forwarded_requests misses_;
  owned_stream stream_;
  cuda_event used_;
};

/// For the current device.
inline route gpu_route(const gpu_access& access, const band& columns, const slice& part, gpu_fetch_state& state,
                       read_context& context, const reader_options& options) {
  const cache_view* cache = access.cache_of(part);
  if (cache == nullptr && access.can_read(part)) return {};
  if (part.access.place == shard_place::device)
    return {std::make_unique<other_gpu_session>(part.access, columns.size, options)};
  std::unique_ptr<any_session> slow;
  if (part.access.place == shard_place::storage) {
    slow = std::make_unique<prefetchable_session>(columns, part, context, state.prefetched);
  } else {
    slow = std::make_unique<host_copy_session>(part.access.rows, columns.size);
  }
  if (cache == nullptr) return {std::move(slow)};
  return {std::make_unique<cached_session>(cache, std::move(slow), state, context, options), true};
}

}  // namespace embshard::detail
