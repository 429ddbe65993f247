// The outputs that the features of a model's tables make.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/load/model.hpp"

namespace embshard::detail {

/// For each table's name and use. Throws if two tables or two outputs have one name.
inline std::vector<model_output> outputs_of(const std::vector<std::pair<std::string, const table_use*>>& tables) {
  std::vector<model_output> outputs;
  std::map<std::string, std::size_t> readers;
  std::set<std::string> table_names, output_names;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const auto& [name, use] = tables[index];
    if (!table_names.insert(name).second) fail(errc::invalid_argument, "two tables are called '", name, "'");
    for (const std::string& key : use->features.empty() ? std::vector{name} : use->features) {
      outputs.push_back({key, key, index});
      ++readers[key];
    }
  }
  for (model_output& output : outputs) {
    if (readers[output.key] != 1) output.name = concat(output.key, "@", tables[output.table].first);
    if (!output_names.insert(output.name).second)
      fail(errc::invalid_argument, "two outputs are called '", output.name, "'");
  }
  return outputs;
}

}  // namespace embshard::detail
