// Device memory and streams for tests.
#pragma once

#include <vector>

#include "embshard/cuda.cuh"
#include "support/checks.hpp"

namespace testing {

#define REQUIRE_CUDA(call) BOOST_TEST_REQUIRE(static_cast<int>(call) == 0)

template <class T>
class device_array {
 public:
  explicit device_array(const std::vector<T>& values, int device = 0) : memory_(device, nullptr), size_(values.size()) {
    memory_.reserve(size_ * sizeof(T));
    assign(values);
  }

  void assign(const std::vector<T>& values) const {
    const es::detail::device_scope scope(memory_.device());
    REQUIRE_CUDA(cudaMemcpy(memory_.data(), values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice));
    REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
  }

  [[nodiscard]] es::device_span<T> span() const { return {reinterpret_cast<T*>(memory_.data()), size_}; }

  /// Waits for no stream but the default one.
  [[nodiscard]] std::vector<T> values() const {
    const es::detail::device_scope scope(memory_.device());
    std::vector<T> copied(size_);
    REQUIRE_CUDA(cudaMemcpy(copied.data(), memory_.data(), size_ * sizeof(T), cudaMemcpyDeviceToHost));
    return copied;
  }

 private:
  es::detail::device_buffer memory_;
  std::size_t size_;
};

/// A stream that does not wait for the default one, so that a missing dependency shows.
class own_stream {
 public:
  own_stream() { REQUIRE_CUDA(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  own_stream(const own_stream&) = delete;
  own_stream& operator=(const own_stream&) = delete;
  ~own_stream() { cudaStreamDestroy(stream_); }

  operator cudaStream_t() const { return stream_; }
  void wait() const { REQUIRE_CUDA(cudaStreamSynchronize(stream_)); }

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace testing
