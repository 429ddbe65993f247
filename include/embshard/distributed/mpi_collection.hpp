// A model spread over the ranks of an MPI communicator. Needs MPI.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embshard/distributed/remote_shard.hpp"
#include "embshard/serving/collection.hpp"

namespace embshard {
namespace detail {

/// A table of one shard of a source. A virtual one keeps its ids; any other numbers its rows from 0.
inline std::shared_ptr<const snapshot> load_shard(const table_recipe& recipe, shard piece, double tier_share) {
  const virtual_source* ids = recipe.source.ids.get();
  if (ids != nullptr) piece.rows = ids->buckets.rows_of(piece.rows);
  snapshot table = recipe.blank({});
  band& columns = table.bands.emplace_back(recipe.band_of(piece.columns));
  if (!piece.rows.empty()) recipe.add_slice(columns, piece, tier_share);
  fill_bands(table, recipe.source, recipe.encoders, recipe.threads);
  const auto view =
      piece.rows.empty() ? std::make_shared<snapshot>(table) : shard_view(table, columns, columns.slices[0]);
  view->rows = piece.rows.size();
  if (ids != nullptr) view->ids = std::make_shared<virtual_index>(*ids, piece.rows);
  return view;
}

/// Stands for `remote_shard` among the tiers for which engines are compiled.
struct remote_rows {
  std::unique_ptr<any_session> open(read_context& context) const;
};

/// This rank's shards, and its view of everybody's.
class mpi_model {
 public:
  mpi_model(MPI_Comm ranks, const std::vector<table_config>& tables, const std::vector<precision_kit>& kits,
            const std::vector<place>& where, const collection_options& options, const cpu_options& loading)
      : ranks_(ranks),
        mail_(ranks_),
        where_(where),
        serving_(options.reader),
        servers_queue_(context_for(options.reader)) {
    serving_.shared_queue = &servers_queue_;
    servers_queue_.defers_queue = true;
    ranks_.together([&] {
      if (options.reader.device >= 0)
        fail(errc::unsupported, "a collection over MPI gives its results in host memory, and takes no device");
      std::vector<collection_table> views;
      for_each_checked(
          tables, kits, where, loading,
          [&](const table_config& table, const precision_kit& kit, const table_recipe& recipe, const plan& layout) {
            views.push_back({add_table(recipe, layout, kit.engines), table.use});
          });
      if (servers_queue_.make_queue != nullptr) servers_queue_.make_queue(servers_queue_);
      reader_.emplace(collection_lease(std::move(views)).reader(options));
    });
    if (!ranks_.is_same_everywhere(print_))
      fail(errc::bad_plan, "the ranks were not given the same tables, plans and hosts");
  }

  [[nodiscard]] collection_reader& reader() { return *reader_; }

  /// A rank whose own batch is bad still answers the others.
  lookup_result run(const keyed_batch& batch, bool is_pooled, const output_matrix& out, const miss_rules& misses) {
    bool has_exchanged = false;
    mail_.clear();
    try {
      if (misses.until != no_deadline) fail(errc::unsupported, "a lookup over MPI takes no deadline");
      return reader_->run(batch, is_pooled, out, misses, [&] {
        has_exchanged = true;
        exchange();
      });
    } catch (...) {
      if (!has_exchanged) serve();
      throw;
    }
  }

  void serve() {
    mail_.clear();
    exchange();
  }

 private:
  void exchange() {
    mail_.exchange(
        [&](const asked& next, word_list& message) { return servers_.at(next.head.shard).serve(next, message); });
  }

