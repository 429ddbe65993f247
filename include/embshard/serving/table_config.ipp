// The definitions for table_config.hpp.
#pragma once

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "embshard/serving/table_config.hpp"

namespace embshard {

EMBSHARD_INLINE model_revision detail::revision_of(const std::vector<table_config>& tables) {
  const auto is_as_first = [&](const table_config& table) { return table.revision == tables[0].revision; };
  return !tables.empty() && std::all_of(tables.begin(), tables.end(), is_as_first) ? tables[0].revision
                                                                                   : model_revision();
}

EMBSHARD_INLINE std::vector<table_config> with_plan(std::vector<table_config> tables, const model_plan& planned) {
  std::map<std::string_view, const table_plan*> by_name;
  for (const table_plan& table : planned.tables) by_name.emplace(table.name, &table);
  for (table_config& table : tables) {
    const auto found = by_name.find(table.source.name);
    const table_plan& own = found != by_name.end() ? *found->second : planned.of(table.source.name);
    table.sharding = own.layout;
    if (table.precision.empty()) table.precision = own.precision;
  }
  return tables;
}

}  // namespace embshard
