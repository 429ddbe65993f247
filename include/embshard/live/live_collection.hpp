// A model that is updated, moved and replaced while it is being served. Needs xxHash's header.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/base/function_ref.hpp"
#include "embshard/live/delta_error.hpp"
#include "embshard/live/live_options.hpp"
#include "embshard/live/row_update.hpp"
#include "embshard/live/saved_model.hpp"
#include "embshard/serving/collection.hpp"

namespace embshard {

class live_model;

namespace detail {

/// Holds the current version while `read` has its tables as sources, and returns its number. Throws if a save in
/// `folder` would take the place of files that a restart needs.
std::uint64_t read_for_save(const live_model& model, const std::string& folder,
                            function_ref<void(const std::vector<table_config>&)> read);

/// Fills an update for these tables, which can have so many bytes of rows.
using update_filler = function_ref<void(row_update&, const model_schema&, std::size_t)>;

/// Applies the update of `fill` as `step`, and returns its version. Throws `delta_error` unless `step` is the next.
std::uint64_t take_step(live_model& model, const revision_step& step, update_filler fill);

}  // namespace detail

/// The part of a `live_collection` that has no template or CUDA type. Any thread may call any member.
///
/// Each lookup sees one whole version, never an older one than the last that `apply` returned before it began, and
/// reports it in `lookup_result::version`. It never waits for an update. A prefetched or fetched batch has the version
/// of that call. Readers may outlive the collection.
class live_model {
 public:
  /// Takes over the state of `other`, which can then only be assigned to or destroyed.
  live_model(live_model&& other) noexcept;
  live_model& operator=(live_model&& other) noexcept;
  ~live_model();

  /// Returns a reader that follows updates, moves and replacements. Its first lookup after a move or a replacement
  /// opens the tables that have changed, and keeps its queue and its scratch.
  [[nodiscard]] collection_reader reader(const collection_options& options = {}) const;

  /// Returns a reader of one table that follows updates, moves and replacements. Throws `errc::not_found` if there is
  /// none, as its lookups do after a `replace` without it. It applies nothing of the table's `use`, so give each call
  /// the table's `padding_idx` and pruning map. Without the map, its ids are row numbers, unlike those of an update.
  [[nodiscard]] embshard::reader table_reader(const std::string& name, const reader_options& options = {}) const;

  /// Returns the current version, which before the first update is that of the tables' `revision`.
  [[nodiscard]] std::uint64_t version() const;

  /// Returns the current version, and the id of the model that it is a version of.
  [[nodiscard]] model_revision revision() const;

  /// Returns where a table's rows are now.
  [[nodiscard]] embshard::plan plan(const std::string& table) const;

  /// Returns the memory ledger that was given in `live_options`.
  [[nodiscard]] const memory_ledger& ledger() const;

  /// An empty update for the model that is now in service.
  [[nodiscard]] row_update begin_update() const;

  /// Makes `update` the next version, or the given one, which must be later than the current. With a directory it is
  /// durable on return. Returns the version.
  ///
  /// If it throws, no lookup sees any of it, and it can be applied again; only a reopening right after an `errc::io`
  /// may find it, whole. It throws `errc::timed_out` if readers of old versions leave no room for it.
  std::uint64_t apply(const row_update& update, std::optional<std::uint64_t> version = {});

  /// Erases the ids that have outlived their `live_options::time_to_live`, as one version, and returns their number. If
  /// there are none, the version stays. One call takes as many as fit `max_pending_bytes`, which by default is about
  /// 11 million. `version` and the errors are those of `apply`.
  std::size_t expire(std::optional<std::uint64_t> version = {});

  /// Writes pending updates to their shards, and frees shards that were moved or replaced. A slow reader can delay both
  /// until the next `apply`, and lookups are slower meanwhile. Returns false if a reader still holds an older version
  /// after `live_options::patience`. It also compacts the directory, and throws `errc::io` if it cannot write there.
  bool settle();

