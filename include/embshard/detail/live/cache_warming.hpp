// Fills the caches of new shards with what is hot in those that they replace. `mutex` is the updater's lock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "embshard/detail/live/live_table.hpp"

namespace embshard::detail {

inline void list_cached(const slice& part, std::vector<hot_row>& hot, std::mutex& mutex) {
  const std::size_t first = hot.size();
  const std::scoped_lock lock(mutex);
  part.owner->list_cached(hot);
  for (hot_row& each : std::span(hot).subspan(first)) each.row += part.rows.begin;
}

/// Those in its caches, the hottest first.
inline std::vector<std::int64_t> hot_rows(const snapshot& table, std::mutex& mutex) {
  std::vector<hot_row> hot;
  for_each_copy(table, [&](const snapshot& copy) {
    for (const band& columns : copy.bands) {
      for (const slice& part : columns.slices) list_cached(part, hot, mutex);
    }
  });
  std::sort(hot.begin(), hot.end(),
            [](hot_row a, hot_row b) { return std::pair(b.heat, a.row) < std::pair(a.heat, b.row); });
  std::vector<std::int64_t> rows(hot.size());
  std::transform(hot.begin(), hot.end(), rows.begin(),
                 [](hot_row each) { return static_cast<std::int64_t>(each.row); });
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

/// The ids of those rows.
inline std::vector<std::int64_t> hot_ids(const live_table& table, std::mutex& mutex) {
  std::vector<std::int64_t> hot = hot_rows(*table.loaded().shards, mutex);
  const id_map& pruning = table.loaded().use.rules.pruning;
  if ((pruning.is_identity() && !table.is_virtual()) || hot.empty()) return hot;
  std::unordered_map<std::int64_t, std::optional<std::int64_t>> id_of;
  for (const std::int64_t row : hot) id_of[row] = std::nullopt;
  const auto note = [&](std::int64_t id, auto row) {
    if (const auto found = id_of.find(static_cast<std::int64_t>(row)); found != id_of.end()) found->second = id;
  };
  pruning.for_each(note);
  std::unique_lock lock(mutex);
  const std::shared_ptr<const id_index> map = table.map();
  lock.unlock();
  if (map != nullptr) map->for_each(note);
  std::erase_if(hot, [&](std::int64_t row) { return !id_of[row]; });
  for (std::int64_t& row : hot) row = *id_of[row];
  return hot;
}

/// `mutex` is for shards that the updater writes to. A row that is still in a layer goes in stale, and is mended
/// when the layer is written out.
inline void warm(const std::shared_ptr<const snapshot>& table, const id_rules& rules, std::span<const std::int64_t> ids,
                 std::mutex* mutex) {
  constexpr std::size_t piece_rows = 4096;
  const id_rules lenient{.bad_ids = on_bad_id::skip, .pruning = rules.pruning};
  for (std::size_t copy = 0; !ids.empty() && copy <= table->other_copies.size(); ++copy) {
    embshard::reader reader = lease(table).reader({.replica = copy});
    for (std::size_t first = 0; first < ids.size(); first += piece_rows) {
      const auto lock = mutex != nullptr ? std::unique_lock(*mutex) : std::unique_lock<std::mutex>();
      reader.warm(ids.subspan(first, std::min(piece_rows, ids.size() - first)), lenient);
      reader.wait();
    }
  }
}

}  // namespace embshard::detail
