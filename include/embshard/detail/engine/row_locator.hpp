// From ids to the places of their rows in one band, at little more than the cost of a single shard.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/engine/virtual_resolver.hpp"
#include "embshard/detail/load/row_chunks.hpp"
#include "embshard/detail/load/snapshot.hpp"
#include "embshard/serving/miss_rules.hpp"

namespace embshard::detail {

class row_fetcher;

/// How a lookup comes by its rows.
struct fetch_terms {
  const id_resolver* resolver = nullptr;   ///< Null if the ids are already row numbers.
  const table_changes* updated = nullptr;  ///< Null unless some rows must not be taken from the shards.
  miss_rules misses = {};
  row_fetcher* prefetched = nullptr;              ///< Where those in storages are already on their way to, if anywhere.
  const virtual_resolver* virtual_ids = nullptr;  ///< Of a virtual table. It finds the rows in place of `resolver`.

  /// Calls `visit(position, row)` for each of `ids`. The row is negative if there is none.
  template <class Visit>
  void for_each_row(index_span ids, Visit visit) const {
    if (virtual_ids == nullptr) {
      for (std::size_t i = 0; i < ids.size(); ++i) visit(i, resolver != nullptr ? resolver->row_of(ids[i]) : ids[i]);
      return;
    }
    std::int64_t rows[id_index::most_at_once];
    for (std::size_t first = 0; first < ids.size(); first += std::size(rows)) {
      const std::size_t count = std::min(std::size(rows), ids.size() - first);
      virtual_ids->resolve(ids.subspan(first, count), rows);
      for (std::size_t i = 0; i < count; ++i) visit(first + i, rows[i]);
    }
  }
};

/// The positions of one piece of a batch that have no reference yet.
struct unlocated_rows {
  static constexpr std::uint32_t no_slice = ~std::uint32_t{0};

  std::size_t count = 0;
  wanted_row rows[any_session::most_lent];
  /// For an id that a virtual table lacks, it is `no_slice`, and the row means nothing.
  std::uint32_t slices[any_session::most_lent];
};

/// The top bits of a row's number lead to its shard or, rarely, to one shortly before it.
class row_locator {
 public:
  /// `is_elsewhere(slice)` says whether a slice's rows have to be fetched.
  row_locator(const snapshot& table, const band& columns, function_ref<bool(std::size_t)> is_elsewhere)
      : table_(table), code_offset_(table.format.code_bytes(columns.columns.begin)) {
    for (const slice& part : columns.slices) {
      const host_rows& held = part.access.rows;
      const bool is_fetched = is_elsewhere(shards_.size());
      const row_chunks* const chunks = is_fetched ? nullptr : part.chunks.get();
      shards_.push_back({part.rows.begin, part.rows.end, is_fetched || chunks != nullptr, chunks,
                         address_of(held.codes) - part.rows.begin * held.code_stride, held.code_stride,
                         address_of(held.params) - part.rows.begin * held.param_stride, held.param_stride});
    }
    if (table.rows == 0) return;
    // The last slice of a live virtual table is almost endless, and gets one cell.
    const bool has_open_end = table.ids != nullptr && table.is_live;
    const std::uint64_t cut_rows = has_open_end ? columns.slices.back().rows.begin : table.rows;
    // A table of sparse keys has 2^63 rows, and a shift by 64 is not defined.
    shift_ = std::clamp(static_cast<int>(std::bit_width(cut_rows)) - (columns.slices.size() > 1 ? top_bits : 0), 0, 63);
    const std::uint64_t last_cell = has_open_end ? (cut_rows >> shift_) + 1 : (cut_rows - 1) >> shift_;
    for (std::uint64_t cell = 0; cell <= last_cell; ++cell)
      first_shards_.push_back(static_cast<std::uint32_t>(&columns.slice_of(cell << shift_) - columns.slices.data()));
  }

