// The definitions for snapshot.hpp.
#pragma once

#include <cstddef>
#include <memory>

#include "embshard/detail/load/snapshot.hpp"

namespace embshard::detail {

EMBSHARD_INLINE std::shared_ptr<const snapshot> replica_for(const std::shared_ptr<const snapshot>& table,
                                                            const reader_options& options) {
  if (options.device >= 0 && table->device() == options.device) return table;
  for (const auto& copy : table->other_copies) {
    if (options.device >= 0 && copy->device() == options.device) return copy;
  }
  const std::size_t copy = options.replica % (table->other_copies.size() + 1);
  return copy == 0 ? table : table->other_copies[copy - 1];
}

EMBSHARD_INLINE std::shared_ptr<const snapshot> by_row(const snapshot& table) {
  auto plain = std::make_shared<snapshot>(table);
  plain->ids = nullptr;
  for (auto& copy : plain->other_copies) copy = by_row(*copy);
  return plain;
}

EMBSHARD_INLINE std::shared_ptr<snapshot> shard_view(const snapshot& table, const band& columns, const slice& part) {
  auto view = std::make_shared<snapshot>(snapshot{
      table.name, part.rows.size(), table.dim, table.kernels, table.ledger, table.format, {}, table.tier_names, {}});
  view->bands.push_back({columns.columns, columns.size, {{{0, part.rows.size()}, part.access, part.owner, part.tier}}});
  view->is_live = table.is_live;
  return view;
}

}  // namespace embshard::detail
