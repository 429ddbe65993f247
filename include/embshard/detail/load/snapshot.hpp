// A loaded table: its plan and its shards. Any number of threads can read it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/detail/load/any_shard.hpp"
#include "embshard/detail/load/shared_copies.hpp"
#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/precision/row_format.hpp"
#include "embshard/serving/reader_options.hpp"
#include "embshard/serving/virtual_table.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard::detail {

class gpu_backend;
struct gpu_kernels;
struct gpu_source;
struct kernel_set;
class row_chunks;

/// What reading one precision on a GPU takes, for code that was not compiled by nvcc.
struct gpu_support {
  gpu_kernels (*kernels)();
  /// For features of any precisions. Their scratch is entered in the ledger under `account`.
  std::unique_ptr<gpu_backend> (*open)(std::span<gpu_source>, const reader_options&, const std::string& account,
                                       read_context& queue);
};

/// A table's precision, as its readers need it.
struct table_kernels {
  const kernel_set& (*cpu)(instruction_set) = nullptr;
  const gpu_support* gpu = nullptr;  ///< Null unless a tier names a GPU.
};

/// The part of a shard that lies in one band.
struct slice {
  index_range rows;
  shard_access access;
  std::shared_ptr<any_shard> owner;
  std::size_t tier = 0;
  std::shared_ptr<row_chunks> chunks = {};  ///< In place of the rows of `access`, for those that a live table adds.
};

/// A range of columns within which the plan only cuts rows. Each band is reduced by itself.
struct band {
  index_range columns;
  row_size size;
  std::vector<slice> slices;  ///< In row order, none empty.

  /// A binary search without branches, since ids are unpredictable.
  [[nodiscard]] const slice& slice_of(std::uint64_t row) const {
    const slice* found = slices.data();
    for (std::size_t count = slices.size(); count > 1; count -= count / 2) {
      found = found[count / 2].rows.begin <= row ? found + count / 2 : found;
    }
    return *found;
  }

  [[nodiscard]] bool has_rows_in(shard_place place) const {
    return std::any_of(slices.begin(), slices.end(), [&](const slice& part) { return part.access.place == place; });
  }
};

struct snapshot {
  std::string name;
  std::uint64_t rows = 0;
  std::size_t dim = 0;
  table_kernels kernels;
  memory_ledger ledger;
  row_format format;
  plan layout;
  std::vector<std::string_view> tier_names;
  std::vector<band> bands;
  std::shared_ptr<const virtual_index> ids = {};  ///< Of a virtual table, whose `rows` are those that it stores.
  std::vector<std::shared_ptr<const snapshot>> other_copies = {};
  bool is_remote_and_virtual = false;  ///< Whether its owners, on other hosts, may lack rows.
  bool is_live = false;                ///< Whether an updater writes to its shards.
  bool plans_storage = false;          ///< Whether its plan has a shard in a storage, even if that has no rows yet.
  std::uint64_t first_row = 0;         ///< What updates call its row 0.
  std::shared_ptr<shared_copies> on_gpus = std::make_shared<shared_copies>();

  [[nodiscard]] bool is_virtual() const { return ids != nullptr || is_remote_and_virtual; }

  [[nodiscard]] bool has_storage() const {
    return std::any_of(bands.begin(), bands.end(),
                       [](const band& columns) { return columns.has_rows_in(shard_place::storage); });
  }

  /// The first GPU that a shard names, or -1.
  [[nodiscard]] int device() const {
    for (const band& columns : bands) {
      for (const slice& part : columns.slices) {
        if (part.access.device >= 0) return part.access.device;
      }
    }
    return -1;
  }
};

/// The copy of a replicated table that `options` ask for.
std::shared_ptr<const snapshot> replica_for(const std::shared_ptr<const snapshot>& table,
                                            const reader_options& options);

/// The same shards, whose ids are their rows.
std::shared_ptr<const snapshot> by_row(const snapshot& table);

/// A table of one slice, whose rows it numbers from 0. It fills only that slice's columns of an output.
std::shared_ptr<snapshot> shard_view(const snapshot& table, const band& columns, const slice& part);

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/load/snapshot.ipp"
#endif
