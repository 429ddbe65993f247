// Places in a batch of bags.
#pragma once

#include <cstddef>

#include "embshard/core/batch.hpp"
#include "embshard/core/range.hpp"

namespace embshard::detail {

/// A bag, and the position of its first id.
struct bag_cursor {
  std::size_t bag = 0;
  std::size_t position = 0;

  /// What comes before it, counting each id and each bag as one.
  [[nodiscard]] std::size_t work() const { return bag + position; }
};

/// Consecutive bags.
struct bag_range {
  bag_cursor begin, end;

  [[nodiscard]] std::size_t bags() const { return end.bag - begin.bag; }
  [[nodiscard]] std::size_t ids() const { return end.position - begin.position; }
  [[nodiscard]] std::size_t work() const { return end.work() - begin.work(); }
};

/// The first bag from `from` on by which `work` has been done. The batch must have that much.
inline bag_cursor seek(const bag_batch& bags, bag_cursor from, std::size_t work) {
  if (bags.grouped_by() == bag_batch::grouping::lengths) {
    while (from.work() < work) from = {from.bag + 1, from.position + bags.length(from.bag)};
    return from;
  }
  // The offsets of one feature's part of a batch do not start at 0.
  const auto at = [&](std::size_t bag) -> bag_cursor {
    if (bags.grouped_by() == bag_batch::grouping::fixed) return {bag, bag * bags.length(0)};
    return {bag, static_cast<std::size_t>(bags.bounds()[bag] - bags.bounds()[0])};
  };
  std::size_t low = from.bag;
  for (std::size_t high = bags.size(); low < high;) {
    const std::size_t middle = low + (high - low) / 2;
    if (at(middle).work() < work) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return at(low);
}

}  // namespace embshard::detail
