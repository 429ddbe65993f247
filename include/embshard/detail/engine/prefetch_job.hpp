// The state behind a `prefetched` batch, and a reader's pool of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/engine/absent_ids.hpp"
#include "embshard/detail/engine/host_staging.hpp"
#include "embshard/detail/engine/versions.hpp"

namespace embshard::detail {

/// A copy of a batch, with a queue and staging of its own, so that it depends on no reader and no cache.
class prefetch_job {
 public:
  prefetch_job(const snapshot& table, const reader_options& options, const std::shared_ptr<version_registry>& registry)
      : table_(table), context_{nullptr, {options.stats, table}}, copies_(options.memory) {
    if (registry != nullptr) pin_.emplace(registry);
    copies_.reserve(bytes_for(options.max_ids, options.max_bags + 1, options.max_ids));
    if (!table.has_storage()) return;
    staging_.emplace(table,
                     read_context{.io = options.io, .memory = options.memory, .state = {.is_for_prefetches = true}},
                     context_, options.max_ids);
  }

  /// Holds the current version until the job is given back. False if that has another load of the table.
  bool hold_version_of(std::size_t index, const snapshot& loaded) {
    const model_version& current = pin_->hold();
    if (index >= current.tables.size() || current.tables[index].table.get() != &loaded) return false;
    context_.changes = &current.tables[index].changes;
    version_ = current.number;
    return true;
  }

  void start(const bag_batch& bags, const id_rules& rules, bool is_pooled) {
    copy(checked_bags(bags, reduction::sum));
    rules_ = rules;
    is_pooled_ = is_pooled;
    failure_ = nullptr;
    context_.meter.count_hits();
    const id_resolver resolver(rules_for(table_, rules, context_.changes), table_.rows, is_pooled);
    resolver.note_bad_id();
    bad_ids_ = resolver.report_bad_ids(bags_.ids());
    if (staging_) staging_->submit(bags_.ids(), resolver, false);
  }

  bool wait(deadline limit) {
    if (!staging_ || failure_) return true;
    try {
      return staging_->fetcher().wait(limit);
    } catch (...) {
      failure_ = std::current_exception();
      return true;
    }
  }

  /// For the lookup that consumes it, which lends its threads. Throws what polling has met.
  host_staging* claim(executor_ref threads) {
    if (failure_) std::rethrow_exception(failure_);
    if (!staging_) return nullptr;
    staging_->context().threads = threads;
    return &*staging_;
  }

  void finish() noexcept {
    if (staging_) {
      staging_->fetcher().finish();
      staging_->context().threads = {};
    }
    if (pin_) pin_->release();
  }

  [[nodiscard]] const version_registry* registry() const { return pin_ ? pin_->registry().get() : nullptr; }
  [[nodiscard]] const table_changes* changes() const { return context_.changes; }
  [[nodiscard]] const lookup_meter& meter() const { return context_.meter; }
  [[nodiscard]] std::uint64_t version() const { return version_; }

  [[nodiscard]] const snapshot& table() const { return table_; }
  [[nodiscard]] const bag_batch& bags() const { return bags_; }
  [[nodiscard]] const id_rules& rules() const { return rules_; }
  [[nodiscard]] bool is_pooled() const { return is_pooled_; }
  [[nodiscard]] std::size_t bad_ids() const { return bad_ids_; }

 private:
  static std::size_t bytes_for(std::size_t ids, std::size_t bounds, std::size_t weights) {
    return (ids + bounds) * sizeof(std::int64_t) + weights * sizeof(float);
  }

  void copy(const bag_batch& bags) {
    copies_.reserve(bytes_for(bags.ids().size(), bags.bounds().size(), bags.weights().size()));
    auto* next = reinterpret_cast<std::int64_t*>(copies_.data());
    const auto widened = [&](index_span values) {
      for (std::size_t i = 0; i < values.size(); ++i) next[i] = values[i];
      return std::span(std::exchange(next, next + values.size()), values.size());
    };
    const index_span ids = widened(bags.ids());
    const index_span bounds = widened(bags.bounds());
    const std::span weights(reinterpret_cast<float*>(next), bags.weights().size());
    std::copy(bags.weights().begin(), bags.weights().end(), weights.begin());
    bags_ = bags.grouped_by() == bag_batch::grouping::fixed     ? bag_batch::fixed(ids, bags.length(0), weights)
            : bags.grouped_by() == bag_batch::grouping::lengths ? bag_batch::from_lengths(ids, bounds, weights)
                                                                : bag_batch(ids, bounds, weights);
  }

  const snapshot& table_;
  std::optional<version_pin> pin_;
  std::uint64_t version_ = 0;
  reader_context context_;
  buffer<std::byte> copies_;
  bag_batch bags_ = {{}, {}};
  id_rules rules_;
  bool is_pooled_ = false;
  std::size_t bad_ids_ = 0;
  std::exception_ptr failure_;
  std::optional<host_staging> staging_;
};

/// One reader's idle jobs. It has as many as were ever pending at once.
class prefetch_pool {
 public:
  prefetch_pool(std::shared_ptr<const snapshot> table, const reader_options& options,
                std::shared_ptr<memory_accounts> accounts, std::shared_ptr<version_registry> registry)
      : table_(std::move(table)), accounts_(std::move(accounts)), registry_(std::move(registry)), options_(options) {}

  std::unique_ptr<prefetch_job> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++jobs_);
      return std::make_unique<prefetch_job>(*table_, options_, registry_);
    }
    std::unique_ptr<prefetch_job> job = std::move(idle_.back());
    idle_.pop_back();
    return job;
  }

  void give_back(std::unique_ptr<prefetch_job> job) noexcept {
    job->finish();
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(job));
  }

 private:
  std::shared_ptr<const snapshot> table_;
  std::shared_ptr<memory_accounts> accounts_;
  std::shared_ptr<version_registry> registry_;
  reader_options options_;
  std::mutex mutex_;
  std::size_t jobs_ = 0;
  std::vector<std::unique_ptr<prefetch_job>> idle_;
};

}  // namespace embshard::detail
