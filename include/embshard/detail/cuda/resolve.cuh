// Resolving on the GPU: from a position in a batch to a row, with the checks of core/id_rules.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "embshard/detail/base/device_lookup.hpp"
#include "embshard/kernel/cuda/status.cuh"

namespace embshard::detail {

struct cache_view;

struct alignas(8) position_range {
  unsigned begin, end;
};

__device__ inline std::int64_t load_index(const device_index_span& span, std::size_t index) {
  const std::int64_t value = span.is_wide             ? __ldg(static_cast<const long long*>(span.data) + index)
                             : span.narrow_bytes == 4 ? __ldg(static_cast<const int*>(span.data) + index)
                             : span.narrow_bytes == 2 ? __ldg(static_cast<const short*>(span.data) + index)
                                                      : __ldg(static_cast<const signed char*>(span.data) + index);
  return value < 0 && span.is_unsigned ? unsigned_index(value, span.is_wide ? 8 : span.narrow_bytes) : value;
}

/// The positions of a bag. Offsets that are out of order give an empty one, and a fault if there is a `status`.
__device__ inline position_range positions_of(const device_bag_batch& bags, unsigned bag, status_record* status,
                                              unsigned table = 0) {
  if (bags.bag_size != 0)
    return {bag * static_cast<unsigned>(bags.bag_size), (bag + 1) * static_cast<unsigned>(bags.bag_size)};
  const auto begin = static_cast<std::uint64_t>(load_index(bags.offsets, bag));
  const auto end = static_cast<std::uint64_t>(load_index(bags.offsets, bag + 1));
  const bool starts_right = bag != 0 || begin == 0;
  const bool is_inside = begin <= end && end <= bags.ids.size;
  if (status != nullptr && (!starts_right || !is_inside || (bag + 1 == bags.size && end != bags.ids.size))) {
    status->report({fault_kind::bad_offset, table, starts_right ? bag + 1 : 0,
                    static_cast<std::int64_t>(starts_right ? end : begin), 0, bags.ids.size});
  }
  return is_inside ? position_range{static_cast<unsigned>(begin), static_cast<unsigned>(end)} : position_range{};
}

/// `device_id_rules`, worked out for one table.
struct device_resolver {
  device_id_map pruning;
  std::uint64_t rows = 0;
  std::uint64_t id_count = 0;
  std::int64_t padding = 0;
  bool has_padding = false;
  on_bad_id policy = on_bad_id::skip;
  bool wraps_negative = false;
  unsigned table = 0;
  status_record* status = nullptr;  ///< Null if bad ids are reported by someone else.

  static device_resolver from(const device_id_rules& rules, std::uint64_t rows, bool is_pooled, status_record* status) {
    using enum device_id_map::form;
    const std::uint64_t id_count = rules.pruning.kind == array  ? rules.pruning.entries.size
                                   : rules.pruning.kind == hash ? std::uint64_t{1} << 63
                                                                : rows;
    const std::uint64_t padding = rules.padding_idx ? padding_id(*rules.padding_idx, id_count) : 0;
    return {rules.pruning,
            rows,
            id_count,
            static_cast<std::int64_t>(padding),
            rules.padding_idx && is_pooled,
            rules.bad_ids,
            wrap_for(rules.wraps_negative, id_count) != 0,
            0,
            status};
  }

  /// For what `id_resolver::row_of` has returned, in place of ids.
  static device_resolver of_row_numbers(std::uint64_t rows) { return {{}, rows, rows, id_resolver::padded, true}; }

  [[nodiscard]] bool is_plain() const { return !has_padding && pruning.kind == device_id_map::form::identity; }

  /// A row number, `id_resolver::skipped` or `id_resolver::padded`. Calls `note_bad()` for a bad id.
  template <class Note>
  __device__ std::int64_t row_of(std::int64_t id, Note note_bad) const {
    if (id < 0) id = wrapped(id);  // Behind a test of its own, or the INT4 sum spills a register.
    if (has_padding && id == padding) return id_resolver::padded;
    if (static_cast<std::uint64_t>(id) < id_count) {
      const std::int64_t row = mapped(id);
      if (static_cast<std::uint64_t>(row) < rows || row == id_resolver::skipped) return row;
    } else if (id == -1 && policy == on_bad_id::row_zero) {
      return id_resolver::skipped;
    }
    note_bad();
    return policy == on_bad_id::row_zero && rows != 0 ? 0 : id_resolver::skipped;
  }

