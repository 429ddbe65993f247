// One lookup on device memory, checked as far as the host can.
#pragma once

#include <cstddef>

#include "embshard/core/device_batch.hpp"
#include "embshard/detail/base/checked_lookup.hpp"

namespace embshard::detail {

inline void check_gpu_batch(std::size_t ids, std::size_t bags) {
  if (ids <= max_gpu_batch && bags <= max_gpu_batch) return;
  fail(errc::invalid_argument, "a lookup on a GPU takes up to ", max_gpu_batch, " ids and bags, not ", ids, " ids in ",
       bags, " bags");
}

/// Checks what the host can know of a batch.
inline void check_device_bags(const device_bag_batch& bags, reduction op) {
  check_gpu_batch(bags.ids.size, bags.size);
  check_weights(bags.weights.count, bags.ids.size, op);
  if (bags.size == 0 && bags.ids.size != 0) fail(errc::bad_offsets, "there are ", bags.ids.size, " ids but no bags");
}

/// A lookup on device memory whose sizes agree.
struct device_lookup {
  device_lookup(const device_bag_batch& batch, reduction how, const output_matrix& into, const device_id_rules& wanted,
                std::size_t dim)
      : bags(batch), op(how), out(checked_output(into, batch.size, dim)), rules(wanted) {
    check_device_bags(bags, op);
  }

  device_bag_batch bags;
  reduction op;
  output_matrix out;
  device_id_rules rules;
};

}  // namespace embshard::detail
