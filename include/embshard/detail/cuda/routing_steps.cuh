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
    const bool is_good = static_cast<std::uint64_t>(lengths[bag]) <= max_gpu_batch;
    checked[bag] = is_good ? lengths[bag] : 0;
    if (!is_good) status->report({fault_kind::bad_length, 0, bag, lengths[bag], 0, max_gpu_batch});
  }
};

template <class Index>
struct narrow_offsets_step {
  const Index* lengths;
  const std::int64_t* sums;
  Index* offsets;
  status_record* status;

  __device__ void operator()(std::size_t index) const {
    constexpr auto most = static_cast<std::int64_t>(max_gpu_batch);
    const std::int64_t sum = index == 0 ? 0 : sums[index - 1];
    offsets[index] = static_cast<Index>(sum <= most ? sum : most);
    if (sum <= most) return;
    const std::int64_t before = sum - lengths[index - 1];
    if (before <= most)
      status->report(
          {fault_kind::bad_length, 0, index - 1, lengths[index - 1], 0, static_cast<std::uint64_t>(most - before)});
  }
};

struct shard_bounds {
  const std::int64_t* starts;
  unsigned shards;

  __device__ bool contains(std::int64_t id) const { return starts[0] <= id && id < starts[shards]; }
  __device__ unsigned shard_of(std::int64_t id) const {
    return contains(id) ? last_at_most(id, shards, [&, this](unsigned shard) { return starts[shard]; }) : 0;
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
    if (!bounds.contains(id))
      status->report(
          {fault_kind::bad_id, 0, position, id, 0, static_cast<std::uint64_t>(bounds.starts[bounds.shards])});
    const unsigned shard = bounds.shard_of(id);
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
    const std::int64_t id = load_index(bags.ids, position);
    ids[place] = static_cast<Index>(bounds.contains(id) ? id - bounds.starts[bounds.shard_of(id)] : -1);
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
