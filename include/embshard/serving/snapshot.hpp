// A loaded table: its plan and its shards. It never changes, so any number of threads can read it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/core/function_ref.hpp"
#include "embshard/serving/any_shard.hpp"
#include "embshard/serving/encode_stream.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard::detail {

/// The part of a shard that lies in one band.
struct slice {
  index_range rows;
  shard_access access;
  std::unique_ptr<any_shard> owner;
};

/// A range of columns within which the plan only cuts rows. Each band is reduced by itself.
struct band {
  index_range columns;
  row_size size;
  std::vector<slice> slices;  ///< In row order, none empty.

  /// A binary search without branches, since ids are unpredictable.
  [[nodiscard]] const slice& slice_of(std::uint64_t row) const {
    const slice* found = slices.data();
    for (std::size_t count = slices.size(); count > 1; count -= count / 2) {
      found = found[count / 2].rows.begin <= row ? found + count / 2 : found;
    }
    return *found;
  }

  [[nodiscard]] bool has_rows_in(shard_place place) const {
    return std::any_of(slices.begin(), slices.end(), [&](const slice& part) { return part.access.place == place; });
  }
};

struct snapshot {
  std::string name;
  std::uint64_t rows = 0;
  std::size_t dim = 0;
  std::uint64_t version = 0;
  row_format format;
  plan layout;
  std::vector<std::string_view> tier_names;
  std::vector<band> bands;

  [[nodiscard]] bool has_storage() const {
    return std::any_of(bands.begin(), bands.end(),
                       [](const band& columns) { return columns.has_rows_in(shard_place::storage); });
  }

  /// The first GPU that a shard names, or -1.
  [[nodiscard]] int device() const {
    for (const band& columns : bands) {
      for (const slice& part : columns.slices) {
        if (part.access.device >= 0) return part.access.device;
      }
    }
    return -1;
  }
};

using shard_factory = function_ref<std::unique_ptr<any_shard>(std::size_t tier, const shard_info& info)>;

/// Checks the plan, and then makes an empty shard for each of its rectangles in each band.
[[gnu::cold]] inline void make_bands(snapshot& table, const table_shape& shape, const matrix_source& source,
                                     shard_factory make_shard) {
  const std::vector<std::uint64_t> cuts = column_cuts(table.layout, shape);
  std::vector<std::vector<shard>> pieces;
  std::vector<double> tier_bytes(shape.tiers);
  const auto bytes_of = [](const shard& piece, const band& columns) {
    return static_cast<double>(piece.rows.size()) * static_cast<double>(columns.size.total());
  };
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    const index_range columns{cuts[i - 1], cuts[i]};
    pieces.push_back(checked_band(table.layout, columns, table.rows));
    table.bands.push_back(
        {columns, {table.format.code_bytes(columns.size()), table.format.size(table.dim).params}, {}});
    for (const shard& piece : pieces.back()) tier_bytes[piece.tier] += bytes_of(piece, table.bands.back());
  }
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    band& columns = table.bands[i];
    for (const shard& piece : pieces[i]) {
      const shard_info info{table.name,
                            table.format.name,
                            table.dim,
                            piece.rows,
                            piece.columns,
                            columns.size,
                            table.rows,
                            bytes_of(piece, columns) / tier_bytes[piece.tier],
                            table.format.code_bytes(piece.columns.begin),
                            source.format.name,
                            source.format.name == table.format.name ? source.stored : nullptr,
                            [&] { return sample_rows(source, piece.rows); }};
      columns.slices.push_back({piece.rows, {}, make_shard(piece.tier, info)});
    }
  }
}

/// The rows that some shard has yet to be given, as ranges that do not touch.
[[gnu::cold]] inline std::vector<index_range> rows_to_load(const snapshot& table) {
  std::vector<index_range> wanted, merged;
  for (const band& columns : table.bands) {
    for (const slice& part : columns.slices) {
      if (!part.owner->has_rows()) wanted.push_back(part.rows);
    }
  }
  std::sort(wanted.begin(), wanted.end(), [](index_range a, index_range b) { return a.begin < b.begin; });
  for (const index_range rows : wanted) {
    if (merged.empty() || merged.back().end < rows.begin) merged.push_back(rows);
    merged.back().end = std::max(merged.back().end, rows.end);
  }
  return merged;
}

/// Encodes each such row once, and deals its bytes out. No shard is sealed before every row has been accepted.
inline void fill_bands(snapshot& table, const matrix_source& source, const encoder_set& encoders,
                       executor_ref threads) {
  const auto deal = [&](std::uint64_t first, const host_rows& rows) {
    for (const band& columns : table.bands) {
      for (const slice& part : columns.slices) {
        const index_range shared = part.rows.within({first, first + rows.count});
        if (shared.empty() || part.owner->has_rows()) continue;
        part.owner->append(
            rows.slice(shared.begin - first, shared.size(), table.format.code_bytes(columns.columns.begin)));
      }
    }
  };
  for (const index_range rows : rows_to_load(table)) encode_stream(source, rows, table.format, encoders, threads, deal);
  for (band& columns : table.bands) {
    for (slice& part : columns.slices) part.access = part.owner->seal();
  }
}

}  // namespace embshard::detail
