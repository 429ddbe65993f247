// The --place option, such as "hbm:10%,cpu:30%,ssd:60%" or "cpu:8GiB,ssd".
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "embshard/sharding/plan.hpp"

namespace embshard::tools {

/// Consecutive pieces of a table, in the order that the user wrote them.
class placement {
 public:
  /// Throws `usage_error` unless the text names known tiers, whose shares add up to 100%, or which have sizes.
  /// Those are filled in turn, and a tier with none takes the rest.
  explicit placement(std::string_view text);

  [[nodiscard]] plan cut(const table_shape& shape, std::size_t row_bytes, bool by_columns) const;
  [[nodiscard]] bool uses(std::size_t tier) const;

 private:
  void add_piece(std::string_view piece);

  std::vector<std::size_t> tiers_;
  std::vector<double> shares_;
  std::vector<std::uint64_t> sizes_;
  std::size_t given_sizes_ = 0, given_shares_ = 0;
};

}  // namespace embshard::tools