  /// Returns the route from a trainer that has `table` cut as `trainer` says. It holds across `replan`. Throws as
  /// `weight_route` does, and for a table that is pruned or takes any 64-bit id.
  [[nodiscard]] weight_route route_from(const std::string& table, embshard::plan trainer) const;

 protected:
  using erased_precisions = std::vector<detail::erased_precision>;

  live_model(const std::vector<table_config>& tables, const erased_precisions& precisions,
             const std::vector<detail::place>& where, const live_options& options);

  void move_tables(const std::map<std::string, any_sharding>& shardings, erased_precisions precisions,
                   const std::vector<detail::place>& where, const reload_limits& limits);

  std::uint64_t replace_tables(const std::vector<table_config>& tables, const std::string& tag,
                               erased_precisions precisions, const std::vector<detail::place>& where,
                               const reload_limits& limits);

 private:
  friend std::uint64_t detail::read_for_save(const live_model& model, const std::string& folder,
                                             detail::function_ref<void(const std::vector<table_config>&)> read);
  friend std::uint64_t detail::take_step(live_model& model, const detail::revision_step& step,
                                         detail::update_filler fill);

  struct state;

  std::unique_ptr<state> state_;
};

/// A collection whose rows, plan and tables can change while it is served.
///
/// With a directory that has updates, it loads the sources and then applies those. The plan may differ from the last
/// time; the tag, the tables in their order, and their sources' contents may not. Sources are read through to see that,
/// unless they are unchanged files. It throws `errc::busy` if the directory is in use. In the child of a `fork`, the
/// calls and lookups of a collection with a directory throw `errc::unsupported`; one without is the child's own copy.
template <class... Precisions>
class live_collection : public live_model {
 public:
  /// Loads the tables, and throws as `collection` does. A sharding's tier is a position in `where`.
  template <class... Tiers>
  live_collection(const std::vector<table_config>& tables, const places<Tiers...>& where,
                  const live_options& options = {})
      : live_model(tables, erased_for(where), where.listed(), options) {}

  /// Loads all the tables into host memory.
  explicit live_collection(const std::vector<table_config>& tables, const live_options& options = {})
      : live_collection(tables, places<cpu>().add<cpu>(), options) {}

  /// Moves the named tables, one after another or up to 32 MiB of small ones together, with their updates and the hot
  /// rows of their caches. Lookups and updates go on, and the version stays. If it throws, those not yet moved stay
  /// where they were.
  template <class... Tiers>
  void replan(const std::map<std::string, any_sharding>& shardings, const places<Tiers...>& where,
              const reload_limits& limits = {}) {
    move_tables(shardings, erased_for(where), where.listed(), limits);
  }

  /// Moves all the tables of `planned` to where it says.
  template <class... Tiers, std::same_as<model_plan> Plan>
  void replan(const Plan& planned, const places<Tiers...>& where, const reload_limits& limits = {}) {
    std::map<std::string, any_sharding> shardings;
    for (const table_plan& table : planned.tables) shardings.emplace(table.name, table.layout);
    replan(shardings, where, limits);
  }

  /// Loads another model, warms its caches with the hot ids of the tables of the same names, and makes it the next
  /// version, which it returns. Updates to the old one end with it, and the directory is from then on that of `tag`.
  /// If it throws, the old model stays in service.
  ///
  /// Tables whose `revision` has a later version keep it, and so do those with the current one.
  /// Any others lose their `model_id`, since they are not at the version that it goes with.
  template <class... Tiers>
  std::uint64_t replace(const std::vector<table_config>& tables, const places<Tiers...>& where,
                        const std::string& tag = {}, const reload_limits& limits = {}) {
    return replace_tables(tables, tag, erased_for(where), where.listed(), limits);
  }

 private:
  template <class... Tiers>
  static erased_precisions erased_for(const places<Tiers...>& /*where*/) {
    return {detail::erase_precision<Precisions, typename Tiers::shard...>()...};
  }
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/live/live_collection.ipp"
#endif
