// The handle through which one thread or stream looks up a table.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "embshard/serving/engine.hpp"
#include "embshard/serving/snapshot.hpp"

namespace embshard {

/// Looks up one table, and owns all the scratch for it. Use one for each thread or stream.
///
/// It keeps the table's rows alive, and its type says nothing of precision, tiers or CUDA, so any source
/// file can use it. A lookup throws `error` for bad ids, offsets or sizes and for failed reads. The output
/// is then unspecified, and the reader stays usable. It must outlive any graph that captured it.
class reader {
  template <class Work>
  decltype(auto) named(Work work) const {
    return detail::naming_table(state_->table->name, work);
  }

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
    return named([&] {
      const detail::encoded_lookup request(ids, out, layout, rules, table.rows, table.format.size(table.dim));
      return settled(state_->engine->copy(request), request.resolver, ids);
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

  /// With the batch in device memory, which must stay as it is until the lookup has run. Bad ids and offsets show at
  /// the next `wait`. If the GPU can read every row, this waits for nothing and can be captured in a graph.
  void pool_async(const device_bag_batch& bags, pooling mode, device_output out, const device_id_rules& rules = {}) {
    named([&] { state_->engine->run_on_device({bags, detail::reduction_of(mode), out.matrix(), rules, dim()}); });
  }

  void gather_async(device_index_span ids, device_output out, const device_id_rules& rules = {}) {
    named([&] {
      state_->engine->run_on_device(
          {device_bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules, dim()});
    });
  }

  /// The host's half of a lookup on a GPU: reads the batch's rows into this reader's pinned staging, and sends them on
  /// `stream`, which may be a side stream. They stay until the reader's next batch, whatever any cache evicts.
  lookup_result fetch(const bag_batch& bags, cuda_stream stream, const id_rules& rules = {}) {
    return fetch(bags, stream, rules, true);
  }

  /// For a gather.
  lookup_result fetch(index_span ids, cuda_stream stream, const id_rules& rules = {}) {
    return fetch(bag_batch::fixed(ids, 1), stream, rules, false);
  }

  /// The GPU's half: pools the fetched bags on the reader's stream. It can be captured in a graph, each launch of which
  /// pools the batch that was fetched last. Those then have the same number of bags, and up to `max_ids` ids.
  void decode_async(pooling mode, device_output out) {
    named([&] { state_->engine->decode(detail::reduction_of(mode), out.matrix()); });
  }

  /// For a gather.
  void decode_async(device_output out) {
    named([&] { state_->engine->decode(detail::reduction::gather, out.matrix()); });
  }

  /// Waits for this reader's asynchronous lookups. Throws for the first fault that the GPU has found since the last
  /// wait, and otherwise returns what it has counted. A lookup into host memory is a wait too.
  lookup_result wait() {
    return named([&] { return state_->engine->wait(); });
  }

 private:
  /// Together, so that the engine ends its work before the rows go, however the reader is replaced.
  struct state {
    std::shared_ptr<const detail::snapshot> table;
    std::unique_ptr<detail::engine> engine;
  };

  [[nodiscard]] std::size_t dim() const { return state_->table->dim; }

  static lookup_result settled(lookup_result result, const detail::id_resolver& resolver, index_span ids) {
    result.bad_ids += resolver.settle(ids);
    return result;
  }

  lookup_result run(const bag_batch& bags, detail::reduction op, const detail::output_matrix& out,
                    const id_rules& rules) {
    const detail::snapshot& table = *state_->table;
    return named([&] {
      const detail::lookup request(bags, op, out, rules, table.rows, table.dim);
      return settled(state_->engine->run(request), request.resolver, bags.ids());
    });
  }

  lookup_result fetch(const bag_batch& bags, cuda_stream stream, const id_rules& rules, bool is_pooled) {
    return named([&] {
      const detail::id_resolver resolver(rules, state_->table->rows, is_pooled);
      return settled(state_->engine->fetch(detail::checked_bags(bags, detail::reduction::sum), resolver, stream),
                     resolver, bags.ids());
    });
  }

  std::unique_ptr<state> state_;
};

}  // namespace embshard
