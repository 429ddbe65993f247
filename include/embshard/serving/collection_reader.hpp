// The handle through which one thread or stream looks up all the tables of a model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "embshard/core/keyed_batch.hpp"
#include "embshard/core/lookup.hpp"
#include "embshard/serving/collection_options.hpp"
#include "embshard/serving/miss_rules.hpp"
#include "embshard/serving/output_layout.hpp"

namespace embshard {

namespace detail {

class versioned_model_reader;

}  // namespace detail

/// Looks up all the tables of a model, on one thread. The reads of all its tables that reduce on the CPU are in flight
/// together, in one queue. An error names the feature and the table, and positions count from the start of the feature.
class collection_reader {
 public:
  /// Call `reader()` on a collection to get one.
  explicit collection_reader(std::unique_ptr<detail::versioned_model_reader> state);
  /// Takes over the state of `other`, which can then only be assigned to or destroyed.
  collection_reader(collection_reader&& other) noexcept;
  collection_reader& operator=(collection_reader&& other) noexcept;
  ~collection_reader();

  /// The pooled output is `[samples, sum of dims]`, with the features side by side. If the keys have batch sizes of
  /// their own and no inverse indices, it is each feature's `[bags, dim]` in turn. Valid until the next call.
  const output_layout& pooled_layout(const keyed_batch& batch);
  /// The sequence output is each feature's `[ids, dim]` in turn. Its lengths are those of the batch.
  const output_layout& sequence_layout(const keyed_batch& batch);

  /// Returns the layout of the last lookup's output, which a `replace` may have changed since it was asked for. Valid
  /// until the next call.
  [[nodiscard]] const output_layout& last_layout() const;

  /// Pools every feature's bags into `out`, as `pooled_layout` describes it. `out` may have a stride if it is one
  /// matrix. The mask of `misses` is over all the batch's ids, and default rows are those of the tables.
  lookup_result pool(const keyed_batch& batch, host_output out, const miss_rules& misses = {});
  /// Decodes the row of every id into `out`, as `sequence_layout` describes it.
  lookup_result gather(const keyed_batch& batch, host_output out, const miss_rules& misses = {});

  /// Pools into device memory, for a reader with a `device`. The batch is free again on return, and `out` is ready in
  /// stream order.
  lookup_result pool_async(const keyed_batch& batch, device_output out, const miss_rules& misses = {});
  /// Gathers into device memory, on the terms of `pool_async`.
  lookup_result gather_async(const keyed_batch& batch, device_output out, const miss_rules& misses = {});

  /// Waits for this reader's asynchronous lookups. Throws for the first fault that a GPU has found, and otherwise
  /// returns its counts.
  lookup_result wait();

  /// Lets go of a live model that has been replaced, as any lookup does. Returns the current version.
  std::uint64_t refresh();

  /// Returns the system interface that this reader's reads of files go through, or nothing if it reads none.
  [[nodiscard]] std::optional<read_path> path() const;

 private:
  std::unique_ptr<detail::versioned_model_reader> state_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/collection_reader.ipp"
#endif
