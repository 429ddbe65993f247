// A model spread over the ranks of an MPI communicator. Needs MPI.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "embshard/detail/mpi/mpi_model.hpp"

namespace embshard {

/// A model whose shards are spread over the ranks of an MPI communicator. Every rank gives the same tables, plans and
/// places, and loads only the shards of the places whose `host` it is. Building it, and each lookup, is collective: all
/// ranks make one of the calls below, from one thread each.
///
/// Each rank brings its own batch, of any size. Its distinct ids go to their owners, and rows come back still encoded,
/// so results have the bits of a `collection`'s; with `pools_at_owner`, sums come back. If building fails on one rank
/// it throws on all. A bad batch throws on its own rank, and a failed read on those that needed it; the next call
/// works.
template <class... Precisions>
class mpi_collection {
 public:
  /// Loads this rank's shards. All ranks must call it, after `MPI_Init`. Throws `errc::bad_plan` if they were given
  /// different tables or plans, and `errc::invalid_argument` for `MPI_COMM_NULL` or an intercommunicator. After
  /// `MPI_Finalize`, collective calls throw that too, and the model can still be destroyed.
  template <class... Tiers>
  mpi_collection(MPI_Comm ranks, const std::vector<table_config>& tables, const places<Tiers...>& where,
                 const collection_options& options = {}, const load_options& loading = {})
      : mpi_collection(ranks, tables, where, options, loading, std::make_unique<detail::local_tables>()) {}

  /// Looks up this rank's batch, as `collection_reader::lookup` does. It takes no deadline.
  lookup_result lookup(const keyed_batch& batch, host_output pooled, host_output sequences,
                       const miss_rules& misses = {}) {
    return model_->run(batch, detail::keyed_call::lookup, {pooled.matrix(), sequences.matrix()}, misses);
  }
  /// Pools this rank's batch into `out`, as `collection_reader::pool` does. It takes no deadline.
  lookup_result pool(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return model_->run(batch, detail::keyed_call::pool, {out.matrix()}, misses);
  }
  /// Gathers the row of each id of this rank's batch into `out`, as `collection_reader::gather` does.
  lookup_result gather(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return model_->run(batch, detail::keyed_call::gather, {detail::no_output, out.matrix()}, misses);
  }
  /// Answers the other ranks' lookups, for a rank that has no batch this time.
  void serve() { model_->serve(); }

  /// Returns the layout of `pool`'s output for a batch. A rank may call this alone, but if it throws must still
  /// `serve`.
  const output_layout& pooled_layout(const keyed_batch& batch) {
    return model_->layout_for(batch, detail::keyed_call::pool).pooled;
  }
  /// Returns the layout of `gather`'s output for a batch, on the terms of `pooled_layout`.
  const output_layout& sequence_layout(const keyed_batch& batch) {
    return model_->layout_for(batch, detail::keyed_call::gather).sequences;
  }
  /// Returns the layouts of `lookup`'s outputs for a batch, on the terms of `pooled_layout`.
  const model_layout& layout(const keyed_batch& batch) { return model_->layout_for(batch, detail::keyed_call::lookup); }

 protected:
  template <class... Tiers>
  mpi_collection(MPI_Comm ranks, const std::vector<table_config>& tables, const places<Tiers...>& where,
                 const collection_options& options, const load_options& loading,
                 std::unique_ptr<detail::local_tables> locals)
      : model_(std::make_unique<detail::mpi_model>(
            ranks, tables, std::vector{detail::erase_precision<Precisions, typename Tiers::shard...>()...},
            where.listed(), options, loading, std::move(locals))) {}

  [[nodiscard]] detail::mpi_model& model() const { return *model_; }

 private:
  std::unique_ptr<detail::mpi_model> model_;
};

}  // namespace embshard
