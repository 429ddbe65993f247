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
#include "embshard/detail/cuda/launch.cuh"

namespace embshard::detail {

template <class Unit>
__device__ void warp_copy_as(std::byte* to, const std::byte* from, std::size_t bytes) {
  for (std::size_t i = lane_index(); i < bytes / sizeof(Unit); i += cuda_tuning::warp_lanes) {
    reinterpret_cast<Unit*>(to)[i] = __ldcg(reinterpret_cast<const Unit*>(from) + i);
  }
}

/// Copies with a whole warp, past the L1 cache, which does not see what other multiprocessors write.
__device__ inline void warp_copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  const std::uintptr_t starts = address_of(to) | address_of(from);
  const std::size_t wide = starts % 16 == 0 ? bytes / 16 * 16 : 0;
  const std::size_t words = starts % 4 == 0 ? bytes / 4 * 4 : 0;
  warp_copy_as<uint4>(to, from, wide);
  warp_copy_as<unsigned>(to + wide, from + wide, words - wide);
  warp_copy_as<unsigned char>(to + words, from + words, bytes - words);
}

__device__ inline void warp_copy_row(row_ref from, row_size size, std::byte* codes, std::byte* params) {
  warp_copy(codes, from.codes, size.codes);
  warp_copy(params, from.params, size.params);
}

/// Every lane of a warp calls its members together, and looks after one way.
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

  /// Copies `row` out, if it is there.
  __device__ bool read(std::uint64_t row, std::byte* codes, std::byte* params) const {
    const place home = place_of(row);
    while (true) {
      const unsigned version = version_of(home);
      if (version % 2 != 0) continue;
      const unsigned matches = ways_holding(home);
      if (matches == 0) return false;
      const std::size_t way = home.first_way + first_of(matches);
      warp_copy_row({rows + way * stride, rows + way * stride + size.codes}, size, codes, params);
      if (version_of(home) != version) continue;
      // A count that is lost in a race does no harm.
      if (const unsigned count = __ldcg(uses + way); lane_index() == 0 && count < max_uses)
        uses[way] = static_cast<std::uint8_t>(count + 1);
      return true;
    }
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

  /// Ordered after what every lane has read so far, and before what it reads next.
  __device__ unsigned version_of(const place& home) const {
    __threadfence();
    __syncwarp();
    const unsigned version = __shfl_sync(whole_warp, *static_cast<const volatile unsigned*>(versions + home.set), 0);
    __threadfence();
    __syncwarp();
    return version;
  }

  __device__ unsigned lock(const place& home) const {
    unsigned version = 0;
    if (lane_index() == 0) {
      while ((version = atomicOr(versions + home.set, 1)) % 2 != 0) continue;
    }
    __threadfence();
    __syncwarp();
    return __shfl_sync(whole_warp, version, 0);
  }

  __device__ void unlock(const place& home, unsigned version) const {
    __threadfence();
    __syncwarp();
    if (lane_index() == 0) atomicExch(versions + home.set, version + 2);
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
    check_cuda(cudaMemsetAsync(view.tags, 0, view.sets * set_bytes - ways * view.stride, stream), "clear a cache");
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
