// The tier of rows that stay on a drive until a batch asks for them.
#pragma once

#include <string_view>

#include "embshard/tier/tier.hpp"

namespace embshard {

/// Rows in a `storage`, such as `direct_file`. The tier's options are the storage's.
template <class Storage>
struct ssd {
  static_assert(requires { typename Storage::options; }, "a storage must have a type named options");
  static_assert(detail::fillable<Storage, typename Storage::options>,
                "a storage must be built from (options, shard_info), and have append(host_rows) and seal()");
  static_assert(
      detail::opens_sessions<Storage>,
      "a storage must have open() const, returning a session with submit(requests), and wait() or advance and cancel");

  static constexpr std::string_view name = "ssd";
  using options = typename Storage::options;
  using shard = Storage;
};

}  // namespace embshard
