// The cache in host memory in front of one shard.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <vector>

#include "embshard/tier/tier.hpp"

namespace embshard::detail {

class host_cache;
class whole_cache;

/// The kind of cache that suits a shard and its budget. A small shard among large ones may get none.
class shard_cache {
 public:
  shard_cache(std::size_t budget, const shard_info& shard, std::pmr::memory_resource* memory);
  shard_cache(shard_cache&& other) noexcept;
  shard_cache& operator=(shard_cache&& other) noexcept;
  ~shard_cache();

  [[nodiscard]] std::unique_ptr<any_session> in_front_of(std::unique_ptr<any_session> slow,
                                                         read_context& context) const;

  /// For rows that no reader is using or reading.
  void refresh(std::span<const std::uint64_t> rows, const host_rows& values);

  void list(std::vector<hot_row>& hot) const;

 private:
  std::unique_ptr<whole_cache> whole_;
  std::unique_ptr<host_cache> partial_;
};

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/tier/shard_cache.ipp"
#endif
