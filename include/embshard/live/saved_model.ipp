// The definitions for saved_model.hpp.
#pragma once

#include <optional>
#include <string>

#include "embshard/detail/live/journal.hpp"
#include "embshard/live/saved_model.hpp"

namespace embshard {

EMBSHARD_INLINE std::optional<saved_model> saved_model_in(const std::string& directory) {
  if (!detail::system::exists(detail::journal_path(directory))) return std::nullopt;
  detail::journal_reader journal(detail::journal_path(directory));
  std::optional<saved_model> saved;
  for (auto record = journal.next(); record; record = journal.next())
    saved = {saved ? saved->tag : record->text(), record->version()};
  return saved;
}

}  // namespace embshard