  void note(const std::string& text) {
    for (const char letter : text + "\n") print_ = (print_ ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  }

  [[nodiscard]] std::size_t owner_of(const shard& piece) const {
    const std::size_t host = where_[piece.tier].host;
    if (host >= ranks_.ranks())
      fail(errc::bad_plan, "place ", piece.tier, " is on rank ", host, ", but there are ", ranks_.ranks(), " ranks");
    return host;
  }

  /// A rank reads a copy that is all its own directly. Otherwise it reads one through the mail, its own shards too.
  lease add_table(const table_recipe& recipe, const plan& layout, engine_factory engines) {
    const table_shape shape = recipe.shape();
    note(concat(recipe.source.name, " ", recipe.format.name, " ", shape.rows, " ", shape.dim, " ", shape.buckets));
    std::optional<lease> own, remote;
    for (std::size_t replica = 0; replica < replica_count(layout); ++replica) {
      const auto bands = checked_bands(layout, shape, replica);
      const auto is_ours = [&](const auto& columns) {
        return std::all_of(columns.second.begin(), columns.second.end(),
                           [&](const shard& piece) { return owner_of(piece) == ranks_.rank(); });
      };
      std::optional<lease> whole;
      if (std::all_of(bands.begin(), bands.end(), is_ours)) whole.emplace(load_table(recipe, layout, replica), engines);

      auto view = std::make_shared<snapshot>(recipe.blank(layout));
      view->rows = shape.rows;
      view->is_remote_and_virtual = shape.buckets != 0;
      for (const auto& [columns, pieces] : bands) {
        band& made = view->bands.emplace_back(recipe.band_of(columns));
        for (const shard& piece : pieces) {
          note(concat(to_string(piece.rows), to_string(columns), owner_of(piece)));
          const std::uint64_t number = shards_++;
          made.slices.push_back(
              {piece.rows,
               {shard_place::storage},
               std::make_shared<remote_shard>(mail_, owner_of(piece), number, made.size, columns.size())});
          if (owner_of(piece) != ranks_.rank()) continue;
          const lease served =
              whole ? *whole : lease(load_shard(recipe, piece, share_of_place(piece, layout)), engines);
          servers_.try_emplace(number, served, whole || shape.buckets != 0 ? piece.rows.begin : 0, columns, serving_);
        }
      }
      if (whole && !own) own = whole;
      if (replica == ranks_.rank() % replica_count(layout)) remote.emplace(view, engines);
    }
    return own ? *own : *remote;
  }

  static double share_of_place(const shard& piece, const plan& layout) {
    const auto area = [](const shard& each) {
      return static_cast<double>(each.rows.size()) * static_cast<double>(each.columns.size());
    };
    double total = 0;
    for (const shard& other : layout.shards) total += other.tier == piece.tier ? area(other) : 0;
    return area(piece) / total;
  }

  communicator ranks_;
  mailbox mail_;
  std::vector<place> where_;
  reader_options serving_;
  read_context servers_queue_;
  std::map<std::uint64_t, shard_server> servers_;
  std::uint64_t shards_ = 0;
  std::uint64_t print_ = 0xcbf29ce484222325;  ///< FNV-1a of all that the ranks must agree on.
  std::optional<collection_reader> reader_;
};

}  // namespace detail

/// Every rank gives the same tables, plans and places, and loads only the shards of the places whose `host` it is.
/// Building it, and each lookup, is collective: all ranks make one of the calls below, from one thread each.
///
/// Each rank brings its own batch, of any size. Its distinct ids go to their owners, and rows come back still encoded,
/// so results have the bits of a `collection`'s; with `pools_at_owner`, sums come back. If building fails on one rank
/// it throws on all. A bad batch throws on its own rank, and a failed read on those that needed it; the next call
/// works.
template <class... Precisions>
class mpi_collection {
 public:
  template <class... Tiers>
  mpi_collection(MPI_Comm ranks, const std::vector<table_config>& tables, const places<Tiers...>& where,
                 const collection_options& options = {}, const cpu_options& loading = {})
      : model_(std::make_unique<detail::mpi_model>(
            ranks, tables, std::vector{detail::kit_of<Precisions, typename Tiers::shard..., detail::remote_rows>()...},
            where.listed(), options, loading)) {}

  /// As in `collection_reader`, but with no deadline.
  lookup_result pool(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return model_->run(batch, true, out.matrix(), misses);
  }
  lookup_result gather(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return model_->run(batch, false, out.matrix(), misses);
  }
  /// For a rank that has no batch this time.
  void serve() { model_->serve(); }

  /// These two are not collective. A rank on which one throws must still `serve`.
  const output_layout& pooled_layout(const keyed_batch& batch) { return model_->reader().pooled_layout(batch); }
  const output_layout& sequence_layout(const keyed_batch& batch) { return model_->reader().sequence_layout(batch); }

 private:
  std::unique_ptr<detail::mpi_model> model_;
};

}  // namespace embshard
