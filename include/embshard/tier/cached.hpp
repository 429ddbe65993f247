// A cache in host memory, in front of a storage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "embshard/detail/tier/shard_cache.hpp"
#include "embshard/tier/cpu.hpp"

namespace embshard {

/// The rows of `Slow`, such as `ssd<direct_file>`, with those most used also in host memory, still encoded.
/// All readers share the cache, and `reader::warm` fills it from a list of ids.
template <tier Slow>
struct cached<cpu, Slow> {
  static_assert(detail::is_read_on_demand<typename Slow::shard> && !detail::names_a_gpu<typename Slow::shard>,
                "a cache in host memory is for a tier that reads rows on demand, such as ssd<direct_file>");

  static constexpr std::string_view name = "cached";

  struct options {
    /// The cache's size in bytes, with 8 bytes a row of bookkeeping (16 for sparse ids). Several shards share it
    /// by their sizes.
    std::size_t bytes = 0;
    typename Slow::options slow = {};
    std::pmr::memory_resource* memory = nullptr;  ///< `huge_page_memory()` if null. Must outlive the rows.
  };

  class shard {
   public:
    shard(const options& settings, const shard_info& info)
        : cache_(detail::share_of(settings.bytes, info), info, settings.memory), slow_(settings.slow, info) {}

    [[nodiscard]] bool has_rows() const { return detail::has_its_rows(slow_); }
    void append(const host_rows& rows) { slow_.append(rows); }
    void seal() { slow_.seal(); }

    void refresh_cached(std::span<const std::uint64_t> rows, const host_rows& values) {
      if constexpr (detail::has_caches<typename Slow::shard>) slow_.refresh_cached(rows, values);
      cache_.refresh(rows, values);
    }
    void list_cached(std::vector<detail::hot_row>& hot) const { cache_.list(hot); }

    [[nodiscard]] std::unique_ptr<detail::any_session> open(read_context& context) const {
      return cache_.in_front_of(detail::open_any_session(slow_, context), context);
    }

   private:
    detail::shard_cache cache_;
    typename Slow::shard slow_;
  };
};

}  // namespace embshard
