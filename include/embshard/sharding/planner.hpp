// Chooses shardings, tiers and caches for a whole model.
#pragma once

#include "embshard/sharding/model_plan.hpp"
#include "embshard/sharding/strategies.hpp"

namespace embshard {

/// A plan with a low estimated time for a batch, within each table's constraints. The same model gives the same plan.
/// If it finds none that fits, it throws `errc::bad_plan` and says by how much.
model_plan plan_model(const model_spec& model);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/sharding/planner.ipp"
#endif
