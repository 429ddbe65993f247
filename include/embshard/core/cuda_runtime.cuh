// Checked calls and owners for the parts of the CUDA runtime that the library uses.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory_resource>
#include <new>
#include <utility>

#include "embshard/core/error.hpp"
#include "embshard/core/memory.hpp"

namespace embshard {
namespace detail {

/// Throws for a failed call, having cleared the error so that it does not surface in the user's next check.
inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail(status == cudaErrorMemoryAllocation ? errc::out_of_memory : errc::device, "CUDA cannot ", action, ": ",
       cudaGetErrorString(status));
}

inline void* allocated(cudaError_t status, void* block) {
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw std::bad_alloc();
  }
  check_cuda(status, "allocate memory");
  return block;
}

}  // namespace detail

/// Returns how many GPUs this process can use, which is 0 without a driver.
inline int gpu_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

/// The default device memory, from `cudaMalloc`.
inline device_memory_resource* cuda_memory() {
  class resource final : public device_memory_resource {
    void* allocate(std::size_t bytes) override {
      void* block = nullptr;
      const cudaError_t status = cudaMalloc(&block, bytes);
      return detail::allocated(status, block);
    }
    void deallocate(void* block, std::size_t /*bytes*/) noexcept override { cudaFree(block); }
    [[nodiscard]] bool is_open_to_peers() const override { return true; }
  };
  static resource instance;
  return &instance;
}

/// The default page-locked host memory, from `cudaHostAlloc`, which every GPU can read.
inline std::pmr::memory_resource* pinned_memory() {
  class resource final : public std::pmr::memory_resource {
    void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
      void* block = nullptr;
      const cudaError_t status = cudaHostAlloc(&block, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
      return detail::allocated(status, block);
    }
    void do_deallocate(void* block, std::size_t /*bytes*/, std::size_t /*alignment*/) override { cudaFreeHost(block); }
    [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
  };
  static resource instance;
  return &instance;
}

namespace detail {

inline device_memory_resource& or_cuda_memory(device_memory_resource* memory) {
  return memory != nullptr ? *memory : *cuda_memory();
}

inline int checked_device(int device) {
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "find a GPU");
  if (device < 0 || device >= count) fail(errc::device, "there is no GPU ", device, ": this machine has ", count);
  return device;
}

inline int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the current GPU");
  return device;
}

/// Makes a device current for a scope, and then gives the caller's back.
class device_scope {
 public:
  explicit device_scope(int device) : device_scope(device, std::nothrow) { check_cuda(status_, "select a GPU"); }

  /// For destructors, which have nobody to tell.
  device_scope(int device, std::nothrow_t /*quiet*/) : status_(cudaGetDevice(&previous_)) {
    if (status_ == cudaSuccess && device != previous_) status_ = cudaSetDevice(device);
    is_switched_ = status_ == cudaSuccess && device != previous_;
  }

  device_scope(const device_scope&) = delete;
  device_scope& operator=(const device_scope&) = delete;
  ~device_scope() {
    if (is_switched_) cudaSetDevice(previous_);
  }

 private:
  int previous_ = 0;
  cudaError_t status_;
  bool is_switched_ = false;
};

/// Uninitialized bytes on one device. It only grows, and forgets its contents when it does.
class device_buffer {
 public:
  device_buffer(int device, device_memory_resource* memory)
      : device_(checked_device(device)), memory_(&or_cuda_memory(memory)) {}

  device_buffer(const device_buffer&) = delete;
  device_buffer& operator=(const device_buffer&) = delete;
  ~device_buffer() { release(); }

  void reserve(std::size_t bytes) {
    if (bytes <= size_) return;
    release();
    const device_scope scope(device_);
    try {
      data_ = static_cast<std::byte*>(memory_->allocate(bytes));
    } catch (const std::bad_alloc&) {
      fail(errc::out_of_memory, "cannot allocate ", bytes, " bytes on GPU ", device_);
    }
    size_ = bytes;
  }

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] bool is_open_to_peers() const { return memory_->is_open_to_peers(); }

 private:
  void release() noexcept {
    if (data_ == nullptr) return;
    const device_scope scope(device_, std::nothrow);
    memory_->deallocate(std::exchange(data_, nullptr), std::exchange(size_, 0));
  }

  int device_;
  device_memory_resource* memory_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

inline void upload_and_wait(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "copy to the GPU");
  check_cuda(cudaStreamSynchronize(stream), "copy to the GPU");
}

inline void download_and_wait(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream), "copy from the GPU");
  check_cuda(cudaStreamSynchronize(stream), "copy from the GPU");
}

/// If the stream is bad, the next call on it says so.
inline bool is_capturing(cudaStream_t stream) noexcept {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(stream, &status) == cudaSuccess && status != cudaStreamCaptureStatusNone;
}

/// A point in a stream. Its destructor waits, so declare it after the memory that the work uses.
class cuda_event {
 public:
  explicit cuda_event(int device) {
    const device_scope scope(device);
    check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create an event");
  }

  cuda_event(const cuda_event&) = delete;
  cuda_event& operator=(const cuda_event&) = delete;
  ~cuda_event() {
    try_wait();
    cudaEventDestroy(event_);
  }

  /// In a capture it is recorded by each launch of the graph.
  void record(cudaStream_t stream) const { check_cuda(try_record(stream), "record an event"); }

  /// Runs `work`, which enqueues on `stream`, and records after it, also if it throws halfway.
  template <class Work>
  void record_after(cudaStream_t stream, Work work) const {
    try {
      work();
    } catch (...) {
      if (try_record(stream) != cudaSuccess) cudaGetLastError();
      throw;
    }
    record(stream);
  }

  void try_wait() const noexcept { cudaEventSynchronize(event_); }
  void wait() const { check_cuda(cudaEventSynchronize(event_), "finish a lookup"); }

  /// Holds back later work on `stream`, or in a capture each launch of the graph.
  void hold(cudaStream_t stream) const {
    check_cuda(cudaStreamWaitEvent(stream, event_, is_capturing(stream) ? cudaEventWaitExternal : cudaEventWaitDefault),
               "order two streams");
  }

 private:
  [[nodiscard]] cudaError_t try_record(cudaStream_t stream) const noexcept {
    return cudaEventRecordWithFlags(event_, stream,
                                    is_capturing(stream) ? cudaEventRecordExternal : cudaEventRecordDefault);
  }

  cudaEvent_t event_ = nullptr;
};

class owned_stream {
 public:
  explicit owned_stream(int device) {
    const device_scope scope(device);
    check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
  }

  owned_stream(const owned_stream&) = delete;
  owned_stream& operator=(const owned_stream&) = delete;
  ~owned_stream() { cudaStreamDestroy(stream_); }

  [[nodiscard]] cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace detail
}  // namespace embshard
