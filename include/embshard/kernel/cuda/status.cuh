// How kernels report bad input: they note it and go on, and the host reads the note when it next waits.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "embshard/core/cuda_runtime.cuh"
#include "embshard/detail/base/checked_lookup.hpp"

namespace embshard {
namespace detail {

/// Of several faults, one of lengths or offsets is reported first, and otherwise the one at the least position.
enum class fault_kind : std::uint32_t { none, not_finite, overflow, bad_id, bad_mapping, bad_length, bad_offset };

struct fault {
  fault_kind kind;
  std::uint32_t table;  ///< A position in a batch of tables.
  std::uint64_t position;
  std::int64_t value;
  std::int64_t row;  ///< That the id is mapped to.
  std::uint64_t limit;
};

/// In device memory. All zeros means that nothing has happened.
struct status_record {
  unsigned long long bad_ids;
  unsigned long long cache_misses;
  unsigned long long rank;  ///< Of `first`.
  unsigned lock;
  fault first;

  __device__ void report(const fault& found) {
    const bool is_of_bounds = found.kind >= fault_kind::bad_length;
    const unsigned long long own = (is_of_bounds ? 1ULL << 62 : 1ULL << 61) - found.position;
    if (atomicMax(&rank, own) >= own) return;
    // The record is several words, and a thread with an earlier fault may be about to write it too.
    while (atomicCAS(&lock, 0, 1) != 0) continue;
    __threadfence();
    if (atomicMax(&rank, own) == own) first = found;
    __threadfence();
    atomicExch(&lock, 0);
  }
};

inline error error_for(const fault& found) {
  switch (found.kind) {
    case fault_kind::bad_offset:
      return {errc::bad_offsets,
              concat("offsets[", found.position, "] is ", found.value,
                     ", but offsets must start at 0, never fall and end at the number of ids, ", found.limit)};
    case fault_kind::bad_length:
      return {errc::bad_offsets,
              concat("lengths[", found.position, "] is ", found.value, ", but must be 0 to ", found.limit)};
    case fault_kind::bad_mapping: return bad_mapping_error(found.value, found.position, found.row, found.limit);
    case fault_kind::bad_id: return bad_id_error(found.value, found.position, found.limit);
    case fault_kind::overflow:
      return {errc::bad_value, concat("row ", found.position, " cannot be stored: its scale or bias overflows")};
    default:
      return {errc::bad_value, concat("row ", found.position, " holds NaN or an infinity in column ", found.value)};
  }
}

/// What the library's calls do with a `checked_stream`.
class stream_status {
 public:
  stream_status(int device, cudaStream_t stream, device_memory_resource* memory)
      : stream_(stream), record_(device, memory), finished_(device) {
    record_.reserve(sizeof(status_record));
    const device_scope scope(device);
    clear();
  }

  [[nodiscard]] int device() const { return record_.device(); }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  [[nodiscard]] status_record* record() const { return reinterpret_cast<status_record*>(record_.data()); }

  /// Follows the last work that was enqueued, in a graph too.
  [[nodiscard]] const cuda_event& finished() const { return finished_; }

  /// Runs `work`, which enqueues on the stream, with the device current.
  template <class Work>
  void enqueue(Work work) {
    const device_scope scope(device());
    finished_.record_after(stream_, work);
  }

  /// As `wait`, with the names of a batch of tables for the message.
  lookup_result wait_naming(std::span<const std::string> tables) {
    const device_scope scope(device());
    finished_.wait();
    status_record found{};
    check_cuda(cudaMemcpyAsync(&found, record(), sizeof(found), cudaMemcpyDeviceToHost, stream_), "read a status");
    check_cuda(cudaStreamSynchronize(stream_), "finish a lookup");
    if ((found.rank | found.bad_ids | found.cache_misses) != 0) clear();
    if (found.rank == 0) return {found.bad_ids, found.cache_misses};
    const error cause = error_for(found.first);
    if (tables.empty()) throw error(cause);
    fail(cause.code(), "table '", tables[found.first.table], "': ", cause.what());
  }

 private:
  /// Waits, because a graph may be launched on another stream.
  void clear() {
    check_cuda(cudaMemsetAsync(record(), 0, sizeof(status_record), stream_), "clear a status");
    check_cuda(cudaStreamSynchronize(stream_), "clear a status");
  }

  cudaStream_t stream_;
  device_buffer record_;
  cuda_event finished_;
};

}  // namespace detail

/// A stream, and what the kernels on it have found wrong since the last `wait`. A fault never traps: its id is
/// skipped, or its bag left empty. Use one from one thread at a time, and keep it while a graph that it was
/// captured in can run.
class checked_stream : public detail::stream_status {
 public:
  /// Wraps `stream`, which must belong to `device` and outlive this object.
  explicit checked_stream(int device, cudaStream_t stream = nullptr, device_memory_resource* memory = nullptr)
      : stream_status(device, stream, memory) {}

  /// Waits for the work so far. Throws `error` for its first fault, and otherwise returns what it counted.
  lookup_result wait() { return wait_naming({}); }

  /// Returns the GPU that this was made for.
  using stream_status::device;
  /// Returns the CUDA stream that this wraps.
  using stream_status::stream;
};

}  // namespace embshard
