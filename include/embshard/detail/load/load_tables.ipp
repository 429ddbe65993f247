// The definitions for load_tables.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/load/file_read.hpp"
#include "embshard/detail/load/load_tables.hpp"
#include "embshard/detail/load/model.hpp"
#include "embshard/detail/load/model_outputs.hpp"
#include "embshard/detail/planner/plan_checks.hpp"

namespace embshard::detail {

EMBSHARD_INLINE void check_use(const std::string& name, const table_use& use, const row_format& format, std::size_t dim,
                               std::uint64_t ids, bool is_virtual) {
  if (format.name == opaque::name()) refuse_to_decode();
  begin_misses({.default_row = use.default_row}, 0, dim);
  std::vector<std::byte> row(format.size(dim).total());
  if (!use.default_row.empty()) encode_default_row(format, use.default_row, row.data());
  if (use.rules.padding_idx && ids != every_id) padding_id(*use.rules.padding_idx, use.rules.pruning.id_count(ids));
  wrap_for(use.rules.wraps_negative && !is_virtual, use.rules.pruning.id_count(ids));
  if (is_virtual && (use.rules.bad_ids == on_bad_id::row_zero || use.rules.wraps_negative))
    fail(errc::invalid_argument, "a virtual table has no row zero for bad ids, and no end for negative ones");
  if (std::set(use.features.begin(), use.features.end()).size() != use.features.size())
    fail(errc::invalid_argument, "it lists a feature twice");
  if ((use.is_weighted == true || !use.position_weights.empty()) && (use.is_sequence || use.mode == max))
    fail(errc::invalid_argument, use.is_sequence ? "a sequence table" : "max pooling", " takes no weights");
  for (const auto& [key, weights] : use.position_weights) {
    if (use.features.empty() ? key != name : std::count(use.features.begin(), use.features.end(), key) == 0)
      fail(errc::invalid_argument, "it has position weights for '", key, "', which is none of its features");
    if (weights.empty() || !std::all_of(weights.begin(), weights.end(), [](float weight) { return is_finite(weight); }))
      fail(errc::bad_value, "the position weights of '", key, "' are ", weights.empty() ? "empty" : "not all finite");
  }
}

EMBSHARD_INLINE void check_not_outdated(const table_config& table) {
  check_not_outdated(table.source);
  if (!table.use.rules.pruning.is_identity()) check_not_rewritten(table.source, "pruning map");
  if (!table.use.position_weights.empty()) check_not_rewritten(table.source, "position weights");
}

EMBSHARD_INLINE std::shared_ptr<const model> make_model(std::vector<collection_table> tables) {
  auto made = std::make_shared<model>(model{std::move(tables), {}});
  std::vector<std::pair<std::string, const table_use*>> uses;
  for (collection_table& entry : made->tables) {
    const lease& table = entry.table;
    if (entry.use.features.empty()) entry.use.features = {table.name()};
    naming_table(table.name(), [&] {
      check_use(table.name(), entry.use, table.format(), table.dim(), table.id_count(), table.is_virtual());
    });
    uses.emplace_back(table.name(), &entry.use);
  }
  made->outputs = outputs_of(uses);
  return made;
}

EMBSHARD_INLINE const erased_precision& precision_of(const table_config& table,
                                                     std::span<const erased_precision> precisions) {
  const std::string& wanted = table.precision.empty() ? table.source.format.name : table.precision;
  std::string names;
  const erased_precision* found = nullptr;
  for (const erased_precision& erased : precisions) {
    names += concat(names.empty() ? "" : ", ", erased.format.name);
    if (erased.format.name != wanted) continue;
    // Rows that are only copied need no encoder, and `check_formats` sees to it that they are read rightly.
    if (found != nullptr && found->quantizer != erased.quantizer && table.source.format.name != wanted)
      fail(errc::invalid_argument, "the collection lists two precisions that are both named ", wanted,
           ", so either could encode it: list only one of them");
    if (found == nullptr) found = &erased;
  }
  if (found != nullptr) return *found;
  fail(errc::unsupported, "its precision is ", wanted, ", but the collection was compiled for ", names);
}

EMBSHARD_INLINE table_recipe recipe_for(const table_config& table, const erased_precision& erased,
                                        const std::vector<place>& where, const load_options& loading) {
  std::vector<std::string_view> tiers(where.size());
  std::transform(where.begin(), where.end(), tiers.begin(), [](const place& each) { return each.tier; });
  if (where.empty()) fail(errc::bad_plan, "there is no place for it");
  table_recipe recipe{
      table.source,
      erased.format,
      erased.encoders(loading.cpu.instructions),
      erased.quantizer,
      tiers,
      [&where](const shard& piece, const shard_info& info) { return where[piece.tier].make_for(piece, info, where); },
      erased.kernels,
      loading};
  for (const place& each : where) recipe.is_storage.push_back(each.is_storage);
  return recipe;
}

EMBSHARD_INLINE void for_each_checked(const std::vector<table_config>& tables,
                                      std::span<const erased_precision> precisions, const std::vector<place>& where,
                                      const load_options& loading,
                                      function_ref<void(const table_config&, const table_recipe&, const plan&)> use) {
  std::set<std::string> names;
  for (const bool is_checked : {false, true}) {
    for (const table_config& table : tables) {
      if (!is_checked && !names.insert(table.source.name).second)
        fail(errc::invalid_argument, "two tables are called '", table.source.name, "'");
      naming_table(table.source.name, [&] {
        const erased_precision& erased = precision_of(table, precisions);
        const table_recipe recipe = recipe_for(table, erased, where, loading);
        const plan layout = table.sharding.cut(recipe.shape());
        check_not_outdated(table);
        if (is_checked) return use(table, recipe, layout);
        for (std::size_t replica = 0; replica < replica_count(layout); ++replica)
          checked_bands(layout, recipe.shape(), replica);
        for (const shard& piece : layout.shards) {
          if (!piece.rows.empty()) where[piece.tier].check(piece, where);
        }
        check_use(table.source.name, table.use, erased.format, table.source.dim, id_count_of(table.source),
                  table.source.ids != nullptr);
      });
    }
  }
}

EMBSHARD_INLINE std::vector<collection_table> load_tables(const std::vector<table_config>& tables,
                                                          const std::vector<erased_precision>& precisions,
                                                          const std::vector<place>& where,
                                                          const load_options& loading) {
  std::vector<collection_table> loaded;
  for_each_checked(tables, precisions, where, loading,
                   [&](const table_config& table, const table_recipe& recipe, const plan& layout) {
                     loaded.push_back({lease(load_table(recipe, layout)), table.use});
                   });
  return loaded;
}

}  // namespace embshard::detail
