// Loads new shards beside those in service, and switches over: for another plan, or for another model.
//
// It takes the updater's lock for one piece at a time, so updates go on meanwhile.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "embshard/detail/engine/staged_batch.hpp"
#include "embshard/detail/live/updater.hpp"

namespace embshard::detail {

/// Slows the reads of sources, so that what they become is written at no more than a rate.
class write_pacer {
 public:
  explicit write_pacer(std::size_t bytes_per_second) : rate_(static_cast<double>(bytes_per_second)) {}

  [[nodiscard]] matrix_source paced(matrix_source source, const row_format& format) {
    if (rate_ == 0 || !source.read) return source;
    const double seconds_a_byte = static_cast<double>(format.size(source.dim).total()) /
                                  static_cast<double>(source.format.size(source.dim).total()) / rate_;
    source.read = [this, seconds_a_byte, given = source](std::uint64_t first, std::span<std::byte> out) {
      const std::chrono::duration<double> cost(seconds_a_byte * static_cast<double>(out.size()));
      due_ = std::max(due_ + std::chrono::ceil<clock::duration>(cost), clock::now());
      read_checked(given, first, out);
      std::this_thread::sleep_until(due_);
    };
    return source;
  }

 private:
  using clock = std::chrono::steady_clock;

  double rate_;
  clock::time_point due_ = clock::now();
};

/// For one call of `replan` or `replace`, of which one runs at a time.
class reloader {
 public:
  reloader(updater& model, std::mutex& mutex, std::vector<erased_precision> precisions, const std::vector<place>& where,
           const reload_limits& limits)
      : model_(model),
        mutex_(mutex),
        precisions_(std::move(precisions)),
        where_(where),
        limits_(limits),
        pacer_(limits.bytes_per_second) {}

  void replan(const std::map<std::string, any_sharding>& shardings) {
    std::vector<table_config> tables;
    for (const auto& [name, sharding] : shardings) {
      const live_table& table = model_.tables()[index_of(*model_.schema(), name)];
      matrix_source source = table.loaded().origin;
      if (source.format.name != table.loaded().schema.format.name) source.stored = nullptr;
      source.format = table.loaded().schema.format;
      tables.push_back({std::move(source), {}, table.loaded().use, sharding});
    }
    for_each_checked(tables, precisions_, where_, model_.options().loading,
                     [&, this](const table_config& table, const table_recipe& recipe, const plan& layout) {
                       move(index_of(*model_.schema(), table.source.name), recipe, layout);
                     });
  }

  std::uint64_t replace(const std::vector<table_config>& configs, const std::string& tag) {
    const patch_site site = model_.next_site();
    std::vector<std::shared_ptr<const snapshot>> old;
    std::uint64_t version = 0;
    try {
      model_print print = model_.print_of(checked_origins(configs), tag);
      std::vector<live_table> tables = model_.adopt(load_all(configs), site, print.opened_at);
      for (const live_table& table : tables) {
        std::vector<std::int64_t> hot = hot_ids(table.name());
        for (std::int64_t& id : hot) id = table.is_virtual() ? table.map()->find(id) : id;
        warm(by_row(*table.loaded().shards), table.loaded().use.rules, hot, nullptr);
      }
      const std::scoped_lock lock(mutex_);
      for (const live_table& table : model_.tables()) old.push_back(table.loaded().shards);
      version = model_.switch_model(std::move(tables), site, std::move(print), revision_of(configs));
    } catch (...) {
      quietly([&, this] { model_.remove_stale_files(); });
      throw;
    }
    leaving_ = std::move(old);
    quietly([&, this] { model_.remove_stale_files(); });
    let_go_of_old();
    return version;
  }

 private:
  static constexpr std::size_t piece_rows = 4096;
  static constexpr std::chrono::milliseconds brief_wait{100};

  /// Ends a move, however it ends.
  struct move_guard {
    live_table& table;
    std::mutex& mutex;

    ~move_guard() {
      const std::scoped_lock lock(mutex);
      table.touched = nullptr, table.incoming = nullptr;
    }
  };

  /// For tidying up, which must not make a switch look as if it had failed.
  void quietly(function_ref<void()> work) noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      work();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  /// An idle reader frees the old shards itself at its next lookup. One that is at work holds a version, which only the
  /// updater can drop, so it is given longer.
  void let_go_of_old() noexcept {
    const auto are_all_current = [&, this] {
      bool is_done = false;
      quietly([&, this] { model_.versions().sweep(), is_done = !model_.versions().keeps_other_shards(); });
      return is_done;
    };
    if (!let_go_of_old(brief_wait))
      wait_until(are_all_current,
                 std::min<std::chrono::milliseconds>(model_.options().patience, std::chrono::seconds(1)));
  }

  /// Waits for readers to leave the old shards, and then frees them here, so that no lookup has to.
  bool let_go_of_old(std::chrono::milliseconds patience) noexcept {
    return wait_until(
        [&, this] {
          quietly([&, this] { model_.versions().sweep(); });
          std::erase_if(leaving_, [](const auto& shards) { return shards.use_count() == 1; });
          return leaving_.empty();
        },
        patience);
  }

