// A table on its way into a live model, and the writing of rows to its shards.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/staged_rows.hpp"
#include "embshard/detail/load/loading.hpp"
#include "embshard/detail/load/model.hpp"
#include "embshard/detail/load/source_stamp.hpp"
#include "embshard/detail/os/write_times.hpp"

namespace embshard::detail {

/// A table as it was loaded.
struct loaded_table {
  std::shared_ptr<const snapshot> shards;
  table_use use;
  table_schema schema;
  matrix_source origin;                    ///< Without its `read`, since what that refers to may be gone.
  std::vector<system::file_stamp> stamps;  ///< Of the files of `origin`, at that time.
  bool differs_from_files = false;         ///< Whether `read` was seen to give other rows than they have.

  loaded_table(std::shared_ptr<const snapshot> loaded, table_use its_use, const table_recipe& recipe)
      : shards(std::move(loaded)),
        use(std::move(its_use)),
        schema{shards->name,
               shards->dim,
               shards->format,
               recipe.encoders,
               use.rules.pruning.id_count(lease(shards).id_count()),
               kind_of(*shards),
               shards->rows,
               !use.rules.pruning.is_identity()},
        origin{recipe.source.name,  recipe.source.rows, recipe.source.dim, recipe.source.format, {},
               recipe.source.stored} {
    // Nor the list of its ids, which a table that moves does not need.
    if (const auto& ids = recipe.source.ids)
      origin.ids = std::make_shared<virtual_source>(virtual_source{ids->space, ids->rows});
    for_each_file([this](const system::file& file) { stamps.push_back(system::settled_stamp(file)); });
  }

  /// For a table that may move, while its source's `read` is still there.
  void compare_with_files(const matrix_source& source) {
    try {
      differs_from_files = source.format.name == schema.format.name && differs_from_stored(source, {0, source.rows});
    } catch (const error&) {
      differs_from_files = true;  // The table has its rows, so only such a move need fail.
    }
  }

  /// One of the source's files that may have been written to since, or empty.
  [[nodiscard]] std::string rewritten_file() const {
    std::string path;
    const system::file_stamp* then = stamps.data();
    for_each_file([&](const system::file& file) {
      if (!system::is_unwritten_since(file, *then++)) path = file.path();
    });
    return path;
  }

  [[nodiscard]] bool has_file_in(const std::string& folder) const {
    bool is_there = false;
    for_each_file([&](const system::file& file) {
      is_there |= file.is_at(concat(folder, "/", file.path().substr(file.path().rfind('/') + 1)));
    });
    return is_there;
  }

 private:
  static table_kind kind_of(const snapshot& table) {
    if (table.ids == nullptr) return table_kind::plain;
    return table.ids->space.collisions != nullptr ? table_kind::managed : table_kind::growing;
  }

  void for_each_file(function_ref<void(const system::file&)> visit) const {
    if (origin.stored == nullptr) return;
    for (const row_run& run : origin.stored->runs) visit(*run.file);
    for (const row_run& run : origin.stored->param_runs) visit(*run.file);
  }
};

inline void check_routable(const std::string& table, const id_map& pruning) {
  if (!pruning.is_identity())
    fail(errc::unsupported, "table '", table, "' is pruned, so a plan does not say who has an id");
}

template <class Visit>
void for_each_copy(const snapshot& table, Visit visit) {
  visit(table);
  for (const auto& copy : table.other_copies) visit(*copy);
}

/// Gives `rows`, which ascend, their values in each shard and cache of each copy.
inline void write_shards(const snapshot& table, std::span<const std::uint64_t> rows, const host_rows& values) {
  std::vector<std::uint64_t> own;
  for_each_copy(table, [&](const snapshot& copy) {
    for (const band& columns : copy.bands) {
      for (const slice& part : columns.slices) {
        const auto first = std::lower_bound(rows.begin(), rows.end(), part.rows.begin);
        own.assign(first, std::lower_bound(first, rows.end(), part.rows.end));
        for (std::uint64_t& row : own) row -= part.rows.begin;
        if (own.empty()) continue;
        part.owner->write(own, values.slice(static_cast<std::size_t>(first - rows.begin()), own.size(),
                                            copy.format.code_bytes(columns.columns.begin)));
      }
    }
  });
}

}  // namespace embshard::detail
