// Lookups in one snapshot: checks them, applies the rules, and hands them to an engine.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "embshard/detail/engine/absent_ids.hpp"
#include "embshard/detail/engine/prefetch_job.hpp"
#include "embshard/serving/prefetch.hpp"

namespace embshard::detail {

/// The members of `reader` say what these do. Errors name the table.
class table_reader {
  template <class Work>
  decltype(auto) named(Work work) const {
    return naming_table(table_->name, work);
  }

  template <class Work>
  lookup_result counted(std::size_t ids, Work work) {
    return named([&, this] { return context_.meter.lookup(ids, work); });
  }

 public:
  /// Without `make_engine`, the table's own.
  table_reader(const std::shared_ptr<const snapshot>& table, const reader_options& options,
               read_context* shared_queue = nullptr, engine_factory make_engine = nullptr)
      : table_(replica_for(table, options)),
        context_{std::make_shared<memory_accounts>(table->ledger, table->name), {options.stats, *table_}, shared_queue},
        options_(tracking_host_memory(options, *context_.accounts)),
        engine_(named([&, this] {
          return (make_engine != nullptr ? make_engine : table->make_engine)(*table_, options_, context_);
        })),
        absent_(named([&, this] { return absent_ids(*table_, options.max_ids, options_.memory); })) {}

  table_reader(const table_reader&) = delete;
  table_reader& operator=(const table_reader&) = delete;

  [[nodiscard]] const snapshot& table() const { return *table_; }
  [[nodiscard]] engine& get_engine() const { return *engine_; }
  [[nodiscard]] std::vector<const engine*> engines() const { return {engine_.get()}; }

  /// For a live table: what the calls from now on add to its shards.
  void use_changes(const table_changes* changes) { context_.changes = changes; }

  lookup_result run(const bag_batch& bags, reduction op, const output_matrix& out, const id_rules& rules,
                    const miss_rules& misses, bool adds_to_mask = false) {
    return counted(bags.ids().size(), [&, this] {
      return look_up(bags, op, out, effective_rules(rules), {.misses = misses, .adds_to_mask = adds_to_mask});
    });
  }

  lookup_result run(prefetch_job& job, reduction op, const output_matrix& out, const miss_rules& misses) {
    return counted(job.bags().ids().size(), [&, this] {
      if (job.is_pooled() == (op == reduction::gather)) {
        fail(errc::invalid_argument, job.is_pooled() ? "bags were prefetched, which take a pooling"
                                                     : "ids were prefetched without bags, so they take a gather");
      }
      use_changes(job.changes());
      // What was read for another copy of the table is of no use.
      if (&job.table() != table_.get()) return look_up(job.bags(), op, out, effective_rules(job.rules()), {misses});
      context_.meter.take_misses_of(job.meter());
      lookup_result result =
          look_up(job.bags(), op, out, effective_rules(job.rules()), {misses, job.claim(options_.cpu.threads)});
      result.bad_ids = job.bad_ids();
      return result;
    });
  }

  lookup_result copy(index_span ids, std::span<std::byte> out, row_layout layout, const id_rules& rules,
                     const miss_rules& misses) {
    return counted(ids.size(), [&, this] {
      const encoded_lookup request(ids, out, layout, effective_rules(rules), table_->rows,
                                   table_->format.size(table_->dim));
      return served(ids, request.resolver, {misses},
                    [&, this](const fetch_terms& terms) { return engine_->copy(request, terms); });
    });
  }

  /// An idle job. Those of a live table have a slot on its registry.
  prefetch_ticket take_job(const std::shared_ptr<version_registry>& registry) {
    return named([&, this] {
      if (prefetches_ == nullptr)
        prefetches_ = std::make_shared<prefetch_pool>(table_, options_, context_.accounts, registry);
      return prefetch_ticket(prefetches_);
    });
  }

  void start(prefetch_job& job, const bag_batch& bags, const id_rules& rules, bool is_pooled) {
    named([&, this] { context_.meter.counting_errors([&] { job.start(bags, rules, is_pooled); }); });
  }

  lookup_result warm(index_span ids, const id_rules& rules) {
    return named([&, this] {
      const id_resolver resolver(effective_rules(rules), table_->rows, false);
      resolver.note_bad_id();
      lookup_result total{.bad_ids = resolver.report_bad_ids(ids)};
      const std::size_t step = options_.max_ids != 0 ? options_.max_ids : 4096;
      for (std::size_t first = 0; first < ids.size(); first += step)
        add_to(total, engine_->warm(ids.subspan(first, std::min(step, ids.size() - first)), resolver));
      return total;
    });
  }

  lookup_result run_on_device(const device_bag_batch& bags, reduction op, const output_matrix& out,
                              const device_id_rules& rules) {
    return counted(bags.ids.size, [&, this] {
      engine_->run_on_device({bags, op, out, rules, table_->dim});
      context_.meter.count_by_tier(bags.ids.size);
      return lookup_result{};
    });
  }

  lookup_result fetch(const bag_batch& bags, cuda_stream stream, const id_rules& rules, bool is_pooled) {
    return counted(bags.ids().size(), [&, this] {
      const id_resolver resolver(effective_rules(rules), table_->rows, is_pooled);
      return served(bags.ids(), resolver, {miss_rules{}}, [&, this](const fetch_terms& /*terms*/) {
        return engine_->fetch(checked_bags(bags, reduction::sum), resolver, stream);
      });
    });
  }

  void decode(reduction op, const output_matrix& out) {
    named([&, this] { engine_->decode(op, out); });
  }

  lookup_result wait() {
    const lookup_result found =
        named([&, this] { return context_.meter.counting_errors([&, this] { return engine_->wait(); }); });
    context_.meter.count_from_gpu(found);
    return found;
  }

  /// Begins the next lookup, which has these ids and rules, unless the engine is cancelled first.
  void start(index_span ids, reduction op, const id_rules& rules) {
    named([&, this] {
      context_.meter.counting_errors(
          [&, this] { engine_->start(ids, {effective_rules(rules), table_->rows, op != reduction::gather}); });
    });
  }

  [[nodiscard]] lookup_meter& meter() { return context_.meter; }

 private:
  [[nodiscard]] id_rules effective_rules(const id_rules& rules) const {
    return rules_for(*table_, rules, context_.changes);
  }

  /// Runs `work`, and reports the ids that are bad or have no row.
  template <class Work>
  lookup_result served(index_span ids, const id_resolver& resolver, fetch_terms terms, Work work) {
    if (!terms.adds_to_mask) begin_misses(terms.misses, ids.size(), table_->dim);
    const std::span<const std::size_t> absent = absent_.find(ids, resolver, terms.misses);
    if (!terms.misses.default_row.empty()) terms.defaulted = absent;
    lookup_result result = work(terms);
    result.bad_ids += resolver.report_bad_ids(ids);
    result.missing += absent.size();
    context_.meter.count_by_tier(ids, resolver);
    return result;
  }

  lookup_result look_up(const bag_batch& bags, reduction op, const output_matrix& out, const id_rules& rules,
                        const fetch_terms& terms) {
    const lookup request(bags, op, out, rules, table_->rows, table_->dim);
    return served(bags.ids(), request.resolver, terms,
                  [&, this](const fetch_terms& all) { return engine_->run(request, all); });
  }

  // In this order, so that the engine ends its work before the rows go.
  std::shared_ptr<const snapshot> table_;
  reader_context context_;
  reader_options options_;
  std::unique_ptr<engine> engine_;
  absent_ids absent_;
  std::shared_ptr<prefetch_pool> prefetches_;
};

}  // namespace embshard::detail
