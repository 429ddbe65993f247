// A model over MPI whose rows are updated between lookups. Needs MPI and xxHash's header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/updater.hpp"
#include "embshard/distributed/mpi_collection.hpp"
#include "embshard/distributed/mpi_update.hpp"
#include "embshard/live/saved_model.hpp"

namespace embshard {
namespace detail {

/// Every rank journals every version, and none commits before all have. So after a crash they are at most one record
/// apart, and those that are ahead have not yet written its rows anywhere else.
class live_local_tables final : public local_tables {
 public:
  live_local_tables(live_options options, const std::vector<place>& where) : options_(std::move(options)) {
    for (const place& each : where) hosts_.push_back(each.host);
  }

  void begin_table(const table_config& table, const table_recipe& recipe, const plan& layout) override {
    const table_shape shape = recipe.shape();
    const plan whole{{{{0, shape.rows}, {0, shape.dim}}}};
    routed_->push_back({shape, layout, table.use.rules.pruning, {table.source.name, shape, whole, layout, hosts_}});
  }

  void add(const local_table& table, const table_recipe& recipe) override {
    loaded_table& made = loaded_.emplace_back(table.shards, table_use{}, recipe);
    made.schema.name += concat(", rows ", to_string(table.piece.rows), " and columns ", to_string(table.piece.columns),
                               " of copy ", table.piece.replica);
    pieces_.push_back({routed_->size() - 1, made.schema.name, table.piece.rows, table.first_id});
    const matrix_source& source = recipe.source;
    origins_.push_back({source, made.schema.name, recipe.format.name,
                        source.ids != nullptr ? source.ids->buckets.rows_of(table.piece.rows) : table.piece.rows,
                        made.schema.id_count, routed_->back().pruning});
  }

  void open(communicator& ranks) override {
    const std::string shared = options_.directory;
    std::uint64_t saved = 0;
    ranks.together([&, this] {
      if (!options_.directory.empty()) options_.directory += concat("/", rank_prefix, ranks.rank());
      model_.emplace(options_, true);
      model_->bind(std::exchange(origins_, {}));
      if (!options_.directory.empty()) saved = saved_model_in(options_.directory).value_or(saved_model{}).version;
    });
    if (ranks.is_same_everywhere(saved) && saved == 0) ranks.together([&] { check_has_no_updates(shared); });
    saved = ranks.least(saved);
    ranks.together([&, this] { model_->open(std::move(loaded_), saved); });
  }

  [[nodiscard]] const model_version& current() const override { return model_->current(); }
  [[nodiscard]] const std::shared_ptr<routed_model>& routed() const { return routed_; }

  [[nodiscard]] weight_route route_from(const std::string& name, plan trainer) const {
    const routed_table& table = (*routed_)[index_of(*routed_, name)];
    check_routable(name, table.pruning);
    return {name, table.shape, std::move(trainer), table.layout, hosts_};
  }

  std::uint64_t apply(communicator& ranks, const mpi_update& update, std::optional<std::uint64_t> version) {
    word_list incoming;
    ranks.exchange(update.messages_, incoming, [&, this] {
      if (update.tables_ != routed_) fail(errc::invalid_argument, "the update was begun for another model");
    });
    std::optional<updater::prepared> ready;
    ranks.together([&, this] {
      row_update own(model_->schema());
      for (std::size_t peer = 0; peer < ranks.ranks(); ++peer) receive(ranks.from(peer, incoming), own);
      ready = model_->prepare(own, version);
    });
    if (!ranks.is_same_everywhere(ready->next.front().number))
      fail(errc::invalid_argument, "the ranks gave the update different versions");
    ranks.together([&, this] { model_->record(*ready); });
    return model_->commit(std::move(*ready));
  }

 private:
  struct piece {
    std::size_t table;
    std::string name;
    index_range ids;
    std::uint64_t first_id;
  };

  void receive(std::span<const std::uint64_t> message, row_update& update) const {
    while (!message.empty()) {
      const auto head = load_unaligned<sent_rows>(reinterpret_cast<const std::byte*>(message.data()));
      const std::span ids = message.subspan(sizeof(head) / 8, head.count);
      const std::span values =
          message.subspan(sizeof(head) / 8 + head.count, ceil_div(head.count * head.columns.size(), 2));
      for (const piece& own : pieces_) {
        if (own.table == head.table) take(own, ids, head.columns, std::as_bytes(values), update);
      }
      message = message.subspan(sizeof(head) / 8 + ids.size() + values.size());
    }
  }

  static void take(const piece& own, std::span<const std::uint64_t> ids, index_range columns,
                   std::span<const std::byte> values, row_update& update) {
    std::vector<std::int64_t> own_ids;
    std::vector<float> own_values;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (!own.ids.contains(ids[i])) continue;
      own_ids.push_back(static_cast<std::int64_t>(ids[i] - own.first_id));
      for (std::size_t column = 0; column < columns.size(); ++column)
        own_values.push_back(load_unaligned<float>(&values[(i * columns.size() + column) * sizeof(float)]));
    }
    if (!own_ids.empty()) update.set(own.name, own_ids, matrix(own.name, own_values, columns.size()), columns);
  }

  live_options options_;
  std::vector<std::size_t> hosts_;
  std::shared_ptr<routed_model> routed_ = std::make_shared<routed_model>();
  std::vector<loaded_table> loaded_;
  std::vector<table_origin> origins_;
  std::vector<piece> pieces_;
  std::optional<updater> model_;
};

}  // namespace detail

/// An `mpi_collection` that takes updates. A trainer is one or more of its ranks, which need own no place.
///
/// Each rank keeps its updates in `rank-N` within the directory, which then reopens only under the same plans. After a
/// crash all ranks reopen at one version. The model is neither moved nor replaced: build another.
template <class... Precisions>
class live_mpi_collection : public mpi_collection<Precisions...> {
 public:
  /// Loads this rank's shards. All ranks must call it, and it throws as `mpi_collection` and `live_collection` do.
  template <class... Tiers>
  live_mpi_collection(MPI_Comm ranks, const std::vector<table_config>& tables, const places<Tiers...>& where,
                      const live_options& live = {}, const collection_options& options = {})
      : mpi_collection<Precisions...>(ranks, tables, where, options, live.loading,
                                      std::make_unique<detail::live_local_tables>(live, where.listed())) {}

  /// Returns the current version. A rank may call this alone.
  [[nodiscard]] std::uint64_t version() const { return locals().current().number; }
  /// Returns an empty update. A rank may call this alone.
  [[nodiscard]] mpi_update begin_update() const { return {locals().routed(), this->model().ranks().ranks()}; }
  /// Returns the route from a trainer's shards of `table` to this collection's ranks. A rank may call this alone.
  [[nodiscard]] weight_route route_from(const std::string& table, plan trainer) const {
    return locals().route_from(table, std::move(trainer));
  }

  /// Collective: each rank brings its own update, which may be empty, and the same `version`. Together they become
  /// one version on all ranks, or it throws on all.
  std::uint64_t apply(const mpi_update& update, std::optional<std::uint64_t> version = {}) {
    return locals().apply(this->model().ranks(), update, version);
  }

 private:
  [[nodiscard]] detail::live_local_tables& locals() const {
    return static_cast<detail::live_local_tables&>(this->model().locals());
  }
};

}  // namespace embshard
