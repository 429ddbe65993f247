// Generated tables and batches on GPU 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "embshard/cuda.cuh"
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

  [[nodiscard]] es::device_span<T> span(std::size_t first, std::size_t count) const {
    return {span().pointer + first, count};
  }

  [[nodiscard]] std::vector<T> values(std::size_t count) const {
    std::vector<T> copied(count);
    es::detail::check_cuda(cudaMemcpy(copied.data(), memory_.data(), count * sizeof(T), cudaMemcpyDeviceToHost),
                           "read a result");
    return copied;
  }

 private:
  es::detail::device_buffer memory_;
  std::size_t size_;
};

/// The same values on the host and on the device.
template <class T>
struct mirrored {
  std::vector<T> host;
  device_vector<T> device;

  explicit mirrored(std::vector<T> values) : host(std::move(values)), device(host.size()) { device.assign(host); }

  [[nodiscard]] bool agrees() const {
    return std::memcmp(device.values(host.size()).data(), host.data(), host.size() * sizeof(T)) == 0;
  }
};

using id_array = mirrored<std::int64_t>;

inline std::vector<std::int64_t> uniform_ids(std::uint64_t rows, std::size_t count) {
  std::vector<std::int64_t> ids(count);
  id_stream(rows, false).fill(ids);
  return ids;
}

/// Batches of even bags with 64-bit offsets, each on other ids of one array.
class even_batches {
 public:
  even_batches(const id_array& ids, std::size_t bags, std::size_t bag)
      : ids_(ids), size_(bags * bag), offsets_(offsets_of(bags, bag)) {}

  /// Enough to hide a graph's launch behind, where the array has so many.
  [[nodiscard]] std::size_t count() const { return std::min<std::size_t>(ids_.host.size() / size_, 16); }

  [[nodiscard]] es::bag_batch on_host(std::size_t batch) const {
    return {std::span(ids_.host).subspan(batch * size_, size_), offsets_.host};
  }
  [[nodiscard]] es::device_bag_batch on_device(std::size_t batch) const {
    return {ids_.device.span(batch * size_, size_), offsets_.device.span()};
  }

 private:
  static std::vector<std::int64_t> offsets_of(std::size_t bags, std::size_t bag) {
    std::vector<std::int64_t> offsets(bags + 1);
    for (std::size_t i = 0; i <= bags; ++i) offsets[i] = static_cast<std::int64_t>(i * bag);
    return offsets;
  }

  const id_array& ids_;
  std::size_t size_;
  id_array offsets_;
};

/// The least that a lookup moves: its ids, their rows, and its output.
template <class P>
std::size_t bytes_moved(std::size_t ids, std::size_t bags, std::size_t dim, std::size_t value_bytes = sizeof(float)) {
  return ids * (es::encoded_bytes<P>(1, dim) + sizeof(std::int64_t)) + bags * dim * value_bytes;
}

template <class P>
using cpu_table = es::table<P, es::table_wise, es::cpu>;
template <class P>
using gpu_table = es::table<P, es::table_wise, es::hbm>;

}  // namespace bench
