// What a reader serves: a flat list of features, made once for a loaded model and its chosen outputs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "embshard/detail/engine/versions.hpp"
#include "embshard/detail/load/snapshot.hpp"
#include "embshard/serving/table_use.hpp"

namespace embshard::detail {

/// One key of a batch, and one table that it reads.
struct feature {
  std::string name;  ///< Of its output.
  std::string key;
  std::size_t table = 0;                   ///< Its place in the model.
  std::shared_ptr<const snapshot> loaded;  ///< With all its copies.
  gpu_factory make_gpu = loaded->kernels.gpu;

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

struct model_output {
  std::string name, key;
  std::size_t table;
};

struct model {
  std::vector<collection_table> tables;
  std::vector<model_output> outputs;
};

/// `index` is its place in a live model.
inline feature_list features_of_table(const std::shared_ptr<const snapshot>& table, std::size_t index = 0) {
  return {{{table->name, table->name, index, table}}, table, {table->name}, true};
}

/// Those of the outputs that `names` lists, or of all.
inline feature_list features_of_model(const std::shared_ptr<const model>& whole,
                                      const std::vector<std::string>& names) {
  feature_list list{{}, whole, names};
  const auto add = [&](const model_output& output) {
    const auto& [table, use] = whole->tables[output.table];
    const auto weights = use.position_weights.find(output.key);
    list.features.push_back({output.name, output.key, output.table, snapshot_of(table), snapshot_of(table)->kernels.gpu,
                             use.mode, use.rules, use.default_row, use.is_sequence, use.is_weighted,
                             weights != use.position_weights.end() ? weights->second : std::vector<float>()});
  };
  std::unordered_map<std::string_view, const model_output*> by_name;
  for (const model_output& output : whole->outputs) names.empty() ? add(output) : void(by_name[output.name] = &output);
  for (const std::string& name : names) {
    if (!by_name.contains(name))
      fail(errc::not_found, "the collection has no output '", name,
           "'; one that several tables share is called feature@table");
    add(*by_name[name]);
  }
  return list;
}

/// To a reader, a virtual table is a pruned one.
inline id_rules rules_for(const snapshot& table, id_rules rules, const table_changes* changes) {
  if (table.ids == nullptr) return rules;
  if (!rules.pruning.is_identity()) fail(errc::invalid_argument, "a virtual table takes no pruning map");
  if (rules.wraps_negative) fail(errc::invalid_argument, "a virtual table has no end for negative ids to count from");
  rules.pruning = {table.ids->map, table.ids->buckets.id_count, changes != nullptr ? &changes->added : nullptr};
  return rules;
}

}  // namespace embshard::detail
