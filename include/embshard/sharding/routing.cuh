// Routing ids on a GPU, with CUB. It is slow to compile, so cuda.cuh leaves it out.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "embshard/detail/cuda/routing_steps.cuh"
#include "embshard/detail/cuda/sorter.cuh"

namespace embshard {

/// Where `device_router::bucketize` writes. Ids are ordered by shard, and within a shard as they came.
template <class Index>
struct bucketized {
  device_span<Index> ids;           ///< `[ids]`, each counted from the start of its shard.
  device_span<Index> lengths;       ///< `[shards, bags]`.
  device_span<Index> inverse = {};  ///< `[ids]` or empty: where each position went.
  device_span<float> weights = {};  ///< Receives the batch's weights, if it has any.
};

/// Owns the scratch for routing up to `max_count` ids or lengths of type `Index`. Its calls enqueue on `stream`,
/// allocate nothing, wait for nothing and can be captured in a graph. Faults show at `stream.wait()`.
template <class Index>
class device_router {
  static_assert(detail::index_type<Index> && sizeof(Index) >= 4, "a router writes integers of 32 or 64 bits");

 public:
  /// Allocates the scratch for routing. `stream` must outlive the router.
  device_router(checked_stream& stream, std::size_t max_count, device_memory_resource* memory = nullptr)
      : stream_(stream), sorter_(stream, max_count, 4, memory) {}

  /// Enqueues the running sum of `lengths`. `offsets` has one entry more than `lengths`. A negative length is a fault,
  /// and counts as 0. So is one that takes the sum past `max_gpu_batch`.
  void lengths_to_offsets(device_span<const Index> lengths, device_span<Index> offsets) {
    sorter_.check_room(lengths.count);
    check_size("offsets", offsets.count, lengths.count + 1);
    stream_.enqueue([&, this] {
      auto* sums = array<std::int64_t>(0);
      each(lengths.count, detail::check_lengths_step<Index>{lengths.pointer, sums, stream_.record()});
      sorter_.scan(sums, lengths.count);
      each(offsets.count, detail::narrow_offsets_step<Index>{sums, offsets.pointer, stream_.record()});
    });
  }

  /// Sorts a batch by shard. Shard `s` holds the rows from `starts[s]` up to `starts[s + 1]`, which ascend.
  /// An id in no shard is a fault, and goes to shard 0 as -1. So is one that `Index` cannot count to in its shard.
  void bucketize(const device_bag_batch& bags, device_span<const std::int64_t> starts, const bucketized<Index>& out) {
    const std::size_t count = bags.ids.size;
    detail::check_device_bags(bags, detail::reduction::sum);
    sorter_.check_room(count);
    if (starts.count < 2 || starts.count > max_gpu_batch)
      detail::fail(errc::invalid_argument, "there must be a start for each shard and an end, not ", starts.count,
                   " entries");
    if (bags.ids.is_wide && sizeof(Index) == 4 && count != 0)
      detail::fail(errc::invalid_argument, "this router is for 32-bit ids, and the batch has 64-bit ones");
    const auto shards = static_cast<unsigned>(starts.count - 1);
    check_size("ids", out.ids.count, count);
    check_size("lengths", out.lengths.count, shards * bags.size);
    check_size("weights", out.weights.count, bags.weights.count);
    if (out.inverse.count != 0) check_size("inverse", out.inverse.count, count);
    if (bags.size == 0) return;
    stream_.enqueue([&, this] {
      const detail::shard_bounds bounds{starts.pointer, shards};
      detail::check_cuda(cudaMemsetAsync(out.lengths.pointer, 0, out.lengths.count * sizeof(Index), stream_.stream()),
                         "clear the lengths");
      each(std::max(count, bags.size), detail::find_shards_step<Index>{bags, bounds, array<key>(0), array<unsigned>(2),
                                                                       out.lengths.pointer, stream_.record()});
      sorter_.sort(array<key>(0), count, std::max(1, static_cast<int>(std::bit_width(shards - 1))));
      each(count,
           detail::place_ids_step<Index>{bags, bounds, array<unsigned>(3), out.ids.pointer,
                                         out.inverse.count != 0 ? out.inverse.pointer : nullptr, out.weights.pointer});
    });
  }

  /// Writes the distinct ids to the start of `unique`, ascending as unsigned numbers, and how many they are to
  /// `count`. Afterwards `unique[inverse[i]] == ids[i]`. `unique` and `inverse` are as long as `ids`.
  void deduplicate(device_span<const Index> ids, device_span<Index> unique, device_span<Index> inverse,
                   device_span<Index> count) {
    sorter_.check_room(ids.count);
    check_size("unique", unique.count, ids.count);
    check_size("inverse", inverse.count, ids.count);
    check_size("count", count.count, 1);
    stream_.enqueue([&, this] {
      detail::check_cuda(cudaMemsetAsync(count.pointer, 0, sizeof(Index), stream_.stream()), "clear the count");
      each(ids.count, detail::number_positions_step{array<unsigned>(2)});
      sorter_.sort(reinterpret_cast<const key*>(ids.pointer), ids.count, 8 * sizeof(Index));
      auto* ranks = array<std::int64_t>(0);
      each(ids.count, detail::mark_firsts_step<key>{array<key>(1), ranks});
      sorter_.scan(ranks, ids.count);
      each(ids.count, detail::list_unique_step<Index>{array<Index>(1), array<unsigned>(3), ranks, ids.count,
                                                      unique.pointer, inverse.pointer, count.pointer});
    });
  }

 private:
  using key = std::make_unsigned_t<Index>;

  template <class T>
  [[nodiscard]] T* array(std::size_t index) const {
    return sorter_.template array<T>(index);
  }

  static void check_size(const char* name, std::size_t size, std::size_t wanted) {
    if (size != wanted)
      detail::fail(errc::size_mismatch, "the output '", name, "' holds ", size, " entries, but needs ", wanted);
  }

  template <class Step>
  void each(std::size_t count, const Step& step) const {
    detail::for_each_item(count, stream_.stream(), step);
  }

  checked_stream& stream_;
  detail::device_sorter<key> sorter_;
};

}  // namespace embshard
