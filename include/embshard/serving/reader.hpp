// The handle through which one thread or stream looks up a table.
#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <utility>

#include "embshard/core/lookup.hpp"
#include "embshard/core/memory.hpp"
#include "embshard/kernel/cpu/options.hpp"
#include "embshard/serving/snapshot.hpp"

namespace embshard {

/// Whatever these refer to must outlive the reader. Null resources mean the library's defaults.
struct reader_options {
  /// The largest batch to reserve scratch for. Up to it a lookup allocates nothing; past it, scratch grows.
  std::size_t max_ids = 0;
  std::size_t max_bags = 0;  ///< For a gather, as many as there are ids.
  cpu_options cpu = {};
  std::pmr::memory_resource* memory = nullptr;

  // For readers that reduce on a GPU:
  cuda_stream stream = nullptr;
  std::pmr::memory_resource* pinned_memory = nullptr;
  device_memory_resource* device_memory = nullptr;
};

namespace detail {

/// Fetches and reduces, on the CPU or on a GPU.
class engine {
 public:
  virtual ~engine() = default;
  /// Each returns how many rows it fetched.
  virtual std::size_t run(const lookup& request) = 0;
  virtual std::size_t copy(const encoded_lookup& request) = 0;
  virtual void wait() {}
};

}  // namespace detail

/// Looks up one table, and owns all the scratch for it. Use one for each thread or stream.
///
/// It keeps the table's rows alive, and its type says nothing of precision, tiers or CUDA, so any source
/// file can use it. A lookup throws `error` for bad ids, offsets or sizes and for failed reads. The output
/// is then unspecified, and the reader stays usable.
class reader {
 public:
  reader(std::shared_ptr<const detail::snapshot> table, std::unique_ptr<detail::engine> engine)
      : state_(new state{std::move(table), std::move(engine)}) {}

  /// Pools each bag into one row of `out`, which is `[bags, dim]` and must not overlap an input.
  lookup_result pool(const bag_batch& bags, pooling mode, host_output out, const id_rules& rules = {}) {
    return run(bags, detail::reduction_of(mode), out.matrix(), rules);
  }

  /// Decodes the row of each id into `out`, which is `[ids, dim]`. Skipped ids give zeros.
  lookup_result gather(index_span ids, host_output out, const id_rules& rules = {}) {
    return run(bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules);
  }

  /// Copies the row of each id into `out` as it is stored, for decoding elsewhere. `out` holds
  /// `encoded_bytes<P>(ids.size(), dim, layout)`. Skipped ids give zero bytes.
  lookup_result gather_encoded(index_span ids, std::span<std::byte> out, row_layout layout = {},
                               const id_rules& rules = {}) {
    const detail::snapshot& table = *state_->table;
    return detail::naming_table(table.name, [&] {
      const detail::encoded_lookup request(ids, out, layout, rules, table.rows, table.format.size(table.dim));
      const std::size_t rows_fetched = state_->engine->copy(request);
      return lookup_result{request.resolver.settle(ids), rows_fetched};
    });
  }

  /// As `pool`, for a reader on a GPU. The inputs are free again on return; `out` is ready in stream order.
  lookup_result pool_async(const bag_batch& bags, pooling mode, device_output out, const id_rules& rules = {}) {
    return run(bags, detail::reduction_of(mode), out.matrix(), rules);
  }

  /// As `gather`, on the terms of `pool_async`.
  lookup_result gather_async(index_span ids, device_output out, const id_rules& rules = {}) {
    return run(bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules);
  }

  /// Waits for this reader's asynchronous lookups. So does its destructor.
  void wait() {
    detail::naming_table(state_->table->name, [&] { state_->engine->wait(); });
  }

 private:
  /// Together, so that the engine ends its work before the rows go, however the reader is replaced.
  struct state {
    std::shared_ptr<const detail::snapshot> table;
    std::unique_ptr<detail::engine> engine;
  };

  lookup_result run(const bag_batch& bags, detail::reduction op, const detail::output_matrix& out,
                    const id_rules& rules) {
    const detail::snapshot& table = *state_->table;
    return detail::naming_table(table.name, [&] {
      const detail::lookup request(bags, op, out, rules, table.rows, table.dim);
      const std::size_t rows_fetched = state_->engine->run(request);
      return lookup_result{request.resolver.settle(bags.ids()), rows_fetched};
    });
  }

  std::unique_ptr<state> state_;
};

}  // namespace embshard
