// The ids of a virtual table at one version, in the form that a source has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "embshard/detail/engine/virtual_resolver.hpp"

namespace embshard::detail {

/// A source with these `ids`, whose row `i` is row `rows[i]` of the table, gives the same results as the table.
struct listed_ids {
  std::shared_ptr<const virtual_source> ids;
  std::vector<std::uint32_t> rows;
};

/// For a live table, the version of `changes` must be held during the call, but updates may go on. Its free rows are
/// left out, unless it is a managed table, whose misses read them.
inline listed_ids list_ids(const snapshot& table, const table_changes& changes = {}) {
  std::vector<std::pair<std::uint32_t, std::int64_t>> entries;
  changes.for_each_id(map_of(table, &changes),
                      [&](std::int64_t id, std::uint64_t row) { entries.emplace_back(row, id); });
  id_space space = table.ids->space;
  const auto bucket_of = [&](std::int64_t id) {
    return space.buckets ? static_cast<std::uint64_t>(id) / space.buckets->size() : 0;
  };
  std::sort(entries.begin(), entries.end(), [&](const auto& a, const auto& b) {
    return std::pair(bucket_of(a.second), a.first) < std::pair(bucket_of(b.second), b.first);
  });
  if (space.buckets) {
    std::vector<std::uint64_t> counts(space.buckets->count());
    for (const auto& [row, id] : entries) ++counts[bucket_of(id)];
    space.buckets = id_buckets(space.buckets->id_count, counts, entries.size());
  }

  const bool keeps_rows = space.collisions != nullptr || (!table.is_live && !space.buckets);
  std::vector<std::uint32_t> rows(keeps_rows ? table.rows : entries.size());
  std::vector<std::int64_t> ids(rows.size());
  std::optional<std::int64_t> no_id;
  if (rows.size() != entries.size()) {
    for (std::size_t i = 0; i < entries.size(); ++i) ids[i] = entries[i].second;
    no_id = unused_id(ids);
    std::fill(ids.begin(), ids.end(), *no_id);
  }
  std::iota(rows.begin(), rows.end(), 0);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::size_t place = keeps_rows ? entries[i].first : i;
    rows[place] = entries[i].first, ids[place] = entries[i].second;
  }
  return {virtual_source_of(std::move(space), std::move(ids), no_id), std::move(rows)};
}

}  // namespace embshard::detail
