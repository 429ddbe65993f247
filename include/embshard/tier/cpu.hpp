// The tier of rows in host memory.
#pragma once

#include <cstddef>
#include <memory_resource>
#include <string_view>

#include "embshard/core/memory.hpp"
#include "embshard/tier/tier.hpp"

namespace embshard {

/// Rows in host memory that the table owns.
struct cpu {
  static constexpr std::string_view name = "cpu";

  struct options {
    row_layout layout = {};
    std::pmr::memory_resource* memory = nullptr;  ///< `huge_page_memory()` if null. Must outlive the rows.
  };

  class shard {
   public:
    shard(const options& settings, const shard_info& info)
        : geometry_(settings.layout, info.size, info.rows.size()), bytes_(settings.memory) {
      bytes_.reserve(detail::round_up(geometry_.bytes(), 16));  // A GPU reads pinned rows 16 bytes at a time.
    }

    void append(const host_rows& rows) {
      geometry_.store(rows, bytes_.data(), filled_);
      filled_ += rows.count;
    }

    void seal() {}
    [[nodiscard]] host_rows rows() const { return geometry_.view(bytes_.data()); }

   private:
    detail::row_geometry geometry_;
    detail::buffer<std::byte> bytes_;
    std::uint64_t filled_ = 0;
  };
};

}  // namespace embshard
