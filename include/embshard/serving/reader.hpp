// The handle through which one thread or stream looks up a table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "embshard/serving/absent_ids.hpp"
#include "embshard/serving/prefetch.hpp"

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
  reader(const std::shared_ptr<const detail::snapshot>& table, const reader_options& options,
         std::unique_ptr<detail::engine> engine)
      : state_(new state{table, options, std::move(engine), {*table, options.max_ids, options.memory}}) {}

  /// Pools each bag into one row of `out`, which is `[bags, dim]` and must not overlap an input.
  lookup_result pool(const bag_batch& bags, pooling mode, host_output out, const id_rules& rules = {},
                     const miss_rules& misses = {}) {
    return run(bags, detail::reduction_of(mode), out.matrix(), rules, misses);
  }

  /// Decodes the row of each id into `out`, which is `[ids, dim]`. Skipped ids give zeros.
  lookup_result gather(index_span ids, host_output out, const id_rules& rules = {}, const miss_rules& misses = {}) {
    return run(bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules, misses);
  }

  /// Copies the row of each id into `out` as it is stored, for decoding elsewhere. `out` holds
  /// `encoded_bytes<P>(ids.size(), dim, layout)`. Skipped ids give zero bytes.
  lookup_result gather_encoded(index_span ids, std::span<std::byte> out, row_layout layout = {},
                               const id_rules& rules = {}, const miss_rules& misses = {}) {
    const detail::snapshot& table = *state_->table;
    return named([&] {
      const detail::encoded_lookup request(ids, out, layout, own(rules), table.rows, table.format.size(table.dim));
      return served(ids, request.resolver, {misses},
                    [&](const detail::fetch_terms& terms) { return state_->engine->copy(request, terms); });
    });
  }

  /// Checks and copies a batch, starts reading its rows from storages, and returns. Any number may be pending, and be
  /// consumed in any order. A pruning map must outlive the handle.
  [[nodiscard]] prefetched prefetch(const bag_batch& bags, const id_rules& rules = {}) {
    return prefetch(bags, rules, true);
  }

  /// For a gather.
  [[nodiscard]] prefetched prefetch(index_span ids, const id_rules& rules = {}) {
    return prefetch(bag_batch::fixed(ids, 1), rules, false);
  }

  /// Consumes a prefetched batch, even if it throws.
  lookup_result pool(prefetched batch, pooling mode, host_output out, const miss_rules& misses = {}) {
    return run(batch, detail::reduction_of(mode), out.matrix(), misses);
  }

  lookup_result gather(prefetched batch, host_output out, const miss_rules& misses = {}) {
    return run(batch, detail::reduction::gather, out.matrix(), misses);
  }

  /// Reads the rows of `ids` into the table's caches, which treat them as often used. List the hottest first:
  /// where there is no room for all, the earlier stay.
  lookup_result warm(index_span ids, const id_rules& rules = {}) {
    return named([&] {
      const detail::id_resolver resolver(own(rules), state_->table->rows, false);
      resolver.note_bad_id();
      lookup_result total{.bad_ids = resolver.settle(ids)};
      const std::size_t step = state_->options.max_ids != 0 ? state_->options.max_ids : 4096;
      for (std::size_t first = 0; first < ids.size(); first += step) {
        detail::add_to(total, state_->engine->warm(ids.subspan(first, std::min(step, ids.size() - first)), resolver));
      }
      return total;
    });
  }

  /// What its reads of files go through; nothing if it reads none itself.
  [[nodiscard]] std::optional<read_path> path() const { return state_->engine->path(); }

  /// As `pool`, for a reader on a GPU. The inputs are free again on return; `out` is ready in stream order.
  lookup_result pool_async(const bag_batch& bags, pooling mode, device_output out, const id_rules& rules = {},
                           const miss_rules& misses = {}) {
    return run(bags, detail::reduction_of(mode), out.matrix(), rules, misses);
  }

  /// As `gather`, on the terms of `pool_async`.
  lookup_result gather_async(index_span ids, device_output out, const id_rules& rules = {},
                             const miss_rules& misses = {}) {
    return run(bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules, misses);
  }

  lookup_result pool_async(prefetched batch, pooling mode, device_output out, const miss_rules& misses = {}) {
    return run(batch, detail::reduction_of(mode), out.matrix(), misses);
  }

  lookup_result gather_async(prefetched batch, device_output out, const miss_rules& misses = {}) {
    return run(batch, detail::reduction::gather, out.matrix(), misses);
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

  // The rest is for the library.

  lookup_result run(const bag_batch& bags, detail::reduction op, const detail::output_matrix& out,
                    const id_rules& rules, const miss_rules& misses, bool adds_to_mask = false) {
    return named(
        [&] { return run_unnamed(bags, op, out, own(rules), {.misses = misses, .adds_to_mask = adds_to_mask}); });
  }

  /// Begins the next lookup, which has these ids and rules, unless `cancel` comes first.
  void start(index_span ids, detail::reduction op, const id_rules& rules) {
    named([&] { state_->engine->start(ids, {own(rules), state_->table->rows, op != detail::reduction::gather}); });
  }

  [[nodiscard]] bool starts_early() const { return state_->engine->starts_early(); }
  void cancel() noexcept { state_->engine->cancel(); }
  void upload(const std::byte* rows, std::size_t count, const detail::output_matrix& out) {
    state_->engine->upload(rows, count, out);
  }

 private:
  /// Together, so that the engine ends its work before the rows go, however the reader is replaced.
  struct state {
    std::shared_ptr<const detail::snapshot> table;
    reader_options options;
    std::unique_ptr<detail::engine> engine;
    detail::absent_ids absent;
    std::shared_ptr<detail::prefetch_pool> prefetches = {};
  };

  [[nodiscard]] std::size_t dim() const { return state_->table->dim; }

  [[nodiscard]] id_rules own(const id_rules& rules) const { return detail::rules_for(*state_->table, rules); }

  /// Runs `work`, and settles the ids that are bad or have no row.
  template <class Work>
  lookup_result served(index_span ids, const detail::id_resolver& resolver, detail::fetch_terms terms, Work work) {
    if (!terms.adds_to_mask) detail::begin_misses(terms.misses, ids.size(), dim());
    const std::span<const std::size_t> absent = state_->absent.find(ids, resolver, terms.misses);
    if (!terms.misses.default_row.empty()) terms.defaulted = absent;
    lookup_result result = work(terms);
    result.bad_ids += resolver.settle(ids);
    result.missing += absent.size();
    return result;
  }

  lookup_result run_unnamed(const bag_batch& bags, detail::reduction op, const detail::output_matrix& out,
                            const id_rules& rules, const detail::fetch_terms& terms) {
    const detail::lookup request(bags, op, out, rules, state_->table->rows, dim());
    return served(bags.ids(), request.resolver, terms,
                  [&](const detail::fetch_terms& all) { return state_->engine->run(request, all); });
  }

  lookup_result run(const prefetched& batch, detail::reduction op, const detail::output_matrix& out,
                    const miss_rules& misses) {
    return named([&] {
      detail::prefetch_job& job = batch.job();
      if (&job.table() != state_->table.get())
        detail::fail(errc::invalid_argument, "the batch was prefetched from another table, '", job.table().name, "'");
      if (job.is_pooled() == (op == detail::reduction::gather))
        detail::fail(errc::invalid_argument, job.is_pooled()
                                                 ? "bags were prefetched, which take a pooling"
                                                 : "ids were prefetched without bags, so they take a gather");
      lookup_result result =
          run_unnamed(job.bags(), op, out, job.rules(), {misses, job.claim(state_->options.cpu.threads)});
      result.bad_ids = job.bad_ids();
      return result;
    });
  }

  prefetched prefetch(const bag_batch& bags, const id_rules& rules, bool is_pooled) {
    return named([&] {
      if (state_->prefetches == nullptr)
        state_->prefetches = std::make_shared<detail::prefetch_pool>(state_->table, state_->options);
      prefetched batch(state_->prefetches);
      batch.job().start(bags, own(rules), is_pooled);
      return batch;
    });
  }

  lookup_result fetch(const bag_batch& bags, cuda_stream stream, const id_rules& rules, bool is_pooled) {
    return named([&] {
      const detail::id_resolver resolver(own(rules), state_->table->rows, is_pooled);
      return served(bags.ids(), resolver, {miss_rules{}}, [&](const detail::fetch_terms& /*terms*/) {
        return state_->engine->fetch(detail::checked_bags(bags, detail::reduction::sum), resolver, stream);
      });
    });
  }

  std::unique_ptr<state> state_;
};

}  // namespace embshard
