// The standard ways of cutting a table.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "embshard/core/bits.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard {

namespace detail {

/// TorchRec's: the least divisor of the dim that is at least `min_width` and a multiple of 4, or else the dim.
/// It must be a multiple of the precision's granule too.
inline std::size_t column_block_width(std::size_t min_width, const table_shape& shape) {
  for (std::size_t width = std::max<std::size_t>(min_width, 1); width < shape.dim; ++width) {
    if (shape.dim % width == 0 && width % 4 == 0 && width % shape.granule == 0) return width;
  }
  return shape.dim;
}

}  // namespace detail

/// The sharding that puts the whole table on one of its tiers.
struct table_wise {
  std::size_t tier = 0;

  [[nodiscard]] plan cut(const table_shape& shape) const { return {{{{0, shape.rows}, {0, shape.dim}, tier}}}; }
};

/// The direction in which a `split_along` cuts a table.
enum class axis : std::uint8_t { rows, columns };

/// Consecutive pieces along one axis; use it as `row_wise` or `column_wise`. Columns are cut on the
/// precision's granule, and the ids of a virtual table on its buckets. Piece `i` goes to tier `i`, or to the only tier,
/// unless `on_tiers` says otherwise.
template <axis Axis>
class split_along {
 public:
  /// Makes the sharding with one even piece for each tier.
  split_along() = default;

  /// Returns the sharding with `pieces` pieces of `ceil(size / pieces)`; the last ones are shorter or empty, as in
  /// TorchRec. Buckets are dealt out evenly, and the first pieces get one more.
  static split_along even(std::size_t pieces) {
    if (pieces == 0 || pieces > max_pieces)
      detail::fail(errc::bad_plan, "cannot cut into ", pieces, " pieces, only 1 to ", max_pieces);
    split_along split;
    split.pieces_ = pieces;
    return split;
  }

  /// Pieces in proportion to `shares`, which need not add up to 100. A share of 0 leaves its tier unused.
  static split_along by_share(std::vector<double> shares) {
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    if (!(total > 0 && total < 1e300) ||
        std::any_of(shares.begin(), shares.end(), [](double share) { return share < 0; })) {
      detail::fail(errc::bad_plan, "shares must be finite, none negative, and not all 0");
    }
    split_along split = even(shares.size());
    split.shares_ = std::move(shares);
    return split;
  }

  /// Returns the sharding whose pieces are in proportion to the arguments.
  template <std::convertible_to<double>... Share>
  static split_along by_share(Share... shares) {
    return by_share(std::vector<double>{static_cast<double>(shares)...});
  }

  /// TorchRec's proportional split: each piece but the last is rounded down, and the last takes the rest.
  static split_along by_capacity(std::vector<double> capacities) {
    split_along split = by_share(std::move(capacities));
    split.rounds_down_ = true;
    return split;
  }

  /// TorchRec's column blocks, all of one width that is at least `min_width`. They go to the tiers in turn.
  static split_along by_width(std::size_t min_width = 128)
    requires(Axis == axis::columns)
  {
    split_along split;
    split.min_width_ = std::max<std::size_t>(min_width, 1);
    return split;
  }

  /// Pieces of exactly these sizes, which must add up to the table's.
  static split_along by_size(std::vector<std::uint64_t> sizes) {
    split_along split = even(sizes.size());
    split.sizes_ = std::move(sizes);
    return split;
  }

  /// Returns this sharding with piece `i` on tier `tiers[i]`.
  [[nodiscard]] split_along on_tiers(std::vector<std::size_t> tiers) const {
    split_along split = *this;
    split.tiers_ = std::move(tiers);
    return split;
  }

  [[nodiscard]] plan cut(const table_shape& shape) const {
    const std::size_t places = tiers_.empty() ? shape.tiers : tiers_.size();
    const std::size_t pieces = min_width_ != 0 ? shape.dim / detail::column_block_width(min_width_, shape)
                               : pieces_ != 0  ? pieces_
                                               : places;
    if (min_width_ == 0 && pieces != places && (shape.tiers != 1 || !tiers_.empty())) {
      detail::fail(errc::bad_plan, "there are ", pieces, " pieces for ", places,
                   " tiers; name a tier for each with on_tiers");
    }
    plan layout;
    std::uint64_t begin = 0;
    for (std::size_t piece = 0; piece < pieces; ++piece) {
      const index_range part{begin, sizes_.empty() ? end_of(piece, pieces, begin, shape) : begin + sizes_[piece]};
      const std::size_t tier = tiers_.empty() ? piece % shape.tiers : tiers_[piece % tiers_.size()];
      layout.shards.push_back(Axis == axis::rows ? shard{part, {0, shape.dim}, tier}
                                                 : shard{{0, shape.rows}, part, tier});
      begin = part.end;
    }
    return layout;
  }

 private:
  static constexpr std::size_t max_pieces = 65536;

  [[nodiscard]] std::uint64_t end_of(std::size_t piece, std::size_t pieces, std::uint64_t begin,
                                     const table_shape& shape) const {
    const std::uint64_t size = Axis == axis::rows ? shape.rows : shape.dim;
    const bool has_buckets = Axis == axis::rows && shape.buckets != 0;
    const std::uint64_t step = has_buckets ? size / shape.buckets : Axis == axis::rows ? 1 : shape.granule;
    const std::uint64_t steps = detail::ceil_div(size, step);
    if (piece + 1 == pieces) return size;
    if (rounds_down_) {
      const double share = shares_[piece] / std::accumulate(shares_.begin(), shares_.end(), 0.0);
      return begin +
             std::min((size - begin) / step, static_cast<std::uint64_t>(static_cast<double>(steps) * share)) * step;
    }
    if (shares_.empty() && has_buckets) return begin + (steps / pieces + (piece < steps % pieces ? 1 : 0)) * step;
    if (shares_.empty()) return std::min(size, detail::ceil_div(steps, pieces) * (piece + 1) * step);
    const long double so_far = std::accumulate(shares_.data(), shares_.data() + piece + 1, 0.0L);
    const long double total = std::accumulate(shares_.begin(), shares_.end(), 0.0L);
    return std::min(size,
                    static_cast<std::uint64_t>(std::round(so_far / total * static_cast<long double>(steps))) * step);
  }

  std::size_t pieces_ = 0, min_width_ = 0;
  bool rounds_down_ = false;
  std::vector<double> shares_;
  std::vector<std::uint64_t> sizes_;
  std::vector<std::size_t> tiers_;
};

/// The sharding that cuts a table into consecutive ranges of rows.
using row_wise = split_along<axis::rows>;
/// The sharding that cuts a table into consecutive ranges of columns.
using column_wise = split_along<axis::columns>;

}  // namespace embshard
