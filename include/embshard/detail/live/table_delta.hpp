// What an update does to a table, as the store keeps it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "embshard/detail/engine/row_layer.hpp"

namespace embshard::detail {

/// Which id a row of a virtual table has.
struct row_key {
  std::uint64_t row = 0;  ///< Below 2^63.
  std::int64_t id = 0;
  std::int64_t updated_at = 0;  ///< 0 for the new ids of a directory of format version 1.
  bool is_vacant = false;
};

/// What one update does to one table.
struct table_delta {
  std::size_t table = 0;
  std::vector<row_key> keys = {};        ///< The last one for a row wins.
  std::shared_ptr<row_layer> rows = {};  ///< May be null.
};

}  // namespace embshard::detail
