// The input of a lookup whose ids are already on a GPU. These are plain views, so any source file can pass them on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "embshard/core/lookup.hpp"

namespace embshard {

/// The most ids, and the most bags, in one lookup on a GPU.
inline constexpr std::size_t max_gpu_batch = (std::size_t{1} << 31) - 1;

/// A view of 32- or 64-bit signed integers in device memory.
struct device_index_span {
  const void* data = nullptr;
  std::size_t size = 0;
  bool is_wide = true;

  device_index_span() = default;

  /// Of `int32_t` or `int64_t`.
  template <detail::index_type T>
  device_index_span(device_span<T> span) : data(span.pointer), size(span.count), is_wide(sizeof(T) == 8) {}
};

/// As `bag_batch`, in device memory. The GPU checks the offsets.
struct device_bag_batch {
  device_index_span ids;
  device_index_span offsets;  ///< Empty if every bag has `bag_size` ids.
  device_span<const float> weights;
  std::size_t size = 0;  ///< The number of bags.
  std::size_t bag_size = 0;

  /// `bounds` has an offset for each bag, and the end.
  device_bag_batch(device_index_span listed, device_index_span bounds, device_span<const float> factors = {})
      : ids(listed), offsets(bounds), weights(factors), size(bounds.size == 0 ? 0 : bounds.size - 1) {}

  /// Throws unless `bag_size` is positive and divides `ids.size`.
  static device_bag_batch fixed(device_index_span ids, std::size_t bag_size, device_span<const float> weights = {}) {
    device_bag_batch bags(ids, {}, weights);
    bags.size = detail::whole_bags(ids.size, bag_size);
    bags.bag_size = bag_size;
    return bags;
  }
};

/// As `id_map`, in device memory. `device_id_hash_map` converts to it.
struct device_id_map {
  /// What `entries` holds.
  enum class form : std::uint8_t { identity, array, hash };

  form kind = form::identity;
  int hash_shift = 0;
  device_index_span entries;  ///< The row of each id; or for a hash map, each slot's id and row.

  device_id_map() = default;

  /// The row of each id, or -1.
  template <detail::index_type T>
  device_id_map(device_span<T> rows) : kind(form::array), entries(rows) {}
};

/// As `id_rules`, with the pruning in device memory.
struct device_id_rules {
  std::optional<std::int64_t> padding_idx = {};
  on_bad_id bad_ids = on_bad_id::raise;
  device_id_map pruning = {};
  bool wraps_negative = false;
};

namespace detail {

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

}  // namespace detail
}  // namespace embshard
