// The updater's side of one table: which row an id has, and all the places that a row's new value must reach.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/added_rows.hpp"
#include "embshard/detail/live/id_changes.hpp"
#include "embshard/detail/live/loaded_table.hpp"
#include "embshard/detail/live/patched_shard.hpp"
#include "embshard/detail/live/row_marks.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"
#include "embshard/live/live_options.hpp"

namespace embshard::detail {

class live_table {
 public:
  /// Without a directory, `site` gives it no patch.
  live_table(loaded_table loaded, std::size_t index, const live_options& options, const patch_site& site)
      : loaded_(std::move(loaded)),
        index_(index),
        stored_rows_(loaded_.shards->rows),
        max_new_ids_(options.max_new_ids),
        grows_on_drive_(options.grows_on_drive),
        lasting_(std::make_shared<lasting>(loaded_.shards->ledger, name())) {
    if (loaded_.shards->ids != nullptr) {
      ids_ = std::make_unique<live_ids>(*loaded_.shards);
      lasting_->without_map.space = loaded_.shards->ids->space;
    }
    if (!site.directory.empty()) {
      const patch_shape shape{name(), size(), stored_rows_, loaded_.schema.kind == table_kind::managed};
      lasting_->patch.emplace(site, index, shape, loaded_.shards->ledger);
    }
    loaded_.shards = made_live(*loaded_.shards);
  }

  [[nodiscard]] const loaded_table& loaded() const { return loaded_; }
  [[nodiscard]] const std::string& name() const { return loaded_.schema.name; }
  [[nodiscard]] row_size size() const { return loaded_.schema.size(); }
  [[nodiscard]] std::uint64_t stored_rows() const { return stored_rows_; }
  [[nodiscard]] bool is_virtual() const { return ids_ != nullptr; }
  [[nodiscard]] bool can_grow() const { return loaded_.schema.kind == table_kind::growing; }
  /// Of a virtual table.
  [[nodiscard]] live_ids& ids() const { return *ids_; }
  /// For `table_changes`.
  [[nodiscard]] std::shared_ptr<const id_index> map() const { return is_virtual() ? ids_->map() : nullptr; }
  [[nodiscard]] std::pmr::memory_resource* memory() const { return lasting_->update_memory; }
  [[nodiscard]] table_patch* patch() const { return lasting_->patch ? &*lasting_->patch : nullptr; }

  [[nodiscard]] std::shared_ptr<row_layer> make_layer(std::size_t rows, std::size_t ids) const {
    struct accounted_layer {
      std::shared_ptr<lasting> accounts;
      row_layer layer;
    };
    const std::shared_ptr<accounted_layer> made(new accounted_layer{lasting_, {rows, size(), memory(), ids}});
    return {made, &made->layer};
  }

  /// Finds the rows of `staged`, which follows the `pending` changes. Readers see nothing of it yet.
  [[nodiscard]] table_delta resolve(const staged_rows& staged, const table_changes& pending, std::int64_t now) const {
    check_writable(*loaded_.shards);
    if (incoming != nullptr) check_writable(*incoming);
    const host_rows values = staged.values();
    if (!is_virtual()) {
      table_delta delta{index_, {}, make_layer(values.count, 0)};
      for (std::size_t i = 0; i < values.count; ++i) {
        if (const std::int64_t row = row_of(staged.ids()[i]); row >= 0)
          delta.rows->put(static_cast<std::uint64_t>(row), values[i]);
      }
      return delta;
    }
    id_changes changes =
        can_grow() ? changes_by_id(*ids_, pending, staged, now, memory()) : changes_by_row(*ids_, pending, staged, now);
    table_delta delta{index_, std::move(changes.keys), make_layer(changes.values.size(), changes.rows_of_ids.size())};
    for (const auto& [row, value] : changes.values) delta.rows->put(row, values[value]);
    for (const auto& [id, row] : changes.rows_of_ids) delta.rows->put_id(id, row);
    return delta;
  }

  /// How many rows it has beyond those of its source, once it has `keys`.
  [[nodiscard]] std::uint64_t added_rows(std::span<const row_key> keys = {}) const {
    std::uint64_t rows = is_virtual() ? ids_->rows() : stored_rows_;
    for (const row_key& key : keys) rows = std::max(rows, key.row + 1);
    return rows - stored_rows_;
  }

