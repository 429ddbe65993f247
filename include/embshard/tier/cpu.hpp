// The tier of rows in host memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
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
        : size_(info.size),
          geometry_(settings.layout, info.size, info.rows.size()),
          bytes_(info.tracked(settings.memory)) {
      bytes_.reserve(detail::round_up(geometry_.bytes(), 16));  // A GPU reads pinned rows 16 bytes at a time.
    }

    void append(const host_rows& rows) {
      geometry_.store(rows, bytes_.data(), filled_);
      filled_ += rows.count;
    }

    void write(std::span<const std::uint64_t> rows, const host_rows& values) {
      const row_slots slots = geometry_.slots(bytes_.data());
      for (std::size_t i = 0; i < rows.size(); ++i) {
        __builtin_prefetch(slots.codes_of(rows[std::min(i + 16, rows.size() - 1)]), 1);
        detail::copy_row(values[i], size_, slots.codes_of(rows[i]), slots.params_of(rows[i]));
      }
    }

    void seal() {}
    [[nodiscard]] host_rows rows() const { return geometry_.view(bytes_.data()); }

   private:
    row_size size_;
    detail::row_geometry geometry_;
    detail::buffer<std::byte> bytes_;
    std::uint64_t filled_ = 0;
  };
};

}  // namespace embshard
