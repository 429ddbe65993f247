// A set-associative cache of encoded rows in GPU memory, which any number of streams may use at once.
//
// A hit is copied out, so a lookup never points into the cache and no eviction can harm it. Each set has a version
// that is odd while a warp changes it: a reader that sees it move copies again. A hit raises its way's count of
// uses, and a miss lowers the next way's in turn. Only a way at zero is replaced, so a scan wears the counts down
// slowly and is mostly turned away.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "embshard/core/id_map.hpp"
#include "embshard/core/rows.hpp"
#include "embshard/detail/cuda/warp_copy.cuh"

namespace embshard::detail {

/// Every lane of a warp calls its members together. In a read each lane has a row of its own; otherwise they all have
/// the same row, and each looks after one way.
struct cache_view {
  static constexpr unsigned max_ways = cuda_tuning::warp_lanes;
  static constexpr unsigned max_uses = 15;

  std::byte* rows;
  unsigned* versions;  ///< By set.
  unsigned* tags;      ///< 0 in an empty way.
  std::uint8_t* uses;
  std::uint64_t sets;
  unsigned ways;
  row_size size;
  std::size_t stride;

  /// Copies `row` out of `cache`, if there is one and it has the row. `to` has room for `stride` bytes, and starts
  /// on 16. The lanes share the cost of the fence and of waiting for memory.
  __device__ static bool read(const cache_view* cache, std::uint64_t row, std::byte* to, std::size_t stride) {
    const place home = cache != nullptr ? cache->place_of(row) : place{};
    bool is_hit = false;
    for (bool is_pending = cache != nullptr; __any_sync(whole_warp, is_pending);) {
      const unsigned version = is_pending ? acquire(cache->versions + home.set) : 1;
      const std::size_t way = version % 2 == 0 ? cache->find(home) : no_way;
      if (version % 2 == 0 && way == no_way) is_pending = false;
      __syncwarp();
      warp_copy_each(to, way != no_way ? cache->rows + way * stride : nullptr, stride);
      fence();
      __syncwarp();
      if (way == no_way || acquire(cache->versions + home.set) != version) continue;
      is_hit = true;
      is_pending = false;
      // A count that is lost in a race does no harm.
      if (const unsigned count = __ldcg(cache->uses + way); count < max_uses)
        cache->uses[way] = static_cast<std::uint8_t>(count + 1);
    }
    return is_hit;
  }

  /// Tells the cache of a miss. It copies the row in if a way has fallen out of use.
  __device__ void offer(std::uint64_t row, row_ref from) const {
    const place home = place_of(row);
    const unsigned version = lock(home);
    if (ways_holding(home) == 0) {
      const unsigned hand = version / 2 % ways;
      const bool is_way = lane_index() < ways;
      const std::size_t own = home.first_way + lane_index();
      const unsigned empty = __ballot_sync(whole_warp, is_way && __ldcg(tags + own) == 0);
      unsigned count = is_way ? __ldcg(uses + own) : max_uses;
      if (empty == 0 && lane_index() == hand && count != 0) uses[own] = static_cast<std::uint8_t>(--count);
      const unsigned free = empty != 0 ? empty : __ballot_sync(whole_warp, count == 0);
      if (free != 0) put(home, home.first_way + first_of(free), from);
    }
    unlock(home, version);
  }

  /// Gives `row` its new value, if it is there.
  __device__ void refresh(std::uint64_t row, row_ref from) const {
    const place home = place_of(row);
    const unsigned version = lock(home);
    if (const unsigned matches = ways_holding(home); matches != 0) {
      std::byte* codes = rows + (home.first_way + first_of(matches)) * stride;
      warp_copy_row(from, size, codes, codes + size.codes);
    }
    unlock(home, version);
  }

  /// Undoes `place_of`.
  [[nodiscard]] std::uint64_t row_at(std::uint64_t set, unsigned tag) const {
    const std::uint64_t lap = tag - 1;
    return lap * sets + (set + sets - hash_slot(lap, 16) % sets) % sets;
  }

 private:
  static constexpr std::size_t no_way = ~std::size_t{0};

  struct place {
    std::size_t set, first_way;
    unsigned tag;
  };

  /// Each `sets` consecutive rows go to different sets, from a start that is hashed so that strides spread too.
  __device__ place place_of(std::uint64_t row) const {
    const std::uint64_t lap = row / sets;
    const std::size_t set = (row % sets + hash_slot(lap, 16)) % sets;
    return {set, set * ways, static_cast<unsigned>(lap + 1)};
  }

  __device__ unsigned ways_holding(const place& home) const {
    return __ballot_sync(whole_warp, lane_index() < ways && __ldcg(tags + home.first_way + lane_index()) == home.tag);
  }

