// A model that is updated, moved and replaced while it is being served. Needs xxHash's header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "embshard/live/reloader.hpp"

namespace embshard {

/// The part of a `live_collection` that has no template or CUDA type. Any thread may call any member.
///
/// Each lookup sees one whole version, never an older one than the last that `apply` returned before it began, and
/// reports it in `lookup_result::version`. It never waits for an update. A prefetched or fetched batch has the version
/// of that call. Readers may outlive the collection.
class live_model {
 public:
  /// Follows updates, moves and replacements. Its first lookup after one of the last two allocates its scratch anew.
  [[nodiscard]] collection_reader reader(const collection_options& options = {}) const {
    return collection_reader(std::make_unique<detail::model_follower>(state_->model.versions().board(), options));
  }

  /// The same for one table. Throws `errc::not_found` if there is none, as its lookups do after a `replace` without it.
  [[nodiscard]] embshard::reader table_reader(const std::string& name, const reader_options& options = {}) const {
    return embshard::reader(std::make_unique<detail::table_follower>(state_->model.versions().board(), name, options));
  }

  /// 0 for the sources as they are.
  [[nodiscard]] std::uint64_t version() const {
    detail::version_pin pin(state_->model.versions().board());
    return pin.hold().number;
  }

  /// Where a table's rows are now.
  [[nodiscard]] embshard::plan plan(const std::string& table) const {
    const std::scoped_lock lock(state_->updating);
    return loaded(table).shards->layout;
  }

  /// That of its `live_options`.
  [[nodiscard]] const memory_ledger& ledger() const { return state_->model.options().loading.ledger; }

  /// An empty update for the model that is now in service.
  [[nodiscard]] row_update begin_update() const {
    const std::scoped_lock lock(state_->updating);
    return row_update(state_->model.schema());
  }

  /// Makes `update` the next version, or the given one, which must be later than the current. With a directory it is
  /// durable on return. Returns the version.
  ///
  /// If it throws, no lookup sees any of it, and it can be applied again; only a reopening right after an `errc::io`
  /// may find it, whole. It throws `errc::timed_out` if readers of old versions leave no room for it.
  std::uint64_t apply(const row_update& update, std::optional<std::uint64_t> version = {}) {
    const std::scoped_lock lock(state_->updating);
    detail::updater::prepared ready = state_->model.prepare(update, version);
    state_->model.record(ready);
    return state_->model.commit(std::move(ready));
  }

  /// Rows that a slow reader kept from being written to their shards slow lookups until the next `apply`. This writes
  /// them now, and frees shards that such a reader kept after a move or a replacement. False if a reader still holds an
  /// older version after `live_options::patience`.
  bool settle() {
    return detail::wait_until(
        [&] {
          const std::scoped_lock lock(state_->updating);
          return state_->model.settle({});
        },
        state_->model.options().patience);
  }

  /// For a trainer that has `table` cut as `trainer` says. It holds across `replan`. Throws as `weight_route` does, and
  /// for a pruned table.
  [[nodiscard]] weight_route route_from(const std::string& table, embshard::plan trainer) const {
    const std::scoped_lock lock(state_->updating);
    const detail::loaded_table& found = loaded(table);
    detail::check_routable(table, found.use.rules.pruning);
    const std::vector<std::size_t> here(found.shards->tier_names.size());
    return {table, {found.schema.id_count, found.schema.dim}, std::move(trainer), found.shards->layout, here, false};
  }

 protected:
  using kit_list = std::vector<detail::precision_kit>;

  live_model(const std::vector<table_config>& tables, const kit_list& kits, const std::vector<detail::place>& where,
             const live_options& options)
      : state_(std::make_unique<state>(options)) {
    std::vector<detail::loaded_table> all;
    detail::for_each_checked(
        tables, kits, where, options.loading,
        [&](const table_config& table, const detail::table_recipe& recipe, const embshard::plan& layout) {
          all.emplace_back(detail::load_table(recipe, layout), table.use, recipe);
        });
    state_->model.open(std::move(all));
  }

  template <class Work>
  decltype(auto) reloading(kit_list kits, const std::vector<detail::place>& where, const reload_limits& limits,
                           Work work) {
    const std::scoped_lock lock(state_->reloading);
    detail::reloader loader(state_->model, state_->updating, std::move(kits), where, limits);
    return work(loader);
  }

 private:
  struct state {
    detail::updater model;
    std::mutex updating, reloading;

    explicit state(const live_options& options) : model(options) {}
  };

  [[nodiscard]] const detail::loaded_table& loaded(const std::string& table) const {
    return state_->model.tables()[detail::index_of(*state_->model.schema(), table)].loaded();
  }

  std::unique_ptr<state> state_;
};

/// As `collection`, but its rows, its plan and the model itself can change while it is served.
///
/// With a directory that has updates, it loads the sources and then applies those. The plan may differ from the last
/// time; the tag and the tables, in their order, may not. It throws `errc::busy` if the directory is in use.
template <class... Precisions>
class live_collection : public live_model {
 public:
  /// Loads the tables, and throws as `collection` does. A sharding's tier is a position in `where`.
  template <class... Tiers>
  live_collection(const std::vector<table_config>& tables, const places<Tiers...>& where,
                  const live_options& options = {})
      : live_model(tables, kits_for(where), where.listed(), options) {}

  /// All in host memory.
  explicit live_collection(const std::vector<table_config>& tables, const live_options& options = {})
      : live_collection(tables, places<cpu>().add<cpu>(), options) {}

  /// Moves the named tables, one after another, with their updates and the hot rows of their caches. Lookups and
  /// updates go on, and the version stays. If it throws, those not yet moved stay where they were.
  template <class... Tiers>
  void replan(const std::map<std::string, any_sharding>& shardings, const places<Tiers...>& where,
              const reload_limits& limits = {}) {
    reloading(kits_for(where), where.listed(), limits, [&](detail::reloader& loader) { loader.replan(shardings); });
  }

  /// The same for all the tables of `planned`.
  template <class... Tiers, std::same_as<model_plan> Plan>
  void replan(const Plan& planned, const places<Tiers...>& where, const reload_limits& limits = {}) {
    std::map<std::string, any_sharding> shardings;
    for (const table_plan& table : planned.tables) shardings.emplace(table.name, table.layout);
    replan(shardings, where, limits);
  }

  /// Loads another model, warms its caches with the hot ids of the tables of the same names, and makes it the next
  /// version, which it returns. Updates to the old one end with it, and the directory is from then on that of `tag`.
  /// If it throws, the old model stays in service.
  template <class... Tiers>
  std::uint64_t replace(const std::vector<table_config>& tables, const places<Tiers...>& where,
                        const std::string& tag = {}, const reload_limits& limits = {}) {
    return reloading(kits_for(where), where.listed(), limits,
                     [&](detail::reloader& loader) { return loader.replace(tables, tag); });
  }

 private:
  template <class... Tiers>
  static kit_list kits_for(const places<Tiers...>& /*where*/) {
    return {detail::kit_of<Precisions, typename Tiers::shard...>()...};
  }
};

}  // namespace embshard
