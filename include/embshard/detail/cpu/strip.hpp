// What the CPU reduces: strips of columns, each with the way to its rows and with its feature's bags.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "embshard/detail/base/bag_range.hpp"
#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/detail/cpu/kernel_set.hpp"
#include "embshard/detail/cpu/tuning.hpp"

namespace embshard::detail {

/// The bags of one feature that are to be reduced, and where their results go. Bags and positions count from the start
/// of the whole batch. A gather has a bag for each id, which has the number of its position.
struct alignas(64) feature_bags {
  bag_range range;
  const float* weights = nullptr;  ///< From the range's first id on, or null.
  std::byte* out = nullptr;        ///< The row of its first bag.
  std::size_t out_stride = 0;
  element_type out_type = element_type::f32;
  reduction op = reduction::sum;

  [[nodiscard]] std::byte* output_of(std::size_t bag, std::size_t column) const {
    return out + ((bag - range.begin.bag) * out_stride + column) * size_of(out_type);
  }
  [[nodiscard]] const float* weights_from(std::size_t position) const {
    return weights != nullptr ? weights + (position - range.begin.position) : nullptr;
  }

  /// Drops the bags before `next`.
  void skip_to(bag_cursor next) {
    out = output_of(next.bag, 0);
    weights = weights_from(next.position);
    range.begin = next;
  }
};

/// Finds rows that are not simply those of one shard. Any number of threads may call it.
class row_source {
 public:
  virtual ~row_source() = default;
  /// `ids` are those of the batch from `first_position` on.
  virtual void resolve(std::size_t first_position, index_span ids, row_ref* refs) const = 0;
  /// The references from a position on, if they have been found already.
  [[nodiscard]] virtual const row_ref* staged_from(std::size_t /*position*/) const { return nullptr; }
  /// How many of `count` ids from a position on are padding, though the strip's resolver does not say so.
  [[nodiscard]] virtual std::size_t padding_from(std::size_t /*position*/, std::size_t /*count*/) const { return 0; }
};

/// Up to `kernels->strip_columns()` columns of one feature, within one band. Most features are one strip. The members
/// that every run of bags needs fill the first cache line.
struct alignas(64) strip {
  host_rows shard = {};                ///< Without a source, all the rows. Its `count` is 0 unless ids are simply rows.
  const row_source* source = nullptr;  ///< If set, it finds the rows.
  const feature_bags* bags = nullptr;
  std::uint32_t column = 0;  ///< Where it starts in the table.
  std::uint32_t tiling = 0;  ///< Equal numbers stand for the same kernels on the same columns.

  const id_resolver* resolver = nullptr;
  const kernel_set* kernels = nullptr;
  std::size_t column_in_band = 0, columns = 0;
  std::size_t dim = 0;     ///< Of the table.
  bool is_cached = false;  ///< Whether the shard is small enough to stay in the processor's cache.

  [[nodiscard]] std::size_t code_offset() const { return kernels->code_bytes(column_in_band); }
  [[nodiscard]] std::size_t code_bytes() const { return kernels->code_bytes(columns); }

  void read_from(const host_rows& rows) {
    shard = rows;
    source = nullptr;
    is_cached = rows.count * rows.code_stride <= cpu_tuning::cached_table_bytes;
    if (!resolver->is_plain()) shard.count = 0;
  }
  void read_from(const row_source& rows) {
    shard = {};
    source = &rows;
    is_cached = false;
  }

  /// Fills `refs` for `count` positions of the batch from `first`.
  EMBSHARD_ALWAYS_INLINE void resolve(index_span ids, std::size_t first, std::size_t count, row_ref* refs) const {
    const bool are_rows = ids.is_wide() ? locate<std::int64_t>(ids.at(first), count, refs)
                                        : ids.entry_bytes() == 4 && locate<std::int32_t>(ids.at(first), count, refs);
    if (!are_rows) [[unlikely]] {
      resolve_by_rules(ids, first, count, refs);
    }
  }

  /// Turns the sums over the bag at `length` positions of the batch from `first` into their means.
  void average(index_span ids, std::size_t first, std::size_t length, float* sums) const {
    std::size_t count = length - (source != nullptr ? source->padding_from(first, length) : 0);
    for (std::size_t i = first; resolver->has_padding() && i < first + length; ++i)
      count -= resolver->is_padding(ids[i]) ? 1U : 0U;
    if (count > 1) kernels->rows.divide(sums, static_cast<float>(count), columns);
  }

 private:
  /// Stops at an id that is not simply a row of the shard, and returns false. So it does at an unsigned id whose top
  /// bit is set.
  template <class Index>
  EMBSHARD_ALWAYS_INLINE bool locate(const std::byte* ids, std::size_t count, row_ref* refs) const {
    const host_rows rows = shard;
    for (std::size_t i = 0; i < count; ++i) {
      const auto id = static_cast<std::uint64_t>(load_unaligned<Index>(ids + i * sizeof(Index)));
      if (id >= rows.count) [[unlikely]] {
        return false;
      }
      refs[i] = rows[id];
    }
    return true;
  }

  [[gnu::noinline]] void resolve_by_rules(index_span ids, std::size_t first, std::size_t count, row_ref* refs) const {
    if (source != nullptr) return source->resolve(first, ids.subspan(first, count), refs);
    resolver->resolve(ids, first, count, refs, [rows = shard](std::uint64_t row) { return rows[row]; });
  }
};

/// Calls `use(strip)` for each strip of a band. The strips do not yet know their rows.
template <class Use>
void for_each_strip(index_range band, std::size_t dim, const kernel_set& kernels, const id_resolver& resolver,
                    Use use) {
  for (std::size_t first = 0; first < band.size(); first += kernels.strip_columns()) {
    use(strip{.column = static_cast<std::uint32_t>(band.begin + first),
              .tiling = static_cast<std::uint32_t>(first),
              .resolver = &resolver,
              .kernels = &kernels,
              .column_in_band = first,
              .columns = std::min(kernels.strip_columns(), band.size() - first),
              .dim = dim});
  }
}

}  // namespace embshard::detail
