// The kernels between the sorts and scans of sharding/routing.cuh, a thread to each entry.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "embshard/detail/cuda/launch.cuh"
#include "embshard/detail/cuda/resolve.cuh"

namespace embshard::detail {

/// The last of `count` ascending values that is at most `wanted`, or the first.
template <class ValueAt>
__device__ unsigned last_at_most(std::int64_t wanted, unsigned count, ValueAt value_at) {
  unsigned found = 0;
  for (; count > 1; count -= count / 2) {
    if (value_at(found + count / 2) <= wanted) found += count / 2;
  }
  return found;
}

template <class Index>
struct check_lengths_step {
  const Index* lengths;
  std::int64_t* checked;
  status_record* status;

  __device__ void operator()(std::size_t bag) const {
    const auto length = static_cast<std::int64_t>(lengths[bag]);
    const bool is_good = static_cast<std::uint64_t>(length) <= max_gpu_batch;
    checked[bag] = is_good ? length : 0;
    if (!is_good) status->report({fault_kind::bad_length, 0, bag, length, 0, max_gpu_batch});
  }
};

template <class Index>
struct narrow_offsets_step {
  const std::int64_t* sums;
  Index* offsets;
  status_record* status;

  __device__ void operator()(std::size_t index) const {
    constexpr auto most = static_cast<std::int64_t>(max_gpu_batch);
    const std::int64_t sum = index == 0 ? 0 : sums[index - 1];
    offsets[index] = static_cast<Index>(sum <= most ? sum : most);
    if (sum <= most) return;
    const std::int64_t before = index == 1 ? 0 : sums[index - 2];
    if (before <= most)
      status->report(
          {fault_kind::bad_length, 0, index - 1, sum - before, 0, static_cast<std::uint64_t>(most - before)});
  }
};

/// An id's shard, and its row in that shard. The row of a bad id is -1.
struct shard_row {
  unsigned shard;
  std::int64_t row;
  std::int64_t limit;  ///< For a bad id, the end of the range that it missed.
};

struct shard_bounds {
  const std::int64_t* starts;
  unsigned shards;

  template <class Index>
  __device__ shard_row find(std::int64_t id) const {
    if (id < starts[0] || id >= starts[shards]) return {0, -1, starts[shards]};
    const unsigned shard = last_at_most(id, shards, [&, this](unsigned each) { return starts[each]; });
    const std::int64_t row = id - starts[shard];
    const bool fits = static_cast<std::int64_t>(static_cast<Index>(row)) == row;
    return fits ? shard_row{shard, row, 0} : shard_row{0, -1, starts[shard] + INT32_MAX + 1};
  }
};

/// For each position and each bag.
template <class Index>
struct find_shards_step {
  device_bag_batch bags;
  shard_bounds bounds;
  std::make_unsigned_t<Index>* shards;
  unsigned* positions;
  Index* lengths;
  status_record* status;

  __device__ void operator()(std::size_t index) const {
    const auto position = static_cast<unsigned>(index);
    if (index < bags.size) positions_of(bags, position, status);
    if (index >= bags.ids.size) return;
    const std::int64_t id = load_index(bags.ids, position);
    const auto [shard, row, limit] = bounds.find<Index>(id);
    if (row < 0) status->report({fault_kind::bad_id, 0, position, id, 0, static_cast<std::uint64_t>(limit)});
    shards[position] = shard;
    positions[position] = position;
    const auto offset_of = [&, this](unsigned bag) { return load_index(bags.offsets, bag); };
    const std::size_t bag = bags.bag_size != 0 ? position / bags.bag_size
                                               : last_at_most(position, static_cast<unsigned>(bags.size), offset_of);
    using counter = std::conditional_t<sizeof(Index) == 4, unsigned, unsigned long long>;
    atomicAdd(reinterpret_cast<counter*>(lengths + shard * bags.size + bag), 1);
  }
};

template <class Index>
struct place_ids_step {
  device_bag_batch bags;
  shard_bounds bounds;
  const unsigned* sorted_positions;
  Index* ids;
  Index* inverse;
  float* weights;

  __device__ void operator()(std::size_t place) const {
    const unsigned position = sorted_positions[place];
    ids[place] = static_cast<Index>(bounds.find<Index>(load_index(bags.ids, position)).row);
    if (inverse != nullptr) inverse[position] = static_cast<Index>(place);
    if (bags.weights.count != 0) weights[place] = bags.weights.pointer[position];
  }
};

struct number_positions_step {
  unsigned* positions;

  __device__ void operator()(std::size_t position) const { positions[position] = static_cast<unsigned>(position); }
};

template <class Key>
struct mark_firsts_step {
  const Key* sorted;
  std::int64_t* is_first;

  __device__ void operator()(std::size_t place) const {
    is_first[place] = place == 0 || sorted[place] != sorted[place - 1];
  }
};

template <class Index>
struct list_unique_step {
  const Index* sorted;
  const unsigned* sorted_positions;
  const std::int64_t* ranks;  ///< From 1.
  std::size_t size;
  Index* unique;
  Index* inverse;
  Index* count;

  __device__ void operator()(std::size_t place) const {
    const auto rank = static_cast<Index>(ranks[place]);
    inverse[sorted_positions[place]] = rank - 1;
    if (place == 0 || ranks[place - 1] != rank) unique[rank - 1] = sorted[place];
    if (place + 1 == size) *count = rank;
  }
};

}  // namespace embshard::detail
