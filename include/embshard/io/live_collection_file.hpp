// Saves a live model while it serves. Needs xxHash's header and nlohmann/json.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "embshard/io/collection_file.hpp"
#include "embshard/live/live_collection.hpp"

namespace embshard {

/// Writes the current version of `model` to `folder` as a saved collection, and returns that version. A live model that
/// is opened from the folder starts at it. Lookups, moves and updates go on meanwhile, and no later update is in the
/// save. Those updates stay pending until it ends, and `apply` waits for that once they fill `max_pending_bytes`.
///
/// It throws as the other `save_collection` does, and `errc::invalid_argument` if the model has a directory of updates
/// and was opened from `folder`, since a restart needs those files.
inline std::uint64_t save_collection(const live_model& model, const std::string& folder) {
  return detail::read_for_save(model, folder,
                               [&](const std::vector<table_config>& tables) { save_collection(tables, folder); });
}

}  // namespace embshard