  /// Refuses at once what cannot fit. Caches and maps are counted as they are allocated.
  void check_peak(const table_recipe& recipe, const plan& layout, std::map<int, std::size_t>& bytes_by_gpu) const {
    const memory_accounts accounts(recipe.loading.ledger, recipe.source.name, {}, limits_.peak);
    for (const shard& piece : layout.shards) {
      const place& at = where_[piece.tier];
      if (at.is_storage || piece.rows.empty() || piece.columns.empty()) continue;
      const index_range rows = recipe.source.ids != nullptr ? recipe.source.ids->space.rows_of(piece.rows) : piece.rows;
      bytes_by_gpu[at.gpu] += row_geometry({}, recipe.band_of(piece.columns).size, rows.size()).bytes();
      accounts.check_room(bytes_by_gpu[at.gpu], at.gpu < 0 ? memory_kind::host : memory_kind::device, at.gpu);
    }
  }

  [[nodiscard]] std::shared_ptr<const snapshot> load(const table_recipe& recipe, const matrix_source& source,
                                                     const plan& layout, bool is_updated) {
    const matrix_source paced = pacer_.paced(source, recipe.format);
    return load_table({source,
                       recipe.format,
                       recipe.encoders,
                       recipe.quantizer,
                       recipe.tier_names,
                       recipe.make_shard,
                       recipe.kernels,
                       recipe.loading,
                       limits_.peak,
                       is_updated,
                       !is_updated,
                       &paced,
                       {},
                       recipe.is_storage},
                      layout);
  }

  /// Some tiers read the source's files in place, which will not do if those have other rows.
  [[nodiscard]] std::shared_ptr<const snapshot> load_moved(const table_recipe& recipe, matrix_source source,
                                                           const plan& layout, const loaded_table& table) {
    const std::string stale = table.rewritten_file();
    if (!stale.empty() || table.differs_from_files) source.stored = nullptr;
    try {
      return load(recipe, source, layout, true);
    } catch (const error& cause) {
      if (cause.code() != errc::unsupported && cause.code() != errc::invalid_argument) throw;
      if (table.differs_from_files)
        fail(cause.code(), "its source's `read` gave other rows than its files have (", cause.what(), ")");
      if (stale.empty()) throw;
      fail(cause.code(), "'", stale, "' has changed since the table was loaded, so it is no longer a source (",
           cause.what(), ")");
    }
  }

  std::vector<table_origin> checked_origins(const std::vector<table_config>& configs) {
    std::map<int, std::size_t> bytes_by_gpu;
    std::vector<table_origin> origins;
    quietly([&, this] { model_.versions().sweep(); });
    for_each_checked(configs, precisions_, where_, model_.options().loading,
                     [&, this](const table_config& config, const table_recipe& recipe, const plan& layout) {
                       check_peak(recipe, layout, bytes_by_gpu);
                       origins.push_back(table_origin::whole(recipe, config.use.rules.pruning));
                     });
    return origins;
  }

  std::vector<loaded_table> load_all(const std::vector<table_config>& configs) {
    std::vector<loaded_table> loaded;
    for_each_checked(configs, precisions_, where_, model_.options().loading,
                     [&, this](const table_config& table, const table_recipe& recipe, const plan& layout) {
                       loaded.emplace_back(load(recipe, recipe.source, layout, false), table.use, recipe)
                           .compare_with_files(recipe.source);
                     });
    return loaded;
  }

  void move(std::size_t index, const table_recipe& recipe, const plan& layout) {
    try {
      copy_and_switch(index, recipe, layout);
    } catch (const error& cause) {
      if (cause.code() != errc::out_of_memory || leaving_.empty() || !let_go_of_old(model_.options().patience)) throw;
      copy_and_switch(index, recipe, layout);
    }
    let_go_of_old();
  }

