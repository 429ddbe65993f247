// A batch on its way through a list of features: bound, staged and then reduced. A reader has one for its own calls,
// and each prefetch is another.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/cpu/copy_rows.hpp"
#include "embshard/detail/cpu/reduce.hpp"
#include "embshard/detail/engine/background_work.hpp"
#include "embshard/detail/engine/gpu_steps.hpp"

namespace embshard::detail {

class staged_batch {
 public:
  staged_batch(const shared_features& list, const staging_options& options)
      : model_(*list, options), bound_(model_.context().memory) {
    rebind(list);
  }
  staged_batch(const staged_batch&) = delete;
  staged_batch& operator=(const staged_batch&) = delete;
  ~staged_batch() { finish(); }

  [[nodiscard]] open_model& model() { return model_; }
  [[nodiscard]] const open_model& model() const { return model_; }
  [[nodiscard]] bound_batch& bound() { return bound_; }
  [[nodiscard]] batch_tally& tally() { return tally_; }
  [[nodiscard]] gpu_steps& gpus() { return gpus_; }

  /// Serves `list` from now on. It keeps its queue, its scratch, and the features whose tables have not changed.
  [[gnu::cold]] void rebind(const shared_features& list) {
    open_model::draft next = model_.prepare(list);
    due_.reserve(next.strips.size());
    gpus_.reserve(next.has_rows_on_gpus || !next.gpus.empty() ? next.features.size() : 0);
    bound_.list(*list, model_.options().reader, model_.options().is_prefetch);
    model_.commit(std::move(next), [&, this](std::size_t i) { return &bound_.remaining(i); });
    rules_are_for_.reset();
    version_serial = 0;
    model_.reserve_for_largest_batch();
  }

  /// For a live model. `changes_of(table)` is what a version adds to the shards, and must stay valid while it is used.
  void use_changes(function_ref<const table_changes*(std::size_t)> changes_of) {
    for (std::size_t i = 0; i < model_.size(); ++i) model_[i].changes = changes_of(model_.listed(i).table);
    rules_are_for_.reset();
    for (const open_gpu& gpu : model_.gpus()) gpu.backend->follow_changes();
  }

  void bind(const bag_batch& bags, reduction op, const id_rules& rules) {
    bound_.bind(bags, op);
    model_[0].use_rules(rules, op != reduction::gather, saw_bad_id_);
  }

  void bind(const keyed_batch& batch, keyed_call call) {
    bound_.bind(batch, call);
    if (rules_are_for_ == call) return;
    rules_are_for_.reset();
    for (std::size_t i = 0; i < model_.size(); ++i)
      tally_.of_feature(i, [&, this] {
        model_[i].use_rules(model_.listed(i).rules, bound_.op_of(i) != reduction::gather, saw_bad_id_);
      });
    rules_are_for_ = call;
  }

  /// Resolves the ids that need it, probes the caches, and starts all reads.
  void stage() {
    stage_window({0, ~std::size_t{0}}, !model_.options().is_prefetch);
    for (const std::size_t i : model_.with_owners()) {
      if (is_summed_by_owners(model_, bound_, i))
        tally_.of_feature(
            i, [&, this] { model_[i].owners->start(bound_.bags_of(i), model_[i].resolver, model_[i].changes); });
    }
  }

  /// Stages a batch that outlasts the call, and throws for a bad id now.
  void prefetch() {
    bound_.keep();
    for (std::size_t i = 0; i < model_.size(); ++i) {
      model_[i].meter.count_hits();
      if (check_ids(i) == 0) model_[i].resolver.forget_bad_ids();
    }
    model_.context().state.mapped_rows_asked = 0;
    stage();
    read_on_in_background();
  }

  /// Takes in reads until `limit`, and returns whether all have ended. A failure is kept for `reduce`.
  bool wait(deadline limit) {
    if (limit == at_once && background_ && background_->is_running()) return false;
    take_from_background();
    if (take_in(limit, true)) return true;
    read_on_in_background();
    return false;
  }

  /// A prefetch needs this before any step but `wait` and `finish`.
  void take_from_background() noexcept {
    if (background_) background_->take_back();
  }

