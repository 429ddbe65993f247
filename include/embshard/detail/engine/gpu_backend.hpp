// The reduce step of one feature on a GPU, as code without the CUDA toolkit sees it.
#pragma once

#include <cstddef>

#include "embshard/detail/base/device_lookup.hpp"
#include "embshard/serving/miss_rules.hpp"

namespace embshard::detail {

class row_fetcher;
struct table_changes;

/// How a lookup comes by its rows.
struct fetch_terms {
  const id_resolver* resolver;   ///< Null if the ids are already row numbers.
  const table_changes* updated;  ///< Null unless some rows must not be taken from the shards.
  miss_rules misses = {};
  row_fetcher* prefetched = nullptr;  ///< Where those in storages are already on their way to, if anywhere.
};

/// Its arguments have been checked. The bad ids in a result are those that only the GPU has seen.
class gpu_backend {
 public:
  virtual ~gpu_backend() = default;

  virtual lookup_result run(const bag_batch& bags, reduction op, const output_matrix& out,
                            const fetch_terms& terms) = 0;
  virtual lookup_result copy(index_span ids, const row_slots& out, const fetch_terms& terms) = 0;
  virtual lookup_result warm(index_span ids, const fetch_terms& terms) = 0;
  virtual void run_on_device(const device_lookup& request, const table_changes* updated) = 0;
  /// Copies `count` rows of results, which are in the output's type, to the device.
  virtual void upload(const std::byte* rows, std::size_t count, const output_matrix& out) = 0;

  /// Sends a batch and its rows to the device, where they stay for `decode` until the next batch or `drop_fetched`.
  virtual lookup_result fetch(const bag_batch& bags, const fetch_terms& terms, cuda_stream stream) = 0;
  virtual void decode(reduction op, const output_matrix& out) = 0;
  virtual void drop_fetched() noexcept = 0;

  virtual lookup_result wait() = 0;
  /// Waits for what it has enqueued so far. Any thread may call this.
  virtual void finish_work() const noexcept = 0;
  /// Whether a graph refers to its scratch.
  [[nodiscard]] virtual bool is_captured() const = 0;
};

}  // namespace embshard::detail
