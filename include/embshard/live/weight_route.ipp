// The definitions for weight_route.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/planner/plan_checks.hpp"
#include "embshard/live/weight_route.hpp"

namespace embshard {

EMBSHARD_INLINE weight_route::weight_route(std::string table, const table_shape& shape, plan trainer, const plan& ours,
                                           std::span<const std::size_t> hosts, bool copies_share)
    : table_(std::move(table)), shape_{shape.rows, shape.dim, 1, ~std::size_t{0}}, trainer_(std::move(trainer)) {
  const std::size_t copies = detail::replica_count(trainer_);
  detail::naming_table(table_, [&, this] {
    for (std::size_t copy = 0; copy < copies; ++copy) check_trainer(detail::copy_of(trainer_, shape_, copy));
  });
  owned_ = rows_by_owner(ours, hosts);
  for (std::size_t index = 0; index < trainer_.shards.size(); ++index) {
    const shard& piece = trainer_.shards[index];
    for (const auto& [owner, all] : owned_) {
      const auto start_of = [&, rows = all](std::size_t copy) {
        return rows.begin + rows.size() / copies * copy + std::min(rows.size() % copies, copy);
      };
      const index_range rows =
          piece.rows.within(copies_share ? index_range{start_of(piece.replica), start_of(piece.replica + 1)} : all);
      if (!rows.empty() && !piece.columns.empty()) transfers_.push_back({index, owner, rows});
    }
  }
}

EMBSHARD_INLINE void weight_route::split(std::size_t trainer_shard, index_span ids, std::span<const float> values,
                                         const sink& send) const {
  const index_range columns =
      detail::naming_table(table_, [&, this] { return checked_columns(trainer_shard, ids, values.size()); });
  std::vector<std::int64_t> own_ids;
  std::vector<float> own_values;
  for (const weight_transfer& transfer : transfers_) {
    own_ids.clear(), own_values.clear();
    for (std::size_t i = 0; transfer.trainer_shard == trainer_shard && i < ids.size(); ++i) {
      if (!transfer.rows.contains(static_cast<std::uint64_t>(ids[i]))) continue;
      const std::span row = values.subspan(i * columns.size(), columns.size());
      own_ids.push_back(ids[i]);
      own_values.insert(own_values.end(), row.begin(), row.end());
    }
    if (!own_ids.empty()) send(transfer.owner, own_ids, columns, own_values);
  }
}

EMBSHARD_INLINE void weight_route::check_trainer(const plan& copy) const {
  const std::vector<std::uint64_t> cuts = detail::column_cuts(copy, shape_);
  for (std::size_t i = 1; i < cuts.size(); ++i) detail::checked_band(copy, {cuts[i - 1], cuts[i]}, shape_.rows);
}

EMBSHARD_INLINE bool weight_route::covers(const weight_route& other) const {
  auto own = owned_.begin();
  for (const auto& [owner, rows] : other.owned_) {
    while (own != owned_.end() && std::pair(own->first, own->second.end) < std::pair(owner, rows.end)) ++own;
    if (own == owned_.end() || own->first != owner || own->second.begin > rows.begin) return false;
  }
  return shape_.rows == other.shape_.rows;
}

EMBSHARD_INLINE std::vector<std::pair<std::size_t, index_range>> weight_route::rows_by_owner(
    plan ours, std::span<const std::size_t> hosts) {
  std::erase_if(ours.shards, [](const shard& piece) { return piece.rows.empty() || piece.columns.empty(); });
  for (shard& piece : ours.shards) {
    if (piece.tier >= hosts.size()) detail::fail(errc::bad_plan, "tier ", piece.tier, " has no host");
    piece.tier = hosts[piece.tier];
  }
  std::sort(ours.shards.begin(), ours.shards.end(), [](const shard& a, const shard& b) {
    return std::pair(a.tier, a.rows.begin) < std::pair(b.tier, b.rows.begin);
  });
  std::vector<std::pair<std::size_t, index_range>> owned;
  for (const shard& piece : ours.shards) {
    if (owned.empty() || owned.back().first != piece.tier || owned.back().second.end < piece.rows.begin)
      owned.emplace_back(piece.tier, piece.rows);
    owned.back().second.end = std::max(owned.back().second.end, piece.rows.end);
  }
  return owned;
}

EMBSHARD_INLINE index_range weight_route::checked_columns(std::size_t index, index_span ids, std::size_t values) const {
  if (index >= trainer_.shards.size())
    detail::fail(errc::invalid_argument, "the trainer has ", trainer_.shards.size(), " shards, so no shard ", index);
  const shard& piece = trainer_.shards[index];
  if (values != ids.size() * piece.columns.size())
    detail::fail(errc::size_mismatch, "there are ", values, " values for ", ids.size(), " ids and ",
                 piece.columns.size(), " columns");
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (!piece.rows.contains(static_cast<std::uint64_t>(ids[i])))
      detail::fail(errc::bad_id, "id ", detail::index_text(ids, i), " at position ", i,
                   " is not in the trainer's shard ", index, ", which has rows ", to_string(piece.rows));
  }
  return piece.columns;
}

}  // namespace embshard
