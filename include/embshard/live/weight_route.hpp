// Which part of a trainer's shards each owner of ours needs. It is worked out once, from the two plans.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/batch.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard {

/// Some rows of one of the trainer's shards, in all its columns, and a host that stores them.
struct weight_transfer {
  std::size_t trainer_shard = 0;  ///< A position in the trainer's plan.
  std::size_t owner = 0;          ///< A place's `host`.
  index_range rows;

  friend bool operator==(const weight_transfer&, const weight_transfer&) = default;
};

/// Says which hosts need which rows of a trainer's shards. A live collection's `route_from` makes it, and any thread
/// may use it.
///
/// A host that has any column of a row gets the whole row, once, since its scale depends on all of it. Over MPI, the
/// copies of a trainer share the sending: each sends an equal part of an owner's rows, so all must report the same ids.
class weight_route {
 public:
  /// Works the route out. `hosts` are those of the tiers of `ours`. Throws `errc::bad_plan` unless each copy in
  /// `trainer` covers `shape` exactly once. Its tiers are ignored, and it may cut at any row and column.
  weight_route(std::string table, const table_shape& shape, plan trainer, const plan& ours,
               std::span<const std::size_t> hosts, bool copies_share = true);

  /// Returns the name of the table that the route is for.
  [[nodiscard]] const std::string& table() const { return table_; }
  /// Returns every transfer, in the order of the trainer's shards.
  [[nodiscard]] std::span<const weight_transfer> transfers() const { return transfers_; }

  /// Receives some ids, and their values in `columns`, row after row.
  using sink = std::function<void(std::size_t owner, std::span<const std::int64_t> ids, index_range columns,
                                  std::span<const float> values)>;

  /// Deals rows of one of the trainer's shards out to their owners, for a transport of your own. `ids` are the table's,
  /// and `values` has the shard's columns of each. Throws, before it sends any, for an id that the shard lacks.
  void split(std::size_t trainer_shard, index_span ids, std::span<const float> values, const sink& send) const;

 private:
  friend class mpi_update;

  void check_trainer(const plan& copy) const;
  /// Whether it is for as many rows as `other`, and sends each owner all that `other` does.
  [[nodiscard]] bool covers(const weight_route& other) const;

  /// In order. The ranges of one owner do not touch.
  static std::vector<std::pair<std::size_t, index_range>> rows_by_owner(plan ours, std::span<const std::size_t> hosts);

  [[nodiscard]] index_range checked_columns(std::size_t index, index_span ids, std::size_t values) const;

  std::string table_;
  table_shape shape_;
  plan trainer_;
  std::vector<std::pair<std::size_t, index_range>> owned_;
  std::vector<weight_transfer> transfers_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/live/weight_route.ipp"
#endif
