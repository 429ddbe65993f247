// The parts of the planner's benchmark. Each prints its results, and appends them to a JSON list.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace bench {

using results = nlohmann::ordered_json;

/// The rows that plans read on the MovieLens ranker, over those of the best split of the budget that a search finds.
void compare_splits(const std::string& ratings_path, results& list);

/// Estimates from measured speeds, over the times of real batches. The drive is that of `folder`.
void compare_estimates(const std::string& folder, results& list);

}  // namespace bench