  /// What `max_growth_bytes` counts for each of those.
  [[nodiscard]] std::size_t added_row_bytes() const { return size().total() + (is_virtual() ? ids_->row_bytes() : 0); }

  /// Makes room for `keys`, so that `accept` and `fold` find it.
  void reserve(std::span<const row_key> keys) {
    const std::uint64_t added = added_rows(keys);
    if (added == added_rows()) return;
    if (added > max_new_ids_) {
      fail(errc::out_of_memory, "it has ", added_rows(), " new ids and cannot take ", added - added_rows(),
           " more, since max_new_ids is ", max_new_ids_);
    }
    if (added > id_index::most_rows - stored_rows_)
      fail(errc::out_of_memory, "a virtual table has up to 2^32 - 1 rows");
    ids_->reserve(stored_rows_ + added);
    for (const snapshot* shards : {loaded_.shards.get(), incoming.get()}) {
      if (shards != nullptr && chunks_of(*shards) != nullptr) chunks_of(*shards)->reserve(added);
    }
  }

  void accept(std::span<const row_key> keys) noexcept {
    for (const row_key& key : keys) ids_->accept(key);
  }

  /// Writes a layer's rows to memory and to caches, and its ids to the map. Every reader must be taking them from the
  /// layer.
  void fold(const row_layer& layer) {
    constexpr std::size_t piece_bytes = std::size_t{1} << 20;
    if (is_virtual()) ids_->fold(layer);
    const std::span<const std::uint64_t> unsorted = layer.rows();
    std::vector<std::uint32_t> order(unsorted.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return unsorted[a] < unsorted[b]; });
    const std::size_t step = std::min(order.size(), ceil_div(piece_bytes, size().total()));
    std::vector<std::byte> bytes(step * size().total());
    std::vector<std::uint64_t> rows;
    for (std::size_t first = 0; first < order.size(); first += step) {
      rows.resize(std::min(step, order.size() - first));
      const row_geometry geometry({}, size(), rows.size());
      const host_rows values = layer.values();
      for (std::size_t i = 0; i < rows.size(); ++i) {
        rows[i] = unsorted[order[first + i]];
        geometry.store(values.slice(order[first + i], 1), bytes.data(), i);
      }
      write_memory(rows, geometry.view(bytes.data()));
    }
  }

  /// Takes the keys that the store has, and gives its rows to the shards in memory, before there is any reader.
  void restore() {
    restore_keys(patch()->keys());
    if (!patch()->is_used()) return;
    was_updated = true;
    check_writable(*loaded_.shards);
    const auto is_in_storage = [&, this](std::uint64_t row) {
      bool is_everywhere = true;
      for_each_copy(*loaded_.shards, [&](const snapshot& copy) {
        for (const band& columns : copy.bands)
          is_everywhere &= columns.slice_of(row).access.place == shard_place::storage;
      });
      return is_everywhere;
    };
    patch()->read(
        [&, this](std::uint64_t row) {
          if (row >= stored_rows_ + added_rows()) patch()->refuse(concat("row ", row));
          return !is_in_storage(row);
        },
        [this](std::span<const std::uint64_t> rows, const host_rows& values) { write_memory(rows, values); });
  }

  /// The same shards, with the patch over their storages, and followed by the added rows. Those are in the patch if the
  /// plan has a storage, and otherwise in host memory. Any that a move must bring there are noted in `touched`.
  [[nodiscard]] std::shared_ptr<const snapshot> made_live(const snapshot& fixed, memory_limits limits = {}) const {
    if (!can_grow() || ((fixed.plans_storage || grows_on_drive_) && patch() != nullptr))
      return with_chunks(fixed, nullptr);
    if (const auto kept = chunks_of(*loaded_.shards)) return with_chunks(fixed, kept);
    const auto chunks = std::make_shared<row_chunks>(size(), fixed.ledger, name());
    if (added_rows() != 0)
      memory_accounts(fixed.ledger, name(), {}, limits)
          .check_room(added_rows() * size().total(), memory_kind::host, -1);
    chunks->reserve(added_rows());
    for (std::uint64_t row = stored_rows_; row < ids_->rows(); ++row) touched->add(row);
    return with_chunks(fixed, chunks);
  }