  /// Gives a reference to each of `ids` that it can, and lists the others in `left`, as positions from `first` on.
  /// `left` may be null if the table is not virtual and no slice is elsewhere.
  void locate(index_span ids, std::size_t first, const fetch_terms& terms, row_ref* refs, unlocated_rows* left) const {
    if (terms.virtual_ids != nullptr) {
      std::int64_t rows[id_index::most_at_once];
      left->count = 0;
      for (std::size_t done = 0; done < ids.size(); done += std::size(rows)) {
        const std::size_t count = std::min(std::size(rows), ids.size() - done);
        terms.virtual_ids->resolve(ids.subspan(done, count), rows);
        locate<false>(std::span<const std::int64_t>(rows, count), first + done, {nullptr, terms.updated}, refs + done,
                      left);
      }
      return;
    }
    if (left != nullptr) left->count = 0;
    if (terms.updated == nullptr) return locate<true>(ids, first, terms, refs, left);
    locate<false>(ids, first, terms, refs, left);
  }

 private:
  static constexpr int top_bits = 11;

  /// The addresses are those that row 0 would have.
  struct shard {
    std::uint64_t begin, end;
    bool has_no_address;  ///< Its rows are in `chunks`, or else have to be fetched.
    const row_chunks* chunks;
    std::uintptr_t codes, code_stride, params, param_stride;
  };

  /// Adds to `left`. A table `IsUsual` if it is not virtual and has no updated rows.
  template <bool IsUsual, class Ids>
  void locate(const Ids ids, std::size_t first, const fetch_terms& terms, row_ref* refs, unlocated_rows* left) const {
    // Copies, which the stores cannot alias.
    const shard* const shards = shards_.data();
    const std::uint32_t* const first_shards = first_shards_.data();
    const int shift = shift_;
    const std::size_t last_cell = first_shards_.size() - 1;
    const std::uint64_t plain_ids = terms.resolver == nullptr || terms.resolver->is_plain() ? table_.rows : 0;
    const table_changes* const updated = terms.updated;
    std::size_t count = left != nullptr ? left->count : 0;
    const auto leave = [&](std::uint64_t row, std::size_t i, std::uint32_t slice_index) {
      left->rows[count] = {row, first + i};
      left->slices[count++] = slice_index;
    };

    if (IsUsual && shards_.size() == 1 && shards->has_no_address && shards->chunks == nullptr) {
      for (; count < ids.size() && static_cast<std::uint64_t>(ids[count]) < plain_ids;)
        leave(static_cast<std::uint64_t>(ids[count]), count, 0);
    }
    for (std::size_t i = IsUsual ? count : 0; i < ids.size(); ++i) {
      const auto id = static_cast<std::uint64_t>(ids[i]);
      std::uint64_t row = id;
      if (id >= plain_ids) [[unlikely]] {
        const std::int64_t found = terms.resolver != nullptr ? terms.resolver->row_of(ids[i]) : ids[i];
        if (found < 0) {
          refs[i] = id_resolver::ref_for(found);
          if (!IsUsual && found == virtual_resolver::absent) leave(0, i, unlocated_rows::no_slice);
          continue;
        }
        row = static_cast<std::uint64_t>(found);
      }
      // No shard or cache is asked for an updated row, since the updater may be writing it there.
      if (!IsUsual && updated != nullptr) {
        if (const row_ref newer = updated->find(table_.first_row + row); newer.is_live()) {
          refs[i] = {newer.codes + code_offset_, newer.params};
          continue;
        }
      }
      const shard* found = shards + first_shards[IsUsual ? row >> shift : std::min(row >> shift, last_cell)];
      while (row >= found->end) [[unlikely]] {
        ++found;
      }
      if (!found->has_no_address) {
        refs[i] = {bit_cast<const std::byte*>(found->codes + row * found->code_stride),
                   bit_cast<const std::byte*>(found->params + row * found->param_stride)};
      } else if (found->chunks == nullptr) {
        leave(row - found->begin, i, static_cast<std::uint32_t>(found - shards));
      } else {
        refs[i] = found->chunks->ref(row - found->begin, code_offset_);
      }
    }
    if (left != nullptr) left->count = count;
  }

  const snapshot& table_;
  std::size_t code_offset_;
  int shift_ = 0;
  std::vector<shard> shards_;
  std::vector<std::uint32_t> first_shards_;
};

}  // namespace embshard::detail