  void copy_and_switch(std::size_t index, const table_recipe& recipe, const plan& layout) {
    live_table& table = model_.tables()[index];
    std::map<int, std::size_t> bytes_by_gpu;
    quietly([&, this] { model_.versions().sweep(); });
    check_peak(recipe, layout, bytes_by_gpu);
    const std::shared_ptr<const snapshot> old = table.loaded().shards;
    row_marks touched(table.memory());
    const move_guard guard{table, mutex_};
    {
      const std::scoped_lock lock(mutex_);
      for (const shard& piece : layout.shards) {
        if (table.was_updated && table.patch() == nullptr && where_[piece.tier].is_storage && !piece.rows.empty())
          live_table::refuse_storage(where_[piece.tier].tier);
      }
      table.touched = &touched;
    }

    // Copying goes through the caches of GPUs, and changes them.
    const std::vector<std::int64_t> hot = hot_rows(*old);
    read_context scan{.state = {.is_scanning = true}};
    staged_batch old_rows(std::make_shared<const feature_list>(features_of_table(by_row(*old))),
                          {.shared_queue = &scan});
    std::vector<std::int64_t> numbers;
    const auto read_numbered = [&, this](std::span<std::byte> out) {
      old_rows.use_changes([&, this](std::size_t /*table*/) { return &model_.current().tables[index].changes; });
      old_rows.copy(numbers, out, {}, {}, {.absent = on_miss::raise});
    };
    matrix_source source = recipe.source;
    source.read = [&, this](std::uint64_t first, std::span<std::byte> out) {
      numbers.resize(out.size() / table.size().total());
      std::iota(numbers.begin(), numbers.end(), static_cast<std::int64_t>(first));
      const std::scoped_lock lock(mutex_);
      read_numbered(out);
    };
    const std::shared_ptr<const snapshot> loaded = load_moved(recipe, std::move(source), layout, table.loaded());

    std::shared_ptr<const snapshot> incoming;
    {
      const std::scoped_lock lock(mutex_);
      incoming = table.made_live(*loaded, limits_.peak);
      if (table.was_updated) table.check_writable(*incoming);
      table.touched = nullptr, table.incoming = incoming;
    }
    touched.in_pieces([&, this](std::span<const std::uint64_t> rows) {
      const row_geometry geometry({}, table.size(), rows.size());
      std::vector<std::byte> bytes(geometry.bytes());
      const std::scoped_lock lock(mutex_);
      numbers.assign(rows.begin(), rows.end());
      read_numbered(bytes);
      write_shards(*incoming, rows, geometry.view(bytes.data()));
    });
    warm(by_row(*incoming), {}, hot, &mutex_);

    leaving_.reserve(leaving_.size() + 1);
    const std::scoped_lock lock(mutex_);
    model_.switch_shards(index);
    leaving_.push_back(old);
  }

  /// Those in its caches, the hottest first.
  std::vector<std::int64_t> hot_rows(const snapshot& table) {
    std::vector<hot_row> hot;
    for_each_copy(table, [&, this](const snapshot& copy) {
      for (const band& columns : copy.bands) {
        for (const slice& part : columns.slices) list_cached(part, hot);
      }
    });
    std::sort(hot.begin(), hot.end(),
              [](hot_row a, hot_row b) { return std::pair(b.heat, a.row) < std::pair(a.heat, b.row); });
    std::vector<std::int64_t> rows(hot.size());
    std::transform(hot.begin(), hot.end(), rows.begin(),
                   [](hot_row each) { return static_cast<std::int64_t>(each.row); });
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    return rows;
  }

  void list_cached(const slice& part, std::vector<hot_row>& hot) {
    const std::size_t first = hot.size();
    const std::scoped_lock lock(mutex_);
    part.owner->list_cached(hot);
    for (hot_row& each : std::span(hot).subspan(first)) each.row += part.rows.begin;
  }

  /// Of the table in service that has this name, if there is one.
  std::vector<std::int64_t> hot_ids(const std::string& name) {
    for (const live_table& table : model_.tables()) {
      if (table.name() != name) continue;
      std::vector<std::int64_t> hot = hot_rows(*table.loaded().shards);
      const id_map& pruning = table.loaded().use.rules.pruning;
      if ((pruning.is_identity() && !table.is_virtual()) || hot.empty()) return hot;
      std::unordered_map<std::int64_t, std::optional<std::int64_t>> id_of;
      for (const std::int64_t row : hot) id_of[row] = std::nullopt;
      const auto note = [&](std::int64_t id, auto row) {
        if (const auto found = id_of.find(static_cast<std::int64_t>(row)); found != id_of.end()) found->second = id;
      };
      pruning.for_each(note);
      std::unique_lock lock(mutex_);
      const std::shared_ptr<const id_index> map = table.map();
      lock.unlock();
      if (map != nullptr) map->for_each(note);
      std::erase_if(hot, [&](std::int64_t row) { return !id_of[row]; });
      for (std::int64_t& row : hot) row = *id_of[row];
      return hot;
    }
    return {};
  }

  /// `mutex` is for shards that the updater writes to. A row that is still in a layer goes in stale, and is mended
  /// when the layer is written out.
  static void warm(const std::shared_ptr<const snapshot>& table, const id_rules& rules,
                   std::span<const std::int64_t> ids, std::mutex* mutex) {
    const id_rules lenient{.bad_ids = on_bad_id::skip, .pruning = rules.pruning};
    for (std::size_t copy = 0; !ids.empty() && copy <= table->other_copies.size(); ++copy) {
      embshard::reader reader = lease(table).reader({.replica = copy});
      for (std::size_t first = 0; first < ids.size(); first += piece_rows) {
        const auto lock = mutex != nullptr ? std::unique_lock(*mutex) : std::unique_lock<std::mutex>();
        reader.warm(ids.subspan(first, std::min(piece_rows, ids.size() - first)), lenient);
        reader.wait();
      }
    }
  }

  updater& model_;
  std::mutex& mutex_;
  std::vector<erased_precision> precisions_;
  const std::vector<place>& where_;
  reload_limits limits_;
  write_pacer pacer_;
  std::vector<std::shared_ptr<const snapshot>> leaving_;  ///< Out of service, and perhaps still being read.
};

}  // namespace embshard::detail
