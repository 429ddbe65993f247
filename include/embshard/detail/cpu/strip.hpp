// Runs the tile kernels over one block of bags and one strip of columns.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/cpu/kernel_set.hpp"
#include "embshard/detail/cpu/tile_rows.hpp"
#include "embshard/detail/cpu/tuning.hpp"

namespace embshard::detail {

/// Gives the references of `count` positions from `first`, in `scratch` or wherever they already are.
using block_resolver = function_ref<const row_ref*(std::size_t first, std::size_t count, row_ref* scratch)>;

/// A range of columns that every shard in it spans fully, and the way to its rows.
struct band_rows {
  std::size_t first_column;
  std::size_t columns;
  block_resolver resolve;
  const host_rows* only_shard;  ///< Set if one shard in host memory holds all the rows.
};

/// Up to `cpu_tuning::strip_columns` columns of a band, for one lookup.
class strip {
 public:
  strip(const kernel_set& kernels, const lookup& request, const band_rows& band, std::size_t first, std::size_t columns)
      : kernels_(kernels),
        request_(request),
        band_(band),
        first_(first),
        columns_(columns),
        lookahead_(is_cached(band) ? 0 : cpu_tuning::lookahead(code_bytes())),
        is_dense_(kernels.has_dense && band.only_shard != nullptr && band.only_shard->count != 0 &&
                  request.resolver.is_plain() && request.op != reduction::max),
        is_one_row_each_(request.op != reduction::max && request.bags.weights().empty() &&
                         request.bags.grouped_by() == bag_batch::grouping::fixed && request.bags.length(0) == 1) {}

  [[nodiscard]] const lookup& request() const { return request_; }
  [[nodiscard]] const row_kernels& row_ops() const { return kernels_.rows; }
  [[nodiscard]] std::size_t columns() const { return columns_; }

  /// Whether each result is one unweighted row, which takes the short path of a gather and needs no lengths.
  [[nodiscard]] bool is_one_row_each() const { return is_one_row_each_; }

  /// Consecutive bags, or consecutive chunks of one long bag.
  struct block {
    std::size_t first_position;
    std::size_t positions;
    const std::uint16_t* lengths;
    std::size_t bags;
    bool is_chunk = false;
  };

  /// Writes the FP32 sum, maximum or row of each bag to `out`.
  void reduce(const block& bags, reduction op, float* out, std::size_t out_stride) const {
    // The next block's first rows are resolved too, so that prefetching runs on across the boundary.
    const std::size_t known = std::min(bags.positions + lookahead_, request_.bags.ids().size() - bags.first_position);
    const bool is_weighted = !request_.bags.weights().empty();
    // Every member is named, because zeroing the rest would take a slow string instruction.
    tile_job job{.shard = is_dense_ ? *band_.only_shard : host_rows{},
                 .ids = nullptr,
                 .refs = nullptr,
                 .lookahead = lookahead_,
                 .prefetch_end = lookahead_ != 0 && known > lookahead_ ? known - lookahead_ : 0,
                 .weights = is_weighted ? request_.bags.weights().data() + bags.first_position : unit_weights.data(),
                 .lengths = bags.lengths,
                 .bags = bags.bags,
                 .code_offset = 0,
                 .column = 0,
                 .columns = 0,
                 .out = out,
                 .out_stride = out_stride,
                 .prefetches_out = out_stride >= cpu_tuning::far_out_stride,
                 .is_sum = op != reduction::gather,
                 .is_chunk = bags.is_chunk};
    if (is_one_row_each_) op = reduction::gather;

    if (is_dense_) {
      std::int64_t widened[known_positions];

      job.ids = wide_ids(bags.first_position, known, widened);
      if (bags.first_position == 0) warm_up(dense_rows(job), known);
      const tile_op dense_op = op == reduction::gather ? tile_op::dense_gather
                               : is_weighted           ? tile_op::dense_weighted_sum
                                                       : tile_op::dense_sum;
      if (!run_tiles(dense_op, job, out)) return;
      request_.resolver.note_bad_id();
      if (request_.resolver.policy() != on_bad_id::row_zero) return;
    }
    row_ref refs[known_positions];
    job.refs = band_.resolve(bags.first_position, known, refs);
    if (bags.first_position == 0) warm_up(resolved_rows(job), known);
    run_tiles(op == reduction::gather ? tile_op::gather
              : op == reduction::max  ? tile_op::max
                                      : tile_op::weighted_sum,
              job, out);
  }

