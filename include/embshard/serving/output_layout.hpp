// Where each feature is in a collection's output.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "embshard/core/config.hpp"

namespace embshard {

/// Where one feature's rows are in the output: `rows` of them, of `dim` values, from `offset` and `stride` apart.
struct output_block {
  std::string name;  ///< The feature's; `feature@table` if it reads several tables.
  std::size_t dim = 0, rows = 0, offset = 0, stride = 0;
};

/// The shape of the output for one batch.
struct output_layout {
  std::size_t size = 0;  ///< The values that the output must hold.
  std::vector<output_block> blocks = {};
};

/// The shapes of the two outputs of `collection_reader::lookup` for one batch.
struct model_layout {
  output_layout pooled = {};
  output_layout sequences = {};
};

}  // namespace embshard
