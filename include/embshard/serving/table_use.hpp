// What a model does with each of its tables.
#pragma once

#include <string>
#include <vector>

#include "embshard/serving/lease.hpp"

namespace embshard {

/// What a model does with a table.
struct table_use {
  pooling mode = sum;
  std::vector<std::string> features = {};  ///< The keys that read it; by default, the table's name.
  id_rules rules = {};                     ///< A pruning map must outlive the collection.
  std::vector<float> default_row = {};     ///< The row that missing ids get, as in `miss_rules`.
};

/// A table that is built, and what a model does with it.
struct collection_table {
  lease table;
  table_use use = {};
};

}  // namespace embshard
