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

struct counting_device_memory : es::device_memory_resource {
  std::size_t allocations = 0;
  std::size_t held = 0;
  std::size_t limit = ~std::size_t{0};

  void* allocate(std::size_t size) override {
    if (held + size > limit) throw std::bad_alloc();
    ++allocations;
    held += size;
    return es::cuda_memory()->allocate(size);
  }

  void deallocate(void* block, std::size_t size) noexcept override {
    held -= size;
    es::cuda_memory()->deallocate(block, size);
  }
};

/// A stream that does not wait for the default one, so that a missing dependency shows.
class own_stream {
 public:
  operator cudaStream_t() const { return stream_.get(); }
  void wait() const { REQUIRE_CUDA(cudaStreamSynchronize(stream_.get())); }

 private:
  es::detail::owned_stream stream_{0};
};

}  // namespace testing
