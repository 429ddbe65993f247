// What `bench` prints.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/bench_server.hpp"
#include "cli/commands.hpp"

namespace embshard::tools {

struct bench_result {
  model_plan planned = {};
  bench_phase warm_up = {}, timed = {};
  std::uint64_t repeated_batches = 0;   ///< Timed batches of a log that had been served before.
  std::vector<std::string> notes = {};  ///< What the figures rest on.
};

void print_result(const bench_arguments& arguments, const std::vector<table_config>& tables, bench_result result);

}  // namespace embshard::tools
