// The tier of rows in host memory that a GPU reads over the bus.
#pragma once

#include <memory_resource>
#include <string_view>

#include "embshard/core/cuda_runtime.cuh"
#include "embshard/tier/cpu.hpp"

namespace embshard {

/// Rows in page-locked host memory. Kernels read them in place, so the host has no part in a lookup.
struct pinned {
  static constexpr std::string_view name = "pinned";

  struct options {
    int device = 0;  ///< The GPU that the table's readers use. Any GPU can read the rows.
    /// A row's scale next to its codes takes no second request on the bus.
    row_layout layout = {params_place::after, 16};
    std::pmr::memory_resource* memory = nullptr;  ///< `pinned_memory()` if null. Must outlive the rows.
  };

  class shard : public cpu::shard {
   public:
    static constexpr bool is_pinned = true;

    shard(const options& settings, const shard_info& info)
        : shard(settings, info, detail::device_scope(detail::checked_device(settings.device))) {}

    [[nodiscard]] int device() const { return device_; }

   private:
    shard(const options& settings, const shard_info& info, const detail::device_scope& /*current*/)
        : cpu::shard({settings.layout, info.tracked(settings.memory != nullptr ? settings.memory : pinned_memory(),
                                                    memory_role::rows, memory_kind::pinned)},
                     info),
          device_(settings.device) {}

    int device_;
  };
};

}  // namespace embshard
