// What a reader serves: a flat list of features, made once for a loaded model and its chosen outputs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embshard/core/id_rules.hpp"
#include "embshard/detail/engine/versions.hpp"
#include "embshard/detail/load/snapshot.hpp"

namespace embshard::detail {

/// One key of a batch, and one table that it reads.
struct feature {
  std::string name;  ///< Of its output.
  std::string key;
  std::size_t table = 0;                   ///< Its place in the model.
  std::shared_ptr<const snapshot> loaded;  ///< With all its copies.
  const gpu_support* gpu = loaded->kernels.gpu;

  // As in `table_use`:
  pooling mode = sum;
  id_rules rules = {};
  std::vector<float> default_row = {};
  bool is_sequence = false;
  std::optional<bool> is_weighted = {};
  std::vector<float> position_weights = {};

  /// How its errors begin.
  [[nodiscard]] std::string describe() const { return concat("feature '", key, "' of table '", loaded->name, "': "); }
};

struct feature_list {
  std::vector<feature> features;
  std::shared_ptr<const void> origin;  ///< The table, model or live model. Its readers can share prefetches.
  std::vector<std::string> chosen;     ///< The names that were asked for.
  bool is_table = false;  ///< Whether it is a table's one feature, whose pooling and rules come with each call.

  /// Whether none of its tables has been moved or replaced in `version`.
  [[nodiscard]] bool is_of(const model_version& version) const {
    return !features.empty() && std::all_of(features.begin(), features.end(), [&](const feature& each) {
      return each.table < version.tables.size() && version.tables[each.table].table == each.loaded;
    });
  }
};

using shared_features = std::shared_ptr<const feature_list>;

/// `index` is its place in a live model.
inline feature_list features_of_table(const std::shared_ptr<const snapshot>& table, std::size_t index = 0) {
  return {{{table->name, table->name, index, table}}, table, {table->name}, true};
}

}  // namespace embshard::detail
