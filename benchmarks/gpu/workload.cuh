// Generated tables and batches on GPU 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "prebuilt/gpu_kernels.cuh"
#include "support/id_stream.hpp"
#include "support/tables.hpp"

namespace bench {

template <class T>
class device_vector {
 public:
  explicit device_vector(std::size_t size) : memory_(0, nullptr), size_(size) { memory_.reserve(size * sizeof(T)); }

  void assign(std::span<const T> values) const {
    es::detail::upload_and_wait(memory_.data(), values.data(), values.size_bytes(), nullptr);
  }
  [[nodiscard]] es::device_span<T> span() const { return {reinterpret_cast<T*>(memory_.data()), size_}; }

  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> copied(size_);
    es::detail::check_cuda(cudaMemcpy(copied.data(), memory_.data(), size_ * sizeof(T), cudaMemcpyDeviceToHost),
                           "read a result");
    return copied;
  }

 private:
  es::detail::device_buffer memory_;
  std::size_t size_;
};

/// Bags of uniform ids, with 64-bit offsets, on the host and on the device.
class uniform_batch {
 public:
  uniform_batch(std::uint64_t rows, std::size_t bags, std::size_t bag)
      : stream_(rows, false),
        ids_(bags * bag),
        offsets_(bags + 1),
        device_ids_(ids_.size()),
        device_offsets_(offsets_.size()) {
    for (std::size_t i = 0; i <= bags; ++i) offsets_[i] = static_cast<std::int64_t>(i * bag);
    device_offsets_.assign(offsets_);
    redraw();
  }

  void redraw() {
    stream_.fill(ids_);
    device_ids_.assign(ids_);
  }

  [[nodiscard]] es::bag_batch on_host() const { return {ids_, offsets_}; }
  [[nodiscard]] es::device_bag_batch on_device() const { return {device_ids_.span(), device_offsets_.span()}; }

 private:
  id_stream stream_;
  std::vector<std::int64_t> ids_, offsets_;
  device_vector<std::int64_t> device_ids_, device_offsets_;
};

template <class P>
using gpu_table = es::table<P, es::table_wise, es::hbm>;

}  // namespace bench
