// The definitions for saved_model.hpp.
#pragma once

#include <optional>
#include <string>

#include "embshard/detail/live/journal.hpp"
#include "embshard/live/saved_model.hpp"

namespace embshard {
namespace detail {

inline std::optional<saved_model> journaled_model(const std::string& directory) {
  if (!system::exists(journal_path(directory))) return std::nullopt;
  journal_reader journal(journal_path(directory));
  std::optional<saved_model> saved;
  for (auto record = journal.next(); record; record = journal.next())
    saved = {saved ? saved->tag : record->text(), record->version()};
  return saved;
}

}  // namespace detail

EMBSHARD_INLINE std::optional<saved_model> saved_model_in(const std::string& directory) {
  const std::optional<saved_model> own = detail::journaled_model(directory);
  std::optional<saved_model> lowest;
  for (const std::string& path : detail::rank_directories(directory)) {
    const std::optional<saved_model> rank = detail::journaled_model(path);
    if (rank && (!lowest || rank->version < lowest->version)) lowest = rank;
  }
  // A live_collection that was refused beside the ranks' updates leaves a journal without any.
  return own && (!lowest || lowest->version <= own->version) ? own : lowest;
}

}  // namespace embshard
