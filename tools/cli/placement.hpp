// The --place option, such as "hbm:10%,cpu:30%,ssd:60%".
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "embshard/sharding/plan.hpp"

namespace embshard::tools {

/// Consecutive pieces of a table, in the order that the user wrote them.
class placement {
 public:
  /// Throws `usage_error` unless the text names known tiers, whose shares add up to 100%.
  explicit placement(std::string_view text);

  [[nodiscard]] plan cut(const table_shape& shape, bool by_columns) const;
  [[nodiscard]] bool uses(std::size_t tier) const;

 private:
  void add_piece(std::string_view piece);

  std::vector<std::size_t> tiers_;
  std::vector<double> shares_;
};

}  // namespace embshard::tools
