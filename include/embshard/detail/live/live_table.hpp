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

#include "embshard/detail/live/patched_shard.hpp"
#include "embshard/detail/live/row_marks.hpp"
#include "embshard/detail/live/staged_rows.hpp"
#include "embshard/detail/load/loading.hpp"
#include "embshard/detail/load/model.hpp"
#include "embshard/detail/load/source_stamp.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"
#include "embshard/detail/os/write_times.hpp"

namespace embshard::detail {

/// A table as it was loaded.
struct loaded_table {
  std::shared_ptr<const snapshot> shards;
  table_use use;
  table_schema schema;
  matrix_source origin;                    ///< Without its `read`, since what that refers to may be gone.
  std::vector<system::file_stamp> stamps;  ///< Of the files of `origin`, at that time.
  bool differs_from_files = false;         ///< Whether `read` was seen to give other rows than they have.

  loaded_table(std::shared_ptr<const snapshot> loaded, table_use its_use, const table_recipe& recipe)
      : shards(std::move(loaded)),
        use(std::move(its_use)),
        schema{shards->name, shards->dim, shards->format, recipe.encoders,
               use.rules.pruning.id_count(lease(shards).id_count())},
        origin{recipe.source.name,   recipe.source.rows, recipe.source.dim, recipe.source.format, {},
               recipe.source.stored, recipe.source.ids} {
    for_each_file([this](const system::file& file) { stamps.push_back(system::settled_stamp(file)); });
  }

  /// For a table that may move, while its source's `read` is still there.
  void compare_with_files(const matrix_source& source) {
    try {
      differs_from_files = source.format.name == schema.format.name && differs_from_stored(source, {0, source.rows});
    } catch (const error&) {
      differs_from_files = true;  // The table has its rows, so only such a move need fail.
    }
  }

  /// One of the source's files that may have been written to since, or empty.
  [[nodiscard]] std::string rewritten_file() const {
    std::string path;
    const system::file_stamp* then = stamps.data();
    for_each_file([&](const system::file& file) {
      if (!system::is_unwritten_since(file, *then++)) path = file.path();
    });
    return path;
  }

 private:
  void for_each_file(function_ref<void(const system::file&)> visit) const {
    if (origin.stored == nullptr) return;
    for (const row_run& run : origin.stored->runs) visit(*run.file);
    for (const row_run& run : origin.stored->param_runs) visit(*run.file);
  }
};

inline void check_routable(const std::string& table, const id_map& pruning) {
  if (!pruning.is_identity())
    fail(errc::unsupported, "table '", table, "' is pruned, so a plan does not say who has an id");
}

template <class Visit>
void for_each_copy(const snapshot& table, Visit visit) {
  visit(table);
  for (const auto& copy : table.other_copies) visit(*copy);
}

/// Gives `rows`, which ascend, their values in each shard and cache of each copy.
inline void write_shards(const snapshot& table, std::span<const std::uint64_t> rows, const host_rows& values) {
  std::vector<std::uint64_t> own;
  for_each_copy(table, [&](const snapshot& copy) {
    for (const band& columns : copy.bands) {
      for (const slice& part : columns.slices) {
        const auto first = std::lower_bound(rows.begin(), rows.end(), part.rows.begin);
        own.assign(first, std::lower_bound(first, rows.end(), part.rows.end));
        for (std::uint64_t& row : own) row -= part.rows.begin;
        if (own.empty()) continue;
        part.owner->write(own, values.slice(static_cast<std::size_t>(first - rows.begin()), own.size(),
                                            copy.format.code_bytes(columns.columns.begin)));
      }
    }
  });
}

class live_table {
 public:
  /// Without a directory, `site` gives it no patch.
  live_table(loaded_table loaded, std::size_t index, std::size_t max_new_ids, const patch_site& site,
             memory_limits limits)
      : loaded_(std::move(loaded)),
        index_(index),
        stored_rows_(loaded_.shards->rows),
        lasting_(std::make_shared<lasting>(loaded_.shards->ledger, name(), limits)) {
    if (is_virtual()) lasting_->new_ids.emplace(max_new_ids, lasting_->id_memory);
    if (is_virtual()) lasting_->new_rows.reserve(round_up(max_new_ids * size().total(), 16));
    room_ = lasting_->new_ids ? max_new_ids : 0;
    if (!site.directory.empty())
      lasting_->patch.emplace(site, index, patch_shape{name(), size(), stored_rows_}, loaded_.shards->ledger);
    loaded_.shards = made_live(*loaded_.shards);
  }