  /// Fills the outputs. `reducer` lends its GPUs and its meters; it is this one's model, or one of the same features.
  lookup_result reduce(const batch_outputs& out, const miss_rules& misses, open_model& reducer, executor_ref threads) {
    if (failure_) std::rethrow_exception(failure_);
    bound_.place(out, [this](std::size_t i) { return is_summed_by_owners(model_, bound_, i); });
    begin(misses);
    read_with(threads);
    if (bound_.space() == memory_space::device) gpus_.check_has_all(reducer);
    if (!reducer.gpus().empty()) gpus_.reduce(out, misses, reducer);
    for (const std::size_t i : model_.with_owners()) {
      if (is_summed_by_owners(model_, bound_, i))
        tally_.of_feature(i, [&, this] { reduce_at_owners(i, bound_.misses_of(i, misses), reducer); });
    }
    due_.clear();
    detail::reduce(bound_.all(), model_.unstaged_strips(), threads);
    for (const std::size_t i : model_.with_staging())
      tally_.of_feature(i, [&, this] { reduce_as_rows_come(i, bound_.misses_of(i, misses), reducer, threads); });
    reduce_due(threads);
    bound_.spreader().spread(threads, [&, this](std::size_t i, auto... rows) {
      tally_.of_feature(i, [&] { reducer.gpu_of(i).upload(rows...); });
    });
    return report(reducer);
  }

  /// The same for a table's gather of rows that stay encoded.
  lookup_result copy(std::span<std::byte> out, row_layout layout, const miss_rules& misses, open_model& reducer,
                     executor_ref threads) {
    if (failure_) std::rethrow_exception(failure_);
    open_feature& only = model_[0];
    const snapshot& table = *only.table;
    const index_span ids = bound_.all().ids();
    const row_slots slots = checked_slots(out, layout, table.format.size(table.dim), ids.size());
    begin(misses);
    read_with(threads);
    if (reducer[0].is_on_gpu()) {
      if (ids.size() != 0) gpus_.copy(slots, misses, reducer);
      return report(reducer);
    }
    if (only.is_staged) only.fetcher->collect(ids.size(), misses), tally_.note(0, only.fetcher->result(), reducer);
    const band* columns = table.bands.data();
    for (const strip& each : only.strips) {
      if (each.column_in_band == 0)
        copy_band(ids, slots, each, table.format.code_bytes(each.column), columns++->size, threads);
    }
    return report(reducer);
  }

  /// A table's gather of rows that stay encoded, whole.
  lookup_result copy(index_span ids, std::span<std::byte> out, row_layout layout, const id_rules& rules,
                     const miss_rules& misses) {
    return run(&model_, [&, this] {
      bind(bag_batch::fixed(ids, 1), reduction::gather, rules);
      stage();
      return copy(out, layout, misses, model_, model_.context().threads);
    });
  }

  /// Stages a bound batch on the GPU, where it stays for `decode`.
  lookup_result fetch(cuda_stream stream) {
    return gpus_.fetch(stream, [this] { return report(model_); });
  }

  /// Reads the rows of a bound batch into the caches, a few thousand of each feature at a time.
  lookup_result warm(deadline limit) {
    const warming_scope warming(model_.context());
    const miss_rules misses{.until = limit, .late = on_miss::fill};
    const std::size_t step = model_.options().reader.max_ids != 0 ? model_.options().reader.max_ids : 4096;
    std::size_t longest = 0;
    for (std::size_t i = 0; i < model_.size(); ++i) {
      tally_.total.bad_ids += check_ids(i);
      longest = std::max(longest, bound_.ids_of(i).size());
    }
    for (index_range window{0, step}; window.begin < longest; window = {window.end, window.end + step}) {
      const bool is_late = has_passed(limit);
      if (!is_late) stage_window(window, false);
      for (std::size_t i = 0; i < model_.size(); ++i) {
        open_feature& each = model_[i];
        const index_span ids = ids_within(i, window);
        if (ids.size() == 0 || (!each.is_on_gpu() && !each.table->has_storage())) continue;
        const auto collect = [&] { return each.fetcher->collect(ids.size(), misses), each.fetcher->result(); };
        add_to(tally_.total, is_late            ? lookup_result{.missing = ids.size()}
                             : each.is_on_gpu() ? gpus_.warm(i, ids, misses)
                                                : tally_.of_feature(i, collect));
      }
      finish_fetchers();
    }
    return tally_.total;
  }

  /// Ends the batch, however far it has got.
  void finish() noexcept {
    take_from_background();
    finish_fetchers();
    for (const std::size_t i : model_.with_owners()) model_[i].owners->cancel();
    for (std::size_t i = 0; saw_bad_id_.is_raised() && i < model_.size(); ++i) model_[i].resolver.forget_bad_ids();
    saw_bad_id_ = {}, tally_.clear();
    if (failure_) failure_ = nullptr;
    if (model_.options().is_prefetch) model_.context().threads = model_.own_threads();
  }

