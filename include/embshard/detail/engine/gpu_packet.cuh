// The way from the host to a GPU: what a lookup sends is packed into pinned memory, and copied to the same
// offsets of one device buffer.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "embshard/detail/engine/gpu_routes.cuh"
#include "embshard/kernel/cuda/status.cuh"

namespace embshard::detail {

/// Offsets come first. Then, in bytes from the start:
struct packet_layout {
  std::size_t weights, ids, rows, end;

  /// `id_bytes` is what stands for each id: itself, or its references.
  packet_layout(std::size_t bag_count, std::size_t weight_count, std::size_t id_bytes, std::size_t row_bytes)
      : weights((bag_count + 1) * sizeof(std::int32_t)),
        ids(round_up(weights + weight_count * sizeof(float), 32)),
        rows(round_up(ids + id_bytes, 32)),
        end(rows + row_bytes) {}
};

/// Two pinned buffers take turns, so that the host fills one while the other is being copied.
class gpu_packet {
 public:
  gpu_packet(const checked_stream& lookups, const reader_options& options)
      : lookups_(lookups),
        device_(lookups.device(), options.device_memory),
        sides_{{buffer<std::byte>(pinned_memory_of(options)), cuda_event(lookups.device())},
               {buffer<std::byte>(pinned_memory_of(options)), cuda_event(lookups.device())}} {}

  /// Growing loses the last packet, also if it fails.
  void reserve(std::size_t bytes) {
    if (bytes <= std::min({device_.size(), sides_[0].bytes.size(), sides_[1].bytes.size()})) return;
    lookups_.finished().wait();
    for (side& each : sides_) {
      each.sent.wait();
      each.bytes.reserve(bytes);
    }
    device_.reserve(bytes);
  }

  /// Runs `work`, which fills a packet of up to `bytes` and sends it on `stream`.
  template <class Work>
  void fill(std::size_t bytes, cudaStream_t stream, Work work) {
    if (is_capturing(stream)) {
      fail(errc::invalid_argument,
           "a lookup that needs the host cannot be captured in a graph; call fetch before each launch, and capture "
           "decode_async");
    }
    reserve(bytes);
    turn_ = 1 - turn_;
    for (const cuda_event* event : last_uses()) event->hold(stream);
    sides_[turn_].sent.wait();
    stream_ = stream;
    sides_[turn_].sent.record_after(stream, work);
  }

  /// Within `fill`: what must have ended before the device buffer is written.
  [[nodiscard]] std::array<const cuda_event*, 2> last_uses() const {
    return {&sides_[1 - turn_].sent, &lookups_.finished()};
  }

  template <class T = std::byte>
  [[nodiscard]] T* on_host(std::size_t offset) const {
    return reinterpret_cast<T*>(sides_[turn_].bytes.data() + offset);
  }

  template <class T = std::byte>
  [[nodiscard]] T* on_device(std::size_t offset) const {
    return reinterpret_cast<T*>(device_.data() + offset);
  }

  void send(std::size_t begin, std::size_t end) const {
    if (begin == end) return;
    check_cuda(cudaMemcpyAsync(on_device(begin), on_host(begin), end - begin, cudaMemcpyHostToDevice, stream_),
               "copy a batch to the GPU");
  }

  /// Packs the offsets and weights of checked bags, and returns the batch as the GPU will see it, but for its ids.
  /// Offsets are left out for bags of one size, unless `keeps_offsets`.
  [[nodiscard]] device_bag_batch pack_bags(const bag_batch& bags, const packet_layout& layout,
                                           bool keeps_offsets = false) const {
    device_index_span ids;
    ids.size = bags.ids().size();
    if (!bags.weights().empty())
      std::memcpy(on_host(layout.weights), bags.weights().data(), bags.weights().size_bytes());
    const device_span<const float> weights{on_device<float>(layout.weights), bags.weights().size()};
    if (bags.grouped_by() == bag_batch::grouping::fixed && !keeps_offsets)
      return device_bag_batch::fixed(ids, bags.length(0), weights);
    auto* offsets = on_host<std::int32_t>(0);
    offsets[0] = 0;
    for (std::size_t bag = 0; bag < bags.size(); ++bag)
      offsets[bag + 1] = offsets[bag] + static_cast<std::int32_t>(bags.length(bag));
    return {ids, device_span{on_device<std::int32_t>(0), bags.size() + 1}, weights};
  }

  /// Packs and sends checked bags with their ids as they are.
  [[nodiscard]] device_bag_batch send_batch(const bag_batch& bags, const packet_layout& layout) const {
    device_bag_batch sent = pack_bags(bags, layout);
    const index_span ids = bags.ids();
    sent.ids = indices_at(on_device(layout.ids), ids.copy_to(on_host(layout.ids)));
    send(0, layout.ids + ids.size() * ids.entry_bytes());
    return sent;
  }

 private:
  struct side {
    buffer<std::byte> bytes;
    cuda_event sent;
  };

  const checked_stream& lookups_;
  device_buffer device_;
  side sides_[2];
  unsigned turn_ = 0;
  cudaStream_t stream_ = nullptr;
};

}  // namespace embshard::detail
