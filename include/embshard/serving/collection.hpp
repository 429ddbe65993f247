// A model: named tables of mixed sizes, widths and precisions, and the features that read them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/serving/collection_reader.hpp"
#include "embshard/serving/places.hpp"
#include "embshard/serving/table.hpp"
#include "embshard/sharding/model_plan.hpp"
#include "embshard/sharding/strategies.hpp"

namespace embshard {

/// Any sharding, chosen at run time.
class any_sharding {
 public:
  /// The whole table on the first tier.
  any_sharding() : any_sharding(table_wise{}) {}
  /// Keeps a copy of `strategy`.
  template <sharding S>
    requires(!std::same_as<S, any_sharding>)
  any_sharding(S strategy)
      : cut_([strategy = std::move(strategy)](const table_shape& shape) { return strategy.cut(shape); }) {}

  [[nodiscard]] plan cut(const table_shape& shape) const { return cut_(shape); }

 private:
  std::function<plan(const table_shape&)> cut_;
};

/// A table to be built. It has the name of its source.
struct table_config {
  matrix_source source;
  std::string precision = {};  ///< The name of one of the collection's; by default, the source's.
  table_use use = {};
  any_sharding sharding = {};
};

/// The same tables, each cut as `planned` says. One that names no precision gets that which it was planned in.
inline std::vector<table_config> with_plan(std::vector<table_config> tables, const model_plan& planned) {
  for (table_config& table : tables) {
    const table_plan& own = planned.of(table.source.name);
    table.sharding = own.layout;
    if (table.precision.empty()) table.precision = own.precision;
  }
  return tables;
}

namespace detail {

/// Throws for what would otherwise fail only at a lookup, or at its first miss.
inline void check_use(const table_use& use, const row_format& format, std::size_t dim, std::uint64_t ids,
                      bool is_virtual) {
  begin_misses({.default_row = use.default_row}, 0, dim);
  std::vector<std::byte> row(format.size(dim).total());
  if (!use.default_row.empty()) encode_default_row(format, use.default_row, row.data());
  if (use.rules.padding_idx) padding_id(*use.rules.padding_idx, use.rules.pruning.id_count(ids));
  wrap_for(use.rules.wraps_negative && !is_virtual, use.rules.pruning.id_count(ids));
  if (is_virtual && (use.rules.bad_ids == on_bad_id::row_zero || use.rules.wraps_negative))
    fail(errc::invalid_argument, "a virtual table has no row zero for bad ids, and no end for negative ones");
  if (std::set(use.features.begin(), use.features.end()).size() != use.features.size())
    fail(errc::invalid_argument, "it lists a feature twice");
}

inline std::shared_ptr<const model> make_model(std::vector<collection_table> tables) {
  auto made = std::make_shared<model>(model{std::move(tables), {}});
  std::map<std::string, std::size_t> readers;
  std::set<std::string> table_names, output_names;
  for (collection_table& entry : made->tables) {
    const lease& table = entry.table;
    if (!table_names.insert(table.name()).second)
      fail(errc::invalid_argument, "two tables are called '", table.name(), "'");
    if (entry.use.features.empty()) entry.use.features = {table.name()};
    naming_table(table.name(),
                 [&] { check_use(entry.use, table.format(), table.dim(), table.id_count(), table.is_virtual()); });
    for (const std::string& key : entry.use.features) ++readers[key];
  }
  for (std::size_t index = 0; index < made->tables.size(); ++index) {
    for (const std::string& key : made->tables[index].use.features) {
      made->outputs.push_back(
          {readers[key] == 1 ? key : concat(key, "@", made->tables[index].table.name()), key, index});
      if (!output_names.insert(made->outputs.back().name).second)
        fail(errc::invalid_argument, "two outputs are called '", made->outputs.back().name, "'");
    }
  }
  return made;
}

}  // namespace detail

/// Keeps the tables of a model alive, and makes readers of them. Cheap to copy, and safe to use from many threads.
/// Like `lease`, it has no template or CUDA type.
class collection_lease {
 public:
  /// From tables that are already built. Throws if two have one name, or a table lists a feature twice.
  explicit collection_lease(std::vector<collection_table> tables) : model_(detail::make_model(std::move(tables))) {}

  /// In the order in which they were given.
  [[nodiscard]] std::span<const collection_table> tables() const { return model_->tables; }

  /// Throws `errc::not_found` for an unknown name.
  [[nodiscard]] const lease& table(const std::string& name) const {
    for (const collection_table& entry : tables()) {
      if (entry.table.name() == name) return entry.table;
    }
    detail::fail(errc::not_found, "the collection has no table '", name, "'");
  }

