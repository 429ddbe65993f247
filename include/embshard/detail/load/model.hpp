// A loaded model: its tables, and the outputs that their features make.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "embshard/detail/engine/feature_list.hpp"
#include "embshard/serving/table_use.hpp"

namespace embshard::detail {

struct model_output {
  std::string name, key;
  std::size_t table;
};

struct model {
  std::vector<collection_table> tables;
  std::vector<model_output> outputs;
};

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

}  // namespace embshard::detail
