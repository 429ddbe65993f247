// A storage that gives rows of zeros at once, to count a cache's misses or time its hits without a drive.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "embshard/storage/storage.hpp"

namespace embshard::tools {

struct blank_storage {
  struct options {};
  struct session {
    std::size_t row_bytes;

    void submit(std::span<row_request> requests) const {
      for (const row_request& request : requests) std::fill_n(request.destination, row_bytes, std::byte{0});
    }
    void wait() {}
  };

  blank_storage(const options& /*settings*/, const shard_info& shard) : row_bytes(shard.size.total()) {}
  [[nodiscard]] bool has_rows() const { return true; }
  void append(const host_rows& /*rows*/) {}
  void seal() {}
  [[nodiscard]] session open() const { return {row_bytes}; }

  std::size_t row_bytes;
};

}  // namespace embshard::tools
