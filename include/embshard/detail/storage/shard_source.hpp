// What a storage asks of a source, to learn whether the rows that it kept are still the source's.
#pragma once

#include <cstdint>

#include "embshard/core/rows.hpp"
#include "embshard/detail/base/function_ref.hpp"

namespace embshard::detail {

class shard_source {
 public:
  virtual ~shard_source() = default;

  /// As `shard_info::stamp`.
  virtual std::uint64_t stamp() = 0;
  /// The same, or 0 if it would take reading the rows through.
  virtual std::uint64_t stamp_at_hand() = 0;
  /// Tests the rows that `append` would get, in pieces. They are counted from the start of the shard.
  virtual bool all_of(function_ref<bool(std::uint64_t first, const host_rows& rows)> holds) = 0;
  /// Whether it is seen to have other rows than those in `shard_info::stored`.
  virtual bool differs_from_files() = 0;
};

}  // namespace embshard::detail
