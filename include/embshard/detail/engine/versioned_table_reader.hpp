// The state behind a `reader`: chooses the version of each lookup, and holds it for as long as the lookup needs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "embshard/detail/engine/table_reader.hpp"
#include "embshard/detail/engine/versioned_reader.hpp"

namespace embshard::detail {

class versioned_table_reader : public versioned_reader<table_reader> {
 public:
  explicit versioned_table_reader(std::unique_ptr<table_reader> fixed) { bound = std::move(fixed); }

  versioned_table_reader(std::shared_ptr<version_registry> registry, std::string name, const reader_options& options)
      : name_(std::move(name)), options_(options) {
    pin.emplace(std::move(registry));
    refresh();
  }

  /// Runs `work(table_reader&)` on the current version. That of a fetched batch stays held afterwards.
  template <class Work>
  lookup_result at_current(Work work, bool is_fetch = false) {
    if (!pin) return work(*bound);
    pin_guard guard(&*pin);
    follow();
    const lookup_result result = stamped(work(*bound));
    if (is_fetch) guard.keep();
    holds_fetched_ = is_fetch;
    return result;
  }

  std::uint64_t refresh() {
    return at_current([](table_reader& /*rows*/) { return lookup_result{}; }).version;
  }

  prefetch_ticket prefetch(const bag_batch& bags, const id_rules& rules, bool is_pooled) {
    while (true) {
      prefetch_ticket ticket = bound->take_job(pin ? pin->registry() : nullptr);
      if (!pin || ticket.job().hold_version_of(index_, *loaded_)) {
        bound->start(ticket.job(), bags, rules, is_pooled);
        return ticket;
      }
      refresh();
    }
  }

  lookup_result consume(prefetch_job& job, reduction op, const output_matrix& out, const miss_rules& misses) {
    const auto run = [&](table_reader& rows) { return rows.run(job, op, out, misses); };
    const bool is_of_this_model = pin && job.registry() == pin->registry().get() && job.table().name == name_;
    if (is_of_this_model) refresh();
    if (&job.table() == &bound->table()) {
      version = job.version();
      return stamped(run(*bound));
    }
    if (is_of_this_model) {
      // The table was moved or replaced meanwhile. The job holds the old shards.
      table_reader old({std::shared_ptr<void>(), &job.table()}, options_);
      lookup_result result = run(old);
      add_to(result, old.wait());
      version = job.version();
      return stamped(result);
    }
    fail(errc::invalid_argument, "table '", bound->table().name, "': the batch was prefetched from another table, '",
         job.table().name, "'");
  }

 private:
  void follow() {
    if (std::exchange(holds_fetched_, false)) bound->get_engine().cancel();
    const model_version& current = pin->hold();
    if (index_ >= current.tables.size() || current.tables[index_].table != loaded_) bind_to(current);
    bound->use_changes(&current.tables[index_].changes);
    version = current.number;
  }

  [[gnu::cold]] void bind_to(const model_version& current) {
    const auto found = std::find_if(current.tables.begin(), current.tables.end(),
                                    [&, this](const table_version& entry) { return entry.table->name == name_; });
    if (found == current.tables.end()) fail(errc::not_found, "the collection has no table '", name_, "'");
    if (bound != nullptr && bound->get_engine().is_captured()) {
      fail(errc::invalid_argument, "table '", name_,
           "': it was moved or replaced since a graph captured this reader; make a new reader, and capture again");
    }
    rebind(std::make_unique<table_reader>(found->table, options_));
    loaded_ = found->table;
    index_ = static_cast<std::size_t>(found - current.tables.begin());
  }

  std::string name_;
  reader_options options_;
  std::shared_ptr<const snapshot> loaded_;  ///< With all its copies.
  std::size_t index_ = 0;
  bool holds_fetched_ = false;
};

}  // namespace embshard::detail