  [[nodiscard]] const loaded_table& loaded() const { return loaded_; }
  [[nodiscard]] const std::string& name() const { return loaded_.schema.name; }
  [[nodiscard]] row_size size() const { return loaded_.schema.size(); }
  [[nodiscard]] std::uint64_t stored_rows() const { return stored_rows_; }
  [[nodiscard]] bool is_virtual() const { return loaded_.shards->ids != nullptr; }
  [[nodiscard]] std::pmr::memory_resource* memory() const { return lasting_->update_memory; }
  [[nodiscard]] table_patch* patch() const { return lasting_->patch ? &*lasting_->patch : nullptr; }
  [[nodiscard]] std::span<const std::uint64_t> new_ids() const {
    return lasting_->new_ids ? lasting_->new_ids->ids() : std::span<const std::uint64_t>();
  }

  /// What readers are to know of the new ids, once there are `more`.
  [[nodiscard]] added_ids added(std::size_t more) const {
    if (!is_virtual()) return {};
    return {&*lasting_->new_ids, static_cast<std::int64_t>(stored_rows_),
            static_cast<std::int64_t>(new_ids().size() + more)};
  }

  [[nodiscard]] std::shared_ptr<row_layer> make_layer(std::size_t rows) const {
    struct accounted_layer {
      std::shared_ptr<lasting> accounts;
      row_layer layer;
    };
    const std::shared_ptr<accounted_layer> made(new accounted_layer{lasting_, {rows, size(), memory()}});
    return {made, &made->layer};
  }

  /// Finds the rows of `staged`. Readers see nothing of it yet.
  [[nodiscard]] table_delta resolve(const staged_rows& staged) {
    check_writable(*loaded_.shards);
    if (incoming != nullptr) check_writable(*incoming);
    id_numbers fresh(lasting_->new_ids ? staged.ids().size() : 0, memory());
    table_delta delta{index_, {}, make_layer(staged.ids().size())};
    const host_rows values = staged.values();
    for (std::size_t i = 0; i < values.count; ++i) {
      if (const std::int64_t row = row_of(staged.ids()[i], fresh); row >= 0)
        delta.rows->put(static_cast<std::uint64_t>(row), values[i]);
    }
    for (const std::uint64_t id : fresh.ids())
      delta.keys.push_back({stored_rows_ + new_ids().size() + delta.keys.size(), static_cast<std::int64_t>(id)});
    check_room(delta.keys.size());
    return delta;
  }

  void check_room(std::size_t more_ids) const {
    if (more_ids <= room_ - new_ids().size()) return;
    fail(errc::out_of_memory, "it has ", new_ids().size(), " new ids and cannot take ", more_ids,
         " more, since max_new_ids is ", room_);
  }

  /// For ids that there is room for.
  void accept(std::span<const row_key> keys) noexcept {
    for (const row_key& key : keys) lasting_->new_ids->add(static_cast<std::uint64_t>(key.id));
  }