  /// Reports `count` bad ids, of which `id` is the first.
  __device__ void report(std::int64_t id, unsigned position, unsigned count = 1) const {
    if (status == nullptr) return;
    if (policy != on_bad_id::raise) {
      atomicAdd(&status->bad_ids, count);
    } else if (static_cast<std::uint64_t>(wrapped(id)) < id_count) {
      status->report({fault_kind::bad_mapping, table, position, id, mapped(wrapped(id)), rows});
    } else {
      status->report({fault_kind::bad_id, table, position, id, 0, id_count});
    }
  }

 private:
  /// An id that is too low stays as it is.
  __device__ std::int64_t wrapped(std::int64_t id) const {
    const std::uint64_t from_end = static_cast<std::uint64_t>(id) + id_count;
    return wraps_negative && id < 0 && from_end < id_count ? static_cast<std::int64_t>(from_end) : id;
  }
  __device__ std::int64_t mapped(std::int64_t id) const {
    if (pruning.kind == device_id_map::form::identity) return id;
    if (pruning.kind == device_id_map::form::array) return load_index(pruning.entries, static_cast<std::size_t>(id));
    const auto* slots = static_cast<const longlong2*>(pruning.entries.data);
    for (std::size_t slot = hash_slot(static_cast<std::uint64_t>(id), pruning.hash_shift);; ++slot) {
      const longlong2 entry = __ldg(slots + (slot & ~std::size_t{0} >> pruning.hash_shift));
      if (entry.x == id || entry.x == -1) return entry.y;
    }
  }
};

/// Consecutive rows of a band that the GPU can read.
struct device_slice {
  std::uint64_t first_row = 0;
  device_rows rows;
  const cache_view* cache = nullptr;  ///< In device memory.
};

/// Where a kernel finds the row at each position: by its id, unless that has been resolved beforehand.
struct row_finder {
  const row_ref* refs = nullptr;
  device_resolver resolver;
  device_slice only_slice;               ///< Or the first.
  const device_slice* slices = nullptr;  ///< In row order, in place of `only_slice`.
  unsigned slice_count = 1;
  /// Ids below this are rows of `only_slice`, with no rule to apply. They and its strides fit 32 bits.
  std::uint32_t plain_ids = 0;

  static row_finder of_refs(const row_ref* refs, status_record* status) {
    return {.refs = refs, .resolver = {.pruning = {}, .status = status}, .only_slice = {}};
  }

  static row_finder of_rows(const device_rows& rows, const device_resolver& resolver) {
    const bool is_plain = resolver.is_plain() && (rows.code_stride | rows.param_stride) <= ~0U;
    return {nullptr, resolver, {0, rows},
            nullptr, 1,        is_plain ? static_cast<std::uint32_t>(std::min<std::uint64_t>(rows.count, ~0U)) : 0};
  }

  /// With no array of ids, each position is its own id.
  __device__ static std::int64_t id_at(const device_index_span& ids, unsigned position) {
    return ids.data != nullptr ? load_index(ids, position) : position;
  }

  __device__ const device_slice& slice_of(std::uint64_t row) const {
    const device_slice* found = slices != nullptr ? slices : &only_slice;
    for (unsigned count = slice_count; count > 1; count -= count / 2) {
      if (found[count / 2].first_row <= row) found += count / 2;
    }
    return *found;
  }

  template <class Note>
  __device__ row_ref find(const device_index_span& ids, unsigned position, Note note_bad) const {
    if (refs != nullptr) return refs[position];
    const std::int64_t id = id_at(ids, position);

    const std::int64_t row = resolver.row_of(id, note_bad);
    if (row < 0) return id_resolver::ref_for(row);
    const device_slice& part = slice_of(static_cast<std::uint64_t>(row));
    return part.rows[static_cast<std::uint64_t>(row) - part.first_row];
  }
};

}  // namespace embshard::detail