  /// A new reader, for one thread. Throws `errc::not_found` for an unknown output.
  [[nodiscard]] collection_reader reader(const collection_options& options = {}) const {
    return collection_reader(std::make_unique<detail::model_follower>(model_, options));
  }

  /// That of its first table, which the tables of a `collection` share.
  [[nodiscard]] memory_ledger ledger() const { return model_->ledger(); }

 private:
  std::shared_ptr<const detail::model> model_;
};

namespace detail {

/// A precision, with the engines that some tiers can need.
struct precision_kit {
  row_format format;
  encoder_set (*encoders)(instruction_set);
  engine_factory engines;
};

template <class P, class... Shards>
precision_kit kit_of() {
  static_assert(check_precision<P>());
  return {format_of<P>(), encoders_for<P>, make_engine<P, Shards...>};
}

inline const precision_kit& kit_for(const table_config& table, std::span<const precision_kit> kits) {
  const std::string& wanted = table.precision.empty() ? table.source.format.name : table.precision;
  std::string names;
  for (const precision_kit& kit : kits) {
    if (kit.format.name == wanted) return kit;
    names += concat(names.empty() ? "" : ", ", kit.format.name);
  }
  fail(errc::unsupported, "its precision is ", wanted, ", but the collection was compiled for ", names);
}

inline table_recipe recipe_for(const table_config& table, const precision_kit& kit, const std::vector<place>& where,
                               const load_options& loading) {
  std::vector<std::string_view> tiers(where.size());
  std::transform(where.begin(), where.end(), tiers.begin(), [](const place& each) { return each.tier; });
  if (where.empty()) fail(errc::bad_plan, "there is no place for it");
  return {table.source,
          kit.format,
          kit.encoders(loading.cpu.instructions),
          tiers,
          [&where](const shard& piece, const shard_info& info) { return where[piece.tier].make_for(piece, info); },
          kit.engines,
          loading};
}

/// Calls `use(table, recipe, plan)` for each, once the names, precisions, plans and uses of all have been checked.
template <class Use>
void for_each_checked(const std::vector<table_config>& tables, std::span<const precision_kit> kits,
                      const std::vector<place>& where, const load_options& loading, Use use) {
  std::set<std::string> names;
  for (const bool is_checked : {false, true}) {
    for (const table_config& table : tables) {
      if (!is_checked && !names.insert(table.source.name).second)
        fail(errc::invalid_argument, "two tables are called '", table.source.name, "'");
      naming_table(table.source.name, [&] {
        const precision_kit& kit = kit_for(table, kits);
        const table_recipe recipe = recipe_for(table, kit, where, loading);
        const plan layout = table.sharding.cut(recipe.shape());
        if (is_checked) return use(table, recipe, layout);
        for (std::size_t replica = 0; replica < replica_count(layout); ++replica)
          checked_bands(layout, recipe.shape(), replica);
        for (const shard& piece : layout.shards) {
          if (!piece.rows.empty()) where[piece.tier].check(piece);
        }
        check_use(table.use, kit.format, table.source.dim, recipe.shape().rows, table.source.ids != nullptr);
      });
    }
  }
}

inline std::vector<collection_table> load_tables(const std::vector<table_config>& tables,
                                                 const std::vector<precision_kit>& kits,
                                                 const std::vector<place>& where, const load_options& loading) {
  std::vector<collection_table> loaded;
  for_each_checked(tables, kits, where, loading,
                   [&](const table_config& table, const table_recipe& recipe, const plan& layout) {
                     loaded.push_back({lease(load_table(recipe, layout)), table.use});
                   });
  return loaded;
}

}  // namespace detail

/// Builds the tables of a model, each in one of `Precisions`. It throws as `table` does, and for a bad plan before it
/// loads anything.
template <class... Precisions>
class collection : public collection_lease {
 public:
  /// A sharding's tier is a position in `where`. The sources are not needed afterwards.
  template <class... Tiers>
  collection(const std::vector<table_config>& tables, const places<Tiers...>& where, const load_options& loading = {})
      : collection_lease(detail::load_tables(tables, {detail::kit_of<Precisions, typename Tiers::shard...>()...},
                                             where.listed(), loading)) {}

  /// All in host memory.
  explicit collection(const std::vector<table_config>& tables) : collection(tables, places<cpu>().add<cpu>()) {}
};

}  // namespace embshard
