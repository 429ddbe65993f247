// A cache in a GPU's memory, in front of a slower tier.
#pragma once

#include <cstddef>
#include <string_view>

#include "embshard/kernel/cuda/row_cache.cuh"
#include "embshard/tier/hbm.cuh"

namespace embshard {

/// The rows of `Slow`, which is any tier not on a GPU, with those most used also on a GPU. All readers on
/// that GPU share the cache, and readers on others pass it by.
template <tier Slow>
struct cached<hbm, Slow> {
  static_assert(!detail::in_device_memory<typename Slow::shard>, "a cache on a GPU is for a tier that is not on one");

  static constexpr std::string_view name = "cached";

  struct options {
    /// All the device memory that it may take. Several shards share it by their sizes.
    std::size_t bytes = 0;
    typename Slow::options slow = {};
    int device = 0;
    device_memory_resource* memory = nullptr;  ///< `cuda_memory()` if null. Must outlive the rows.
    cudaStream_t stream = nullptr;             ///< Clears the cache, which has ended when the table is built.
  };

  class shard : public Slow::shard {
   public:
    shard(const options& settings, const shard_info& info)
        : Slow::shard(settings.slow, info),
          cache_(settings.device, settings.memory, settings.stream, detail::share_of(settings.bytes, info),
                 info.rows.size(), info.size) {}

    [[nodiscard]] const detail::cache_view* gpu_cache() const { return cache_.view(); }
    [[nodiscard]] int device() const { return cache_.device(); }

   private:
    detail::row_cache cache_;
  };
};

}  // namespace embshard
