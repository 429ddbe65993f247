// The settings of a collection's reader.
#pragma once

#include <string>
#include <vector>

#include "embshard/serving/reader_options.hpp"

namespace embshard {

/// The settings of a `collection_reader`.
struct collection_options {
  /// The settings that apply to each feature. `max_ids` and `max_bags` are those of one feature.
  reader_options reader = {};
  /// The outputs that are wanted, in order. By default all of them: by table, and then as each lists its features.
  std::vector<std::string> outputs = {};
  /// Whether shards send sums and not rows. Results then depend on the plan, in their last bits.
  /// Tables that pool by `max`, are virtual or have a default row still send rows.
  bool pools_at_owner = false;
};

}  // namespace embshard
