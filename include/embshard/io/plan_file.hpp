// The planner's input and output as JSON, as docs/sharding.md describes them. Needs nlohmann/json.
#pragma once

#include <string>

#include "embshard/io/safetensors.hpp"
#include "embshard/precision/builtin.hpp"
#include "embshard/sharding/model_plan.hpp"

namespace embshard {

/// Reads the planner's input from a JSON file. Throws `errc::bad_file` for anything that it does not understand, such
/// as a misspelt key.
model_spec read_model(const std::string& path);

/// The text that `save_plan` writes. Throws for a name that is not UTF-8.
std::string to_json(const model_plan& planned);

/// Writes a plan as JSON. `path` keeps its old contents until all is written.
void save_plan(const model_plan& planned, const std::string& path);

/// A plan that `save_plan` wrote, or one written by hand, which needs no estimates. Its shards are checked when a
/// collection is built with it.
model_plan read_plan(const std::string& path);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/plan_file.ipp"
#endif
