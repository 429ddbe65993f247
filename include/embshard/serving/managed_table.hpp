// Managed-collision tables: TorchRec's two ways to give each of any 64-bit ids a row of a small table.
//
// Such a table is virtual, but the trainer chooses each id's row, and an id without one reads a row that others share.
// Every id gets the row that TorchRec gives it in `eval` mode.
#pragma once

#include <cstdint>
#include <limits>

#include "embshard/serving/virtual_table.hpp"

namespace embshard {

/// The state of an `MCHManagedCollisionModule`. An id that it lacks reads the last row of the id's shard.
struct sorted_collision {
  index_span sorted_raw_ids;        ///< `_mch_sorted_raw_ids`, with the trainer's shards one after another.
  index_span remapped_ids_mapping;  ///< `_mch_remapped_ids_mapping`: the row of each of those ids.
  index_span output_segments = {};  ///< `_output_segments_tensor`: where the shards begin and end. Empty for one shard.
  /// The module's argument, which decides an id's shard.
  std::uint64_t input_hash_size = std::numeric_limits<std::int64_t>::max();
};

/// The state and the arguments of a `HashZchManagedCollisionModule`. An id that it lacks reads the row at its hash.
struct hashed_collision {
  index_span identities;                ///< `_hash_zch_identities`: the key in each row's slot, or -1.
  std::uint64_t total_num_buckets = 1;  ///< Each id is looked for in only one bucket of rows.
  /// Unless it is 0, the ids from 0 up to this number, rounded up to whole buckets, are the only valid ones.
  std::uint64_t input_hash_size = 0;
  std::uint64_t max_probe = 128;     ///< How many slots a search tries.
  std::uint64_t reserved_slots = 0;  ///< What `get_reserved_slots_per_bucket` returns, with 0 in place of -1.
  /// If set, an id that it lacks adds nothing to its bag, but counts towards a mean. A gather gives zeros for it.
  bool disable_fallback = false;
  /// If set, a slot holds an id's number within its bucket, in place of the id.
  bool inference_dispatch_div_train_world_size = false;
  index_span output_segments = {};  ///< Where the buckets begin and end. Empty if they are of one size.
};

/// A managed-collision table with the rows of `weight`. It copies what it needs of `state`, and its plan cuts rows.
/// Throws if the tensors do not fit the rows, or if the ids of a shard are not sorted.
matrix_source managed_matrix(matrix_source weight, const sorted_collision& state);

/// The same for a hashed module. Throws if the identities or the buckets do not fit the rows.
matrix_source managed_matrix(matrix_source weight, const hashed_collision& state);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/managed_table.ipp"
#endif
