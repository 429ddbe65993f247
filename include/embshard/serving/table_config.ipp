// The definitions for table_config.hpp.
#pragma once

#include <vector>

#include "embshard/serving/table_config.hpp"

namespace embshard {

EMBSHARD_INLINE std::vector<table_config> with_plan(std::vector<table_config> tables, const model_plan& planned) {
  for (table_config& table : tables) {
    const table_plan& own = planned.of(table.source.name);
    table.sharding = own.layout;
    if (table.precision.empty()) table.precision = own.precision;
  }
  return tables;
}

}  // namespace embshard
