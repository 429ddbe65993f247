// What a reader of a virtual table does about ids that have no row.
#pragma once

#include <cstddef>
#include <span>

#include "embshard/core/id_rules.hpp"
#include "embshard/core/memory.hpp"
#include "embshard/detail/engine/row_layer.hpp"
#include "embshard/detail/load/snapshot.hpp"
#include "embshard/serving/miss_rules.hpp"

namespace embshard::detail {

/// To the engines, a virtual table is a pruned one.
inline id_rules rules_for(const snapshot& table, id_rules rules, const table_changes* changes) {
  if (table.ids == nullptr) return rules;
  if (!rules.pruning.is_identity()) fail(errc::invalid_argument, "a virtual table takes no pruning map");
  if (rules.wraps_negative) fail(errc::invalid_argument, "a virtual table has no end for negative ids to count from");
  rules.pruning = {table.ids->map, table.ids->buckets.id_count, changes != nullptr ? &changes->added : nullptr};
  return rules;
}

class absent_ids {
 public:
  absent_ids(const snapshot& table, std::size_t max_ids, std::pmr::memory_resource* memory)
      : index_(table.ids.get()), positions_(memory) {
    if (index_ != nullptr) positions_.reserve(max_ids);
  }

  /// Their positions. Raises, or marks the mask. It also brings the map's entries into the processor's cache.
  std::span<const std::size_t> find(index_span ids, const id_resolver& resolver, const miss_rules& rules) {
    if (index_ == nullptr) return {};
    constexpr std::size_t lookahead = 24;
    positions_.reserve(ids.size());
    std::size_t count = 0;
    for (std::size_t position = 0; position < ids.size(); ++position) {
      if (position + lookahead < ids.size()) index_->map.prefetch(ids[position + lookahead]);
      const std::int64_t id = ids[position];
      if (static_cast<std::uint64_t>(id) >= index_->buckets.id_count || resolver.is_padding(id) ||
          resolver.pruning().row_of(id) >= 0)
        continue;
      if (rules.absent == on_miss::raise) fail(errc::not_found, "id ", id, " at position ", position, " has no row");
      if (!rules.mask.empty()) rules.mask[position] = 1;
      positions_[count++] = position;
    }
    return {positions_.data(), count};
  }

 private:
  const virtual_index* index_;
  buffer<std::size_t> positions_;
};

}  // namespace embshard::detail
