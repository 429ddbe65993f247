// A model spread over the ranks of an MPI communicator. Needs MPI.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "embshard/distributed/mpi_model.hpp"

namespace embshard {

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
  /// Collective, after `MPI_Init`. Throws `errc::bad_plan` if the ranks were given different tables or plans.
  template <class... Tiers>
  mpi_collection(MPI_Comm ranks, const std::vector<table_config>& tables, const places<Tiers...>& where,
                 const collection_options& options = {}, const load_options& loading = {})
      : mpi_collection(ranks, tables, where, options, loading, std::make_unique<detail::local_tables>()) {}

  /// As in `collection_reader`, but with no deadline.
  lookup_result pool(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return model_->run(batch, true, out.matrix(), misses);
  }
  /// As `pool`, for the sequence output.
  lookup_result gather(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return model_->run(batch, false, out.matrix(), misses);
  }
  /// For a rank that has no batch this time.
  void serve() { model_->serve(); }

  /// These two are not collective. A rank on which one throws must still `serve`.
  const output_layout& pooled_layout(const keyed_batch& batch) { return model_->reader().lay_out(batch, true); }
  /// As `pooled_layout`, for the sequence output.
  const output_layout& sequence_layout(const keyed_batch& batch) { return model_->reader().lay_out(batch, false); }

 protected:
  template <class... Tiers>
  mpi_collection(MPI_Comm ranks, const std::vector<table_config>& tables, const places<Tiers...>& where,
                 const collection_options& options, const load_options& loading,
                 std::unique_ptr<detail::local_tables> locals)
      : model_(std::make_unique<detail::mpi_model>(
            ranks, tables, std::vector{detail::kit_of<Precisions, typename Tiers::shard..., detail::remote_rows>()...},
            where.listed(), options, loading, std::move(locals))) {}

  [[nodiscard]] detail::mpi_model& model() const { return *model_; }

 private:
  std::unique_ptr<detail::mpi_model> model_;
};

}  // namespace embshard
