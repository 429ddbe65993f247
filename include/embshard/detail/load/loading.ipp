// The definitions for loading.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/load/encode_stream.hpp"
#include "embshard/detail/load/file_read.hpp"
#include "embshard/detail/load/loading.hpp"
#include "embshard/detail/load/recipe_source.hpp"
#include "embshard/detail/load/source_stamp.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"
#include "embshard/detail/planner/plan_checks.hpp"

namespace embshard::detail {

EMBSHARD_INLINE table_shape table_recipe::shape() const {
  check_formats(source, format);  // A tier may use its rows without decoding them.
  const std::size_t granule = format.granule_at(source.dim);
  check_has_ids_for_rows(source);
  if (source.ids == nullptr || takes_any_id(source)) return {source.rows, source.dim, granule, tier_names.size()};
  return {id_count_of(source), source.dim, granule, tier_names.size(), source.ids->space.buckets->count()};
}

EMBSHARD_INLINE std::uint64_t table_recipe::files_stamp() const {
  if (!known_files_stamp) known_files_stamp = stamp_of_files(source);
  return *known_files_stamp;
}

EMBSHARD_INLINE snapshot table_recipe::blank(const plan& layout) const {
  snapshot made{source.name, source.rows, source.dim, kernels, loading.ledger, format, layout, tier_names, {}};
  made.plans_storage = std::any_of(layout.shards.begin(), layout.shards.end(), [this](const shard& piece) {
    return piece.tier < is_storage.size() && is_storage[piece.tier] && (!piece.rows.empty() || source.rows == 0);
  });
  return made;
}

EMBSHARD_INLINE band table_recipe::band_of(index_range columns) const {
  return {columns, {format.code_bytes(columns.size()), format.size(source.dim).params}, {}};
}

EMBSHARD_INLINE void table_recipe::add_slice(band& columns, const shard& piece, double tier_share) const {
  struct accounted_shard {
    memory_accounts accounts;
    std::unique_ptr<any_shard> shard = {};
  };
  if (!source.read && source.stored != nullptr && !fits_its_stored_rows(source))
    fail(errc::size_mismatch, "the source '", source.name, "' was changed to dim ", source.dim,
         ", which its stored rows cannot give");
  const std::shared_ptr<accounted_shard> made(
      new accounted_shard{{loading.ledger, source.name, tier_names[piece.tier], limits}});
  recipe_source rows(*this, piece);
  shard_info info{source.name,
                  format.name,
                  source.dim,
                  piece.rows,
                  piece.columns,
                  columns.size,
                  source.rows,
                  tier_share,
                  format.code_bytes(piece.columns.begin),
                  source.format.name,
                  source.format.name == format.name ? source.stored : nullptr,
                  [&, this] { return sample_rows(source, piece.rows); },
                  is_updated,
                  is_replacement,
                  &made->accounts};
  if (source.read) info.stamp = [&] { return rows.stamp(); }, info.source = &rows;
  made->shard = make_shard(piece, info);
  if (made->shard->is_storage() && piece.rows.size() <= most_dense_rows)
    made->accounts.note(piece.rows.size() * columns.size.total(), memory_role::rows, memory_kind::drive);
  columns.slices.push_back({piece.rows, {}, {made, made->shard.get()}, piece.tier});
}

EMBSHARD_INLINE std::shared_ptr<const virtual_index> table_recipe::index_of(index_range rows) const {
  return index_of_rows(*source.ids, rows, loading.ledger, source.name, limits);
}

[[gnu::cold]] EMBSHARD_INLINE std::vector<std::pair<index_range, std::vector<shard>>> checked_bands(
    const plan& layout, const table_shape& shape, std::size_t replica) {
  const plan copy = copy_of(layout, shape, replica);
  const std::vector<std::uint64_t> cuts = column_cuts(copy, shape);
  std::vector<std::pair<index_range, std::vector<shard>>> bands;
  for (std::size_t i = 1; i < cuts.size(); ++i)
    bands.emplace_back(index_range{cuts[i - 1], cuts[i]}, checked_band(copy, {cuts[i - 1], cuts[i]}, shape.rows));
  return bands;
}

[[gnu::cold]] inline void make_bands(snapshot& table, const table_recipe& recipe, std::size_t replica) {
  auto bands = checked_bands(table.layout, recipe.shape(), replica);
  std::vector<double> tier_bytes(recipe.tier_names.size());
  const auto bytes_of = [&](const shard& piece) {
    return static_cast<double>(piece.rows.size()) * static_cast<double>(recipe.band_of(piece.columns).size.total());
  };
  for (auto& [columns, pieces] : bands) {
    for (shard& piece : pieces) {
      if (recipe.source.ids != nullptr) piece.rows = recipe.source.ids->space.rows_of(piece.rows);
      tier_bytes[piece.tier] += bytes_of(piece);
    }
  }
  for (const auto& [columns, pieces] : bands) {
    band& made = table.bands.emplace_back(recipe.band_of(columns));
    for (const shard& piece : pieces) {
      if (!piece.rows.empty()) recipe.add_slice(made, piece, bytes_of(piece) / tier_bytes[piece.tier]);
    }
  }
}

/// The same rows, as ranges that do not touch.
[[gnu::cold]] inline std::vector<index_range> merged_ranges(std::vector<index_range> wanted) {
  std::vector<index_range> merged;
  std::sort(wanted.begin(), wanted.end(), [](index_range a, index_range b) { return a.begin < b.begin; });
  for (const index_range rows : wanted) {
    if (merged.empty() || merged.back().end < rows.begin) merged.push_back(rows);
    merged.back().end = std::max(merged.back().end, rows.end);
  }
  return merged;
}

EMBSHARD_INLINE void fill_bands(snapshot& table, const matrix_source& source, const encoder_set& encoders,
                                executor_ref threads) {
  // Asked once, since a shard may say that it has rows as soon as it has the first.
  std::vector<std::pair<const slice*, std::size_t>> unfilled;
  std::vector<index_range> wanted;
  for (const band& columns : table.bands) {
    for (const slice& part : columns.slices) {
      if (part.owner->has_rows()) continue;
      unfilled.emplace_back(&part, table.format.code_bytes(columns.columns.begin));
      wanted.push_back(part.rows);
    }
  }
  const auto deal = [&](std::uint64_t first, const host_rows& rows) {
    for (const auto& [part, code_offset] : unfilled) {
      const index_range shared = part->rows.within({first, first + rows.count});
      if (!shared.empty()) part->owner->append(rows.slice(shared.begin - first, shared.size(), code_offset));
    }
  };
  for (const index_range rows : merged_ranges(std::move(wanted)))
    encode_stream(source, rows, table.format, encoders, threads, deal);
  for (band& columns : table.bands) {
    for (slice& part : columns.slices) part.access = part.owner->seal();
  }
}

[[gnu::cold]] EMBSHARD_INLINE std::shared_ptr<const snapshot> load_table(const table_recipe& recipe, const plan& layout,
                                                                         std::optional<std::size_t> only) {
  const matrix_source& source = recipe.source;
  if (!recipe.is_updated) check_not_outdated(source);  // A table that moves is read from its shards.
  snapshot blank = recipe.blank(layout);
  for (std::size_t replica = 0; replica < replica_count(layout); ++replica)
    checked_bands(layout, recipe.shape(), replica);
  if (source.ids != nullptr) blank.ids = recipe.index_of({0, source.rows});
  const auto load = [&](std::size_t replica) {
    auto copy = std::make_shared<snapshot>(blank);
    make_bands(*copy, recipe, replica);
    fill_bands(*copy, recipe.paced != nullptr ? *recipe.paced : source, recipe.encoders, recipe.loading.cpu.threads);
    return copy;
  };
  const std::shared_ptr<snapshot> first = load(only.value_or(0));
  for (std::size_t replica = 1; !only && replica < replica_count(layout); ++replica)
    first->other_copies.push_back(load(replica));
  return first;
}

}  // namespace embshard::detail
