// The definitions for table_config.hpp.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "embshard/serving/table_config.hpp"

namespace embshard {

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