  void check_writable(const snapshot& table) const {
    for_each_copy(table, [&, this](const snapshot& copy) {
      for (const band& columns : copy.bands) {
        for (const slice& part : columns.slices) {
          const std::string_view tier = copy.tier_names[part.tier];
          if (part.access.place == shard_place::storage && patch() == nullptr) refuse_storage(tier);
          if (part.access.place != shard_place::storage && !part.access.takes_writes)
            fail(errc::unsupported, "its shards on the tier '", tier, "' have no write(), so it takes no updates");
        }
      }
    });
  }

  [[noreturn]] static void refuse_storage(std::string_view tier) {
    fail(errc::invalid_argument, "updates to rows on the tier '", tier,
         "' need a directory to be kept in, which the model was not given");
  }

  void switch_to_incoming() noexcept { loaded_.shards = std::move(incoming); }

  bool was_updated = false;
  /// During a move: the rows written since it began, and then the new shards, which take each write too.
  row_marks* touched = nullptr;
  std::shared_ptr<const snapshot> incoming;

 private:
  /// What readers share with the updater, whatever the plan.
  struct lasting {
    memory_accounts accounts;
    std::pmr::memory_resource* update_memory = accounts.host(nullptr, memory_role::updates);
    std::optional<table_patch> patch;
    virtual_index without_map = {};  ///< For snapshots, since each version says which map is its own.

    lasting(const memory_ledger& ledger, const std::string& table) : accounts(ledger, table) {}
  };

  [[nodiscard]] std::shared_ptr<const snapshot> with_chunks(const snapshot& fixed,
                                                            const std::shared_ptr<row_chunks>& chunks) const {
    auto live = std::make_shared<snapshot>(fixed);
    live->is_live = true;
    for (auto& copy : live->other_copies) copy = with_chunks(*copy, chunks);
    if (is_virtual()) live->ids = {lasting_, &lasting_->without_map};
    if (can_grow()) append_added_rows(*live, chunks);
    for (band& columns : live->bands) {
      for (slice& part : columns.slices) {
        if (part.access.place != shard_place::storage || patch() == nullptr) continue;
        part.owner = std::make_shared<patched_shard>(part, columns, live->format,
                                                     std::shared_ptr<table_patch>(lasting_, patch()));
      }
    }
    return live;
  }

  void restore_keys(std::span<const row_key> keys) {
    if (keys.empty()) return;
    if (!is_virtual() || keys.back().row >= (can_grow() ? id_index::most_rows : stored_rows_))
      patch()->refuse(concat("an id for row ", keys.back().row));
    try {
      reserve(keys);
    } catch (const error& cause) {
      fail(cause.code(), "it cannot be reopened from '", patch()->directory(), "': ", cause.what());
    }
    ids_->restore(keys, *patch());
  }

  /// Of a table that is not virtual. -1 for a pruned id.
  [[nodiscard]] std::int64_t row_of(std::int64_t id) const {
    const std::int64_t row = loaded_.use.rules.pruning.row_of(id);
    if (row != -1 && static_cast<std::uint64_t>(row) >= stored_rows_)
      fail(errc::bad_id, "the pruning map leads id ", id, " to row ", row, ", but there are ", stored_rows_, " rows");
    return row;
  }

  void write_memory(std::span<const std::uint64_t> rows, const host_rows& values) {
    // Added rows are either shared with the new shards, or read from the patch, or all marked by `made_live`.
    for (std::size_t i = 0; touched != nullptr && i < rows.size() && rows[i] < stored_rows_; ++i) touched->add(rows[i]);
    write_shards(*loaded_.shards, rows, values);
    if (incoming != nullptr) write_shards(*incoming, rows, values);
  }

  loaded_table loaded_;
  std::size_t index_;
  std::uint64_t stored_rows_;
  std::size_t max_new_ids_;
  bool grows_on_drive_;
  std::shared_ptr<lasting> lasting_;
  std::unique_ptr<live_ids> ids_;
};

}  // namespace embshard::detail