  /// Writes a layer's rows to memory and to caches. Every reader must be taking them from the layer.
  void fold(const row_layer& layer) {
    constexpr std::size_t piece_bytes = std::size_t{1} << 20;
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
          if (row >= stored_rows_ + new_ids().size()) patch()->refuse(concat("row ", row));
          return !is_in_storage(row);
        },
        [this](std::span<const std::uint64_t> rows, const host_rows& values) { write_memory(rows, values); });
  }

  /// The same shards, with the patch over their storages, and followed by the rows of new ids.
  [[nodiscard]] std::shared_ptr<const snapshot> made_live(const snapshot& fixed) const {
    auto live = std::make_shared<snapshot>(fixed);
    live->is_live = true;
    for (auto& copy : live->other_copies) copy = made_live(*copy);
    for (band& columns : live->bands) {
      for (slice& part : columns.slices) {
        if (part.access.place != shard_place::storage || patch() == nullptr) continue;
        part.owner = std::make_shared<patched_shard>(part, columns, live->format,
                                                     std::shared_ptr<table_patch>(lasting_, patch()));
      }
      if (!is_virtual() || room_ == 0) continue;
      const host_rows rows =
          new_rows().view(lasting_->new_rows.data()).slice(0, room_, live->format.code_bytes(columns.columns.begin));
      columns.slices.push_back({{stored_rows_, stored_rows_ + room_},
                                {.place = shard_place::host, .rows = rows, .takes_writes = true},
                                lasting_,
                                live->tier_names.size()});
    }
    live->tier_names.emplace_back("added");
    live->rows += is_virtual() ? room_ : 0;
    return live;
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
    fail(errc::invalid_argument, "updates to rows on the tier '", tier, "' need a directory in live_options");
  }

  void switch_to_incoming() noexcept { loaded_.shards = std::move(incoming); }

  bool was_updated = false;
  /// During a move: the rows written since it began, and then the new shards, which take each write too.
  row_marks* touched = nullptr;
  std::shared_ptr<const snapshot> incoming;

 private:
  /// What readers share with the updater, whatever the plan. As a shard it stands for the rows of the new ids.
  struct lasting final : any_shard {
    memory_accounts accounts;
    std::pmr::memory_resource* id_memory = accounts.host(nullptr, memory_role::ids);
    std::pmr::memory_resource* update_memory = accounts.host(nullptr, memory_role::updates);
    std::optional<id_numbers> new_ids;
    buffer<std::byte> new_rows{id_memory};
    std::optional<table_patch> patch;

    lasting(const memory_ledger& ledger, const std::string& table, memory_limits limits)
        : accounts(ledger, table, {}, limits) {}

    [[nodiscard]] bool has_rows() const override { return true; }
    void append(const host_rows& /*rows*/) override {}
    shard_access seal() override { return {shard_place::host}; }
    [[nodiscard]] std::unique_ptr<any_session> open(read_context& /*context*/) const override { return nullptr; }
  };

  [[nodiscard]] row_geometry new_rows() const { return {{}, size(), room_}; }

  void restore_keys(std::span<const row_key> keys) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!is_virtual() || keys[i].row != stored_rows_ + i) patch()->refuse(concat("an id for row ", keys[i].row));
    }
    try {
      check_room(keys.size());
    } catch (const error& cause) {
      fail(cause.code(), "it cannot be reopened from '", patch()->directory(), "': ", cause.what());
    }
    accept(keys);
  }

  /// -1 for a pruned id. One that needs a number gets it in `fresh`.
  [[nodiscard]] std::int64_t row_of(std::int64_t id, id_numbers& fresh) const {
    const auto number_of = [&, this](std::int64_t key) {
      const auto word = static_cast<std::uint64_t>(key);
      if (const std::int64_t known = lasting_->new_ids->find(word); known >= 0) return known;
      if (fresh.find(word) < 0) fresh.add(word);
      return static_cast<std::int64_t>(new_ids().size()) + fresh.find(word);
    };
    if (is_virtual()) {
      const std::int64_t row = loaded_.shards->ids->map->find(id);
      return row >= 0 ? row : static_cast<std::int64_t>(stored_rows_) + number_of(id);
    }
    const std::int64_t row = loaded_.use.rules.pruning.row_of(id);
    if (row != -1 && static_cast<std::uint64_t>(row) >= stored_rows_)
      fail(errc::bad_id, "the pruning map leads id ", id, " to row ", row, ", but there are ", stored_rows_, " rows");
    return row;
  }

  void write_memory(std::span<const std::uint64_t> rows, const host_rows& values) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] >= stored_rows_) {
        new_rows().store(values.slice(i, 1), lasting_->new_rows.data(), rows[i] - stored_rows_);
      } else if (touched != nullptr) {
        touched->add(rows[i]);
      }
    }
    write_shards(*loaded_.shards, rows, values);
    if (incoming != nullptr) write_shards(*incoming, rows, values);
  }

  loaded_table loaded_;
  std::size_t index_;
  std::uint64_t stored_rows_;
  std::size_t room_ = 0;
  std::shared_ptr<lasting> lasting_;
};

}  // namespace embshard::detail