  /// Runs the steps of a call, and then ends the batch. Errors name the table, and with a `reducer` the call is counted
  /// in its statistics.
  template <class Steps>
  lookup_result run(open_model* reducer, Steps steps) {
    const finisher guard{*this};
    if (reducer == nullptr || reducer->options().reader.stats == nullptr) return named(steps);
    const timed_range range(*reducer->options().reader.stats, model_.name());
    try {
      const lookup_result result = named(steps);
      const std::uint64_t time = range.nanoseconds();
      for (std::size_t i = 0; i < model_.size(); ++i) {
        if (bound_.is_active(i) || model_.list()->is_table) tally_.meter_of(i, *reducer).count_call(time);
      }
      return result;
    } catch (...) {
      if (lookup_meter* meter = tally_.count_error(*reducer)) meter->count_call(range.nanoseconds());
      throw;
    }
  }

  /// A table's lookup, whole.
  lookup_result look_up(const bag_batch& bags, reduction op, const output_matrix& out, const id_rules& rules,
                        const miss_rules& misses) {
    return run(&model_, [&, this] {
      bind(bags, op, rules);
      stage();
      return reduce({out}, misses, model_, model_.context().threads);
    });
  }

  /// A collection's lookup, whole. `between` runs once all reads have been asked for, before any is waited for.
  template <class Between>
  lookup_result look_up(const keyed_batch& batch, keyed_call call, const batch_outputs& out, const miss_rules& misses,
                        Between between) {
    return run(&model_, [&, this] {
      bind(batch, call);
      stage();
      between();
      return reduce(out, misses, model_, model_.context().threads);
    });
  }

  /// A collection's features name themselves, in `batch_tally`.
  template <class Work>
  auto named(Work work) const -> decltype(work()) {
    return model_.list()->is_table ? naming_table(model_.name(), work) : work();
  }

  std::optional<version_pin> pin;  ///< Of a live model: holds the version that the batch reads.
  std::uint64_t version = 0, version_serial = 0;

 private:
  /// Ids and bags that are pooled between two looks at the drive: some tens of microseconds, so that its queue lasts.
  static constexpr std::size_t block_work = 2048;
  /// A cache probe costs as much as reducing this many columns.
  static constexpr std::size_t probe_columns = 64;

  /// How long a thread in the background waits for reads before it looks whether the batch is wanted back.
  static constexpr std::chrono::microseconds background_step{250};

  struct finisher {
    staged_batch& batch;
    ~finisher() { batch.finish(); }
  };