  /// One lane's search of a whole set.
  __device__ std::size_t find(const place& home) const {
    unsigned found = max_ways;
    if (ways == max_ways) {
#pragma unroll
      for (unsigned way = 0; way < max_ways; way += 4) {
        const uint4 four = __ldcg(reinterpret_cast<const uint4*>(tags + home.first_way + way));
        found = four.x == home.tag ? way : four.y == home.tag ? way + 1 : found;
        found = four.z == home.tag ? way + 2 : four.w == home.tag ? way + 3 : found;
      }
    } else {
#pragma unroll 1
      for (unsigned way = 0; way < ways; ++way) found = __ldcg(tags + home.first_way + way) == home.tag ? way : found;
    }
    return found != max_ways ? home.first_way + found : no_way;
  }

  /// Weaker and cheaper than `__threadfence`, which also puts all fences in one order.
  __device__ static void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

  __device__ static unsigned acquire(const unsigned* version) {
    unsigned value;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(version) : "memory");
    return value;
  }

  /// The fence makes a reader that sees any lane's later write see the odd version too.
  __device__ unsigned lock(const place& home) const {
    unsigned version = 1;
    while (lane_index() == 0 && version % 2 != 0)
      asm volatile("atom.acquire.gpu.or.b32 %0, [%1], 1;" : "=r"(version) : "l"(versions + home.set) : "memory");
    __syncwarp();
    fence();
    return __shfl_sync(whole_warp, version, 0);
  }

  /// A release covers only what comes before it, so the other lanes' writes must have met the barrier.
  __device__ void unlock(const place& home, unsigned version) const {
    __syncwarp();
    if (lane_index() == 0)
      asm volatile("st.release.gpu.u32 [%0], %1;" : : "l"(versions + home.set), "r"(version + 2) : "memory");
  }

  __device__ void put(const place& home, std::size_t way, row_ref from) const {
    __syncwarp();
    warp_copy_row(from, size, rows + way * stride, rows + way * stride + size.codes);
    if (lane_index() != 0) return;
    tags[way] = home.tag;
    uses[way] = 1;
  }
};

/// Owns a cache for the rows of one shard. Everything that it allocates, its view too, fits in `budget` bytes.
class row_cache {
 public:
  row_cache(int device, device_memory_resource* memory, cudaStream_t stream, std::size_t budget, std::uint64_t rows,
            row_size size)
      : bytes_(device, memory) {
    constexpr std::size_t header = round_up(sizeof(cache_view), 32);
    cache_view& view = on_host_;
    view.size = size;
    view.stride = round_up(size.total(), 16);
    const std::size_t way_bytes = view.stride + sizeof(unsigned) + sizeof(std::uint8_t);
    const std::size_t least = header + sizeof(unsigned) + way_bytes;
    if (budget < least)
      fail(errc::invalid_argument, "a cache of ", budget, " bytes has no room for a row, which needs ", least);
    view.ways =
        static_cast<unsigned>(std::min<std::uint64_t>({1 + (budget - least) / way_bytes, cache_view::max_ways, rows}));
    const std::size_t set_bytes = sizeof(unsigned) + view.ways * way_bytes;
    view.sets = std::min((budget - header) / set_bytes, ceil_div(rows, view.ways));
    if (rows / view.sets >= ~0U)
      fail(errc::invalid_argument, "a cache of ", budget, " bytes is too small to tell ", rows, " rows apart");

    bytes_.reserve(header + view.sets * set_bytes);
    const std::size_t ways = view.sets * view.ways;
    view.rows = bytes_.data() + header;
    view.tags = reinterpret_cast<unsigned*>(view.rows + ways * view.stride);
    view.versions = view.tags + ways;
    view.uses = reinterpret_cast<std::uint8_t*>(view.versions + view.sets);
    const device_scope scope(device);
    check_cuda(cudaMemsetAsync(view.rows, 0, view.sets * set_bytes, stream), "clear a cache");
    upload_and_wait(bytes_.data(), &view, sizeof(view), stream);
  }

  /// In device memory.
  [[nodiscard]] const cache_view* view() const { return reinterpret_cast<const cache_view*>(bytes_.data()); }
  [[nodiscard]] int device() const { return bytes_.device(); }

  /// Calls `visit(row, uses)` for each row that it holds. Readers may be changing it meanwhile.
  template <class Visit>
  void for_each_row(Visit visit) const {
    const device_scope scope(device());
    const owned_stream stream(device());
    std::vector<unsigned> tags(on_host_.sets * on_host_.ways);
    std::vector<std::uint8_t> uses(tags.size());
    download_and_wait(tags.data(), on_host_.tags, tags.size() * sizeof(unsigned), stream.get());
    download_and_wait(uses.data(), on_host_.uses, uses.size(), stream.get());
    for (std::size_t way = 0; way < tags.size(); ++way) {
      if (tags[way] != 0) visit(on_host_.row_at(way / on_host_.ways, tags[way]), unsigned{uses[way]});
    }
  }

 private:
  device_buffer bytes_;
  cache_view on_host_{};
};

}  // namespace embshard::detail
