// The updater's side of a virtual table's ids: their map, the rows that are free, and when each row was last set.
//
// A change of an id lies over the map in a layer, as a new row lies over the shards. So a freed row can go to another
// id at once: its new value is not written to any shard or cache before the readers who know the old id have ended.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/table_patch.hpp"
#include "embshard/detail/load/snapshot.hpp"

namespace embshard::detail {

/// All but the map is as of the current version. Times are in milliseconds.
class live_ids {
 public:
  /// Takes over the map of a table that has just been loaded.
  explicit live_ids(const snapshot& table)
      : ledger_(table.ledger),
        name_(table.name),
        space_(table.ids->space),
        map_(table.ids->map),
        accounts_(ledger_, name_) {
    reserve(table.rows);
    extend(table.rows);
    map_->for_each([this](std::int64_t id, std::uint64_t row) { accept({row, id}); });
  }

  [[nodiscard]] bool is_managed() const { return space_.collisions != nullptr; }
  [[nodiscard]] const std::shared_ptr<id_index>& map() const { return map_; }
  /// The source's and the added ones, whether they are free or not.
  [[nodiscard]] std::uint64_t rows() const { return rows_; }
  /// The most that it takes for a row.
  [[nodiscard]] std::size_t row_bytes() const { return keeps_times_ ? 32 : 24; }

  /// -1 if it has none. `pending` are the current version's.
  [[nodiscard]] std::int64_t row_of(std::int64_t id, const table_changes& pending) const {
    const std::optional<std::int64_t> changed = pending.row_of(id);
    return changed ? *changed : map_->find(id);
  }

  [[nodiscard]] bool is_free(std::uint64_t row) const { return (free_[row / 64] >> row % 64 & 1) != 0; }

  /// Of a managed table.
  [[nodiscard]] std::optional<std::int64_t> id_of(std::uint64_t row) const {
    return is_free(row) ? std::nullopt : std::optional(id_of_row_[row]);
  }

  /// Appends `count` rows that have no id: the lowest free ones, and then new ones.
  void list_free_rows(std::size_t count, std::vector<std::uint64_t>& listed) const {
    std::uint64_t left = std::min<std::uint64_t>(count, free_count_);
    const std::uint64_t end = rows_ + (count - left);
    for (std::size_t word = 0; left != 0; ++word) {
      for (std::uint64_t bits = free_[word]; bits != 0 && left != 0; bits &= bits - 1, --left)
        listed.push_back(word * 64 + static_cast<std::uint64_t>(std::countr_zero(bits)));
    }
    for (std::uint64_t row = rows_; row < end; ++row) listed.push_back(row);
  }

  /// Before any key. The ids of the source count as set at `opened_at`.
  void keep_times(std::int64_t opened_at) {
    times_.assign(rows_, opened_at);
    keeps_times_ = true, opened_at_ = opened_at;
  }

  /// Up to `most` of the ids that were last set at `time` or before.
  [[nodiscard]] std::vector<std::int64_t> set_by(std::int64_t time, const table_changes& pending,
                                                 std::size_t most) const {
    std::vector<std::int64_t> listed;
    pending.for_each_id(*map_, [&, this](std::int64_t id, std::uint64_t row) {
      if (times_[row] <= time && listed.size() < most) listed.push_back(id);
    });
    return listed;
  }

  /// Makes room for so many rows in all. Older versions keep the map that they have.
  void reserve(std::uint64_t rows) {
    grow(free_, ceil_div(rows, 64));
    if (keeps_times_) grow(times_, rows);
    if (is_managed()) id_of_row_.resize(rows);
    if (rows <= map_->capacity()) return;
    // No more, so that it stays within 24 bytes a row.
    const std::shared_ptr<id_index> larger = make_id_index(rows + rows * 3 / 7, ledger_, name_);
    map_->for_each([&](std::int64_t id, std::uint64_t row) { larger->add(id, row); });
    map_ = larger;
  }

  /// For a row that there is room for.
  void accept(const row_key& key) noexcept {
    extend(key.row + 1);
    if (key.is_vacant != is_free(key.row)) {
      free_[key.row / 64] ^= std::uint64_t{1} << key.row % 64;
      key.is_vacant ? ++free_count_ : --free_count_;
    }
    if (is_managed()) id_of_row_[key.row] = key.id;
    if (keeps_times_) times_[key.row] = key.updated_at != 0 ? key.updated_at : opened_at_;
  }

  /// Every reader must be taking these ids from the layer.
  void fold(const row_layer& layer) noexcept {
    // All go before any comes, since the map may have no room to spare.
    layer.for_each_id([this](std::int64_t id, std::int64_t /*row*/) { map_->erase(id); });
    layer.for_each_id([this](std::int64_t id, std::int64_t row) {
      if (row >= 0) map_->add(id, static_cast<std::uint64_t>(row));
    });
  }

  /// Takes the keys that a store has, by row, before there is any reader. There must be room for them.
  void restore(std::span<const row_key> keys, const table_patch& patch) {
    std::vector<bool> is_keyed(keys.empty() ? 0 : keys.back().row + 1);
    for (const row_key& key : keys) is_keyed[key.row] = true;
    map_->for_each([&, this](std::int64_t id, std::uint64_t row) {
      if (row < is_keyed.size() && is_keyed[row]) map_->erase(id);
    });
    for (const row_key& key : keys) {
      accept(key);
      if (key.is_vacant) continue;
      const bool is_valid = space_.id_count() == every_id || static_cast<std::uint64_t>(key.id) < space_.id_count();
      if (!is_valid || map_->find(key.id) >= 0 || (!is_managed() && !patch.has(key.row)))
        patch.refuse(concat("id ", key.id, " for row ", key.row));
      map_->add(key.id, key.row);
    }
  }

 private:
  /// By an eighth at a time, where a vector would double.
  template <class T>
  static void grow(std::pmr::vector<T>& values, std::size_t size) {
    if (size > values.capacity()) values.reserve(std::max(size, values.capacity() + values.capacity() / 8));
    if (size > values.size()) values.resize(size);
  }

  /// New rows are free.
  void extend(std::uint64_t rows) noexcept {
    for (; rows_ < rows; ++rows_, ++free_count_) free_[rows_ / 64] |= std::uint64_t{1} << rows_ % 64;
  }

  memory_ledger ledger_;
  std::string name_;
  id_space space_;
  std::shared_ptr<id_index> map_;
  memory_accounts accounts_;
  std::pmr::memory_resource* memory_ = accounts_.host(nullptr, memory_role::ids);
  std::uint64_t rows_ = 0, free_count_ = 0;
  std::pmr::vector<std::uint64_t> free_{memory_};      ///< A bit for each row.
  std::pmr::vector<std::int64_t> id_of_row_{memory_};  ///< Only of a managed table.
  std::pmr::vector<std::int64_t> times_{memory_};      ///< By row, if ids expire.
  bool keeps_times_ = false;
  std::int64_t opened_at_ = 0;
};

}  // namespace embshard::detail