  /// Unless it `visits_all` features, it stops at the first that is not ready by `limit`.
  bool take_in(deadline limit, bool visits_all) noexcept {
    bool is_ready = true;
    try {
      for (const std::size_t i : model_.with_staging()) {
        if (!failure_ && model_[i].is_staged && (is_ready || visits_all))
          is_ready &= tally_.of_feature(i, [&, this] { return model_[i].fetcher->wait(limit); });
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
    return is_ready || failure_;
  }

  void read_on_in_background() {
    const std::optional<executor_ref>& threads = model_.options().reader.prefetch_threads;
    if (!threads || model_.with_staging().empty()) return;
    // A wait that runs out starts no more reads, and a poll does.
    if (!background_)
      background_.emplace(
          [this] { return take_in(deadline::clock::now() + background_step, false) || take_in(at_once, false); });
    background_->hand_to(*threads);
  }

  void read_with(executor_ref threads) {
    if (threads.concurrency() > model_.context().threads.concurrency()) model_.context().threads = threads;
  }

  [[nodiscard]] index_span ids_within(std::size_t i, index_range window) const {
    const index_span ids = bound_.ids_of(i);
    const std::size_t first = std::min(window.begin, ids.size());
    return ids.subspan(first, std::min(window.end, ids.size()) - first);
  }

  std::size_t check_ids(std::size_t i) {
    if (model_[i].virtual_ids && model_[i].virtual_ids->takes_any_id()) return 0;
    model_[i].resolver.note_bad_id();
    return tally_.of_feature(i, [&, this] { return model_[i].resolver.report_bad_ids(bound_.ids_of(i)); });
  }

  void stage_window(index_range window, bool borrows) {
    if (model_.with_staging().empty()) return;
    std::size_t bytes = 0, ids = 0;
    for (const std::size_t i : model_.with_staging()) {
      open_feature& each = model_[i];
      const index_span own = ids_within(i, window);
      // Where nothing has to be fetched and the rows are evenly spaced, they are read as on the cpu tier.
      const std::optional<host_rows> dense =
          borrows && each.table->ids == nullptr ? each.fetcher->dense_view_for(own) : std::nullopt;
      each.aim_strips(dense);
      each.is_staged = !dense && bound_.is_active(i) && !is_summed_by_owners(model_, bound_, i);
      if (each.is_staged)
        bytes += tally_.of_feature(i, [&] { return each.fetcher->reserve(own.size()); }), ids += own.size();
    }
    model_.scratch().reset(bytes);
    for_each_staged([&, this](std::size_t i, row_fetcher& rows) {
      rows.start(ids_within(i, window), bound_.positions_of(i).begin, borrows);
    });

    // A task probes the pieces that start within its part of the ids.
    const executor_ref threads = model_.options().reader.cpu.threads;
    const std::size_t tasks = task_count(ids, probe_columns, threads);
    threads.run(tasks, [&, this](std::size_t task) {
      const index_range own{ids * task / tasks, ids * (task + 1) / tasks};
      std::size_t start = 0;
      for_each_staged([&, this](std::size_t i, row_fetcher& rows) {
        for (std::size_t piece = 0; piece < rows.pieces(); ++piece) {
          if (own.contains(start + piece * band_fetcher::piece_ids)) rows.probe(piece);
        }
        start += ids_within(i, window).size();
      });
    });
    for_each_staged([&, this](std::size_t i, row_fetcher& rows) { tally_.of_feature(i, [&] { rows.ask(); }); });
  }

  template <class Work>
  void for_each_staged(Work work) {
    for (const std::size_t i : model_.with_staging()) {
      if (model_[i].is_staged) work(i, *model_[i].fetcher);
    }
  }

  void finish_fetchers() noexcept {
    for_each_staged([this](std::size_t i, row_fetcher& rows) { rows.finish(), model_[i].is_staged = false; });
  }

  void begin(const miss_rules& misses) const {
    const bool is_table = model_.list()->is_table;
    if (!is_table && !misses.default_row.empty())
      fail(errc::invalid_argument, "a collection takes its default rows from its tables");
    begin_misses(misses, bound_.all().ids().size(), is_table ? model_[0].table->dim : 0);
  }

  void reduce_at_owners(std::size_t i, const miss_rules& misses, open_model& reducer) {
    if (misses.until != no_deadline || !misses.mask.empty())
      fail(errc::unsupported, "pooling at the owner takes no deadline and gives no miss mask");
    open_feature& each = model_[i];
    tally_.note(
        i, each.owners->finish(bound_.bags_of(i), bound_.op_of(i), each.resolver, misses.absent, bound_.output_of(i)),
        reducer);
    bound_.remaining(i).range = {};
  }

  /// Strips gather in `due_` for as long as their rows are there. They are reduced before any wait, and while later
  /// reads are in flight.
  void reduce_as_rows_come(std::size_t i, const miss_rules& misses, open_model& reducer, executor_ref threads) {
    open_feature& each = model_[i];
    feature_bags& remaining = bound_.remaining(i);
    if (bound_.is_active(i)) each.fetcher->check_deadline(misses.until);
    if (remaining.range.bags() == 0) return;
    const bag_batch bags = remaining.op == reduction::gather ? bag_batch::fixed(bound_.all().ids(), 1) : bound_.all();
    const bag_cursor end = remaining.range.end;
    const std::size_t first = remaining.range.begin.position, ids = remaining.range.ids();
    while (true) {
      if (each.is_staged && (due_.empty() || !each.fetcher->poll(misses))) {
        reduce_due(threads);
        const bag_cursor next =
            seek(bags, remaining.range.begin, std::min(remaining.range.begin.work() + block_work, end.work()));
        if (each.fetcher->collect(next.position - first, misses) != ids) remaining.range.end = next;
      }
      for (const strip& columns : each.strips) due_.push_back(&columns);
      if (remaining.range.end.bag == end.bag) break;
      reduce_due(threads);
      remaining.skip_to(std::exchange(remaining.range.end, end));
    }
    if (each.is_staged) tally_.note(i, each.fetcher->result(), reducer);
  }

  void reduce_due(executor_ref threads) {
    detail::reduce(bound_.all(), due_, threads);
    due_.clear();
  }

  /// Counts the bad ids, or throws for the first.
  lookup_result report(open_model& reducer) {
    for (std::size_t i = 0; saw_bad_id_.is_raised() && i < model_.size(); ++i)
      tally_.note(
          i,
          {.bad_ids = tally_.of_feature(i, [&, this] { return model_[i].resolver.report_bad_ids(bound_.ids_of(i)); })},
          reducer);
    for (std::size_t i = 0; reducer.options().reader.stats != nullptr && i < model_.size(); ++i) {
      lookup_meter& meter = tally_.meter_of(i, reducer);
      if (&meter != &model_[i].meter && reducer[i].table == model_[i].table) meter.take_misses_of(model_[i].meter);
      meter.count_ids(bound_.ids_of(i), model_[i].terms());
    }
    return tally_.total;
  }

  open_model model_;
  bound_batch bound_;
  batch_tally tally_{model_};
  std::optional<keyed_call> rules_are_for_;
  std::vector<const strip*> due_;
  gpu_steps gpus_{model_, bound_, tally_};

  // Of the batch under way:
  shared_flag saw_bad_id_;
  std::exception_ptr failure_;
  std::optional<background_work> background_;
};

}  // namespace embshard::detail