  [[nodiscard]] bool is_live(std::size_t position) const {
    row_ref scratch;
    return band_.resolve(position, 1, &scratch)->is_live();
  }

  /// Turns the sum of `length` positions into their mean.
  void average(float* sums, std::size_t first_position, std::size_t length) const {
    std::size_t count = length;
    if (request_.resolver.has_padding()) {
      for (std::size_t i = 0; i < length; ++i) {
        if (request_.resolver.is_padding(request_.bags.ids()[first_position + i])) --count;
      }
    }
    if (count > 1) kernels_.rows.divide(sums, static_cast<float>(count), columns_);
  }

  [[nodiscard]] std::byte* output_of(std::size_t bag) const {
    return request_.out.at(bag, band_.first_column + first_);
  }

  /// Writes the FP32 results of consecutive bags to the output, in its type.
  void emit(const float* results, std::size_t first_bag, std::size_t bags) const {
    const element_type type = request_.out.type;
    if (request_.out.stride == columns_)
      return kernels_.rows.narrow(type, results, output_of(first_bag), bags * columns_);
    for (std::size_t bag = 0; bag < bags; ++bag) {
      kernels_.rows.narrow(type, results + bag * columns_, output_of(first_bag + bag), columns_);
    }
  }

 private:
  static constexpr std::size_t known_positions = cpu_tuning::block_positions + cpu_tuning::max_lookahead;

  static constexpr auto unit_weights = [] {
    std::array<float, cpu_tuning::block_positions> ones{};
    ones.fill(1);
    return ones;
  }();

  static bool is_cached(const band_rows& band) {
    return band.only_shard != nullptr &&
           band.only_shard->count * band.only_shard->code_stride <= cpu_tuning::cached_table_bytes;
  }

  [[nodiscard]] std::size_t code_bytes() const { return ceil_div(columns_ * kernels_.bits, 8); }

  /// Prefetches the first rows of a batch, which no position is far enough ahead of.
  template <class Rows>
  void warm_up(const Rows& rows, std::size_t known) const {
    for (std::size_t position = 0; position < std::min(known, lookahead_); ++position) {
      const row_address row = rows.address_at(position);
      prefetch_bytes(row.codes + first_ * kernels_.bits / 8, code_bytes());
      prefetch_line(row.params);
    }
  }

  const std::byte* wide_ids(std::size_t first, std::size_t count, std::int64_t* scratch) const {
    const std::byte* ids = request_.bags.ids().at(first);
    if (request_.bags.ids().is_wide()) return ids;
    kernels_.rows.widen_ids(ids, scratch, count);
    return reinterpret_cast<const std::byte*>(scratch);
  }

  /// Covers the strip with as few tiles as it can. The last one may be moved back to end where the strip
  /// does: the columns that it computes again get the same bits again.
  bool run_tiles(tile_op op, tile_job& job, float* out) const {
    const std::size_t group = kernels_.group_columns;
    bool skipped_any = false;
    for (std::size_t done = 0; done < columns_;) {
      const std::size_t left = columns_ - done;
      const auto covering = static_cast<std::size_t>(std::bit_width((left - 1) / group));
      const bool can_finish =
          covering < kernels_.tile_sizes && group << covering <= columns_ &&
          (group << covering == left || (kernels_.start_step != 0 && columns_ % kernels_.start_step == 0));
      const tile_kernels* tile = &kernels_.ragged;
      job.columns = left;
      if (can_finish || left >= group) {
        const std::size_t size = can_finish ? covering : std::min(covering, kernels_.tile_sizes) - 1;
        tile = &kernels_.tiles[size];
        job.columns = group << size;
      }
      const std::size_t start = std::min(done, columns_ - job.columns);
      job.code_offset = (first_ + start) * kernels_.bits / 8;
      job.column = band_.first_column + first_ + start;
      job.out = out + start;
      skipped_any |= (*tile)[static_cast<std::size_t>(op)](job);
      done = start + job.columns;
    }
    return skipped_any;
  }

  const kernel_set& kernels_;
  const lookup& request_;
  const band_rows& band_;
  std::size_t first_, columns_, lookahead_;
  bool is_dense_;
  bool is_one_row_each_;
};

}  // namespace embshard::detail
