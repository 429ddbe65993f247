// From the ids of a virtual table to its rows, at one version.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "embshard/core/id_rules.hpp"
#include "embshard/detail/engine/row_layer.hpp"
#include "embshard/detail/load/snapshot.hpp"

namespace embshard::detail {

inline void check_virtual_rules(bool is_pruned, bool wraps_negative) {
  if (is_pruned) fail(errc::invalid_argument, "a virtual table takes no pruning map");
  if (wraps_negative) fail(errc::invalid_argument, "a virtual table has no end for negative ids to count from");
}

inline const id_index& map_of(const snapshot& table, const table_changes* changes) {
  const id_index* map = changes != nullptr && changes->map != nullptr ? changes->map.get() : table.ids->map.get();
  if (map == nullptr) fail(errc::invalid_argument, "the ids of a live table can be read only at one of its versions");
  return *map;
}

/// Any number of threads may use it.
class virtual_resolver {
 public:
  /// For a valid id that has no row.
  static constexpr std::int64_t absent = -3;

  /// `in_range` has the table's `id_count` for its rows, and notes the bad ids. `changes` is null in a fixed table.
  virtual_resolver(const snapshot& table, const table_changes* changes, const id_rules& rules, bool is_pooled,
                   const id_resolver& in_range)
      : table_(table),
        space_(table.ids->space),
        map_(map_of(table, changes)),
        changes_(changes != nullptr && changes->has_ids() ? changes : nullptr),
        in_range_(in_range),
        id_count_(space_.id_count()) {
    check_virtual_rules(!rules.pruning.is_identity(), rules.wraps_negative);
    if (!rules.padding_idx) return;
    const std::int64_t id =
        takes_any_id() ? *rules.padding_idx : static_cast<std::int64_t>(padding_id(*rules.padding_idx, id_count_));
    if (is_pooled) padding_ = id;
  }

  [[nodiscard]] bool takes_any_id() const { return id_count_ == every_id; }
  /// Whether a mean may have to leave some ids out.
  [[nodiscard]] bool may_pad() const { return padding_.has_value(); }

  /// Gives each of up to `id_index::most_at_once` ids a row, `absent`, or what `id_resolver` gives in place of a row.
  void resolve(index_span given, std::int64_t* rows) const {
    std::int64_t ids[id_index::most_at_once];
    const std::size_t count = given.size();
    if (given.is_wide()) {
      given.copy_to(ids);
    } else if (given.entry_bytes() == 4 && !given.is_unsigned()) {
      for (std::size_t i = 0; i < count; ++i) ids[i] = load_unaligned<std::int32_t>(given.at(i));
    } else {
      for (std::size_t i = 0; i < count; ++i) ids[i] = given[i];
    }
    map_.find_all({ids, count}, rows);
    for (std::size_t i = 0; changes_ != nullptr && i < count; ++i) rows[i] = changes_->row_of(ids[i]).value_or(rows[i]);
    for (std::size_t i = 0; i < count; ++i) {
      if (rows[i] < 0) rows[i] = without_row(takes_any_id() ? ids[i] : given[i]);
    }
    for (std::size_t i = 0; padding_ && i < count; ++i) rows[i] = ids[i] == *padding_ ? id_resolver::padded : rows[i];
  }

 private:
  [[nodiscard]] std::int64_t without_row(std::int64_t id) const {
    if (takes_any_id() || static_cast<std::uint64_t>(id) < id_count_) {
      if (space_.collisions == nullptr) return absent;
      // TorchRec divides a mean by the length that a bag had before any id was dropped.
      const std::optional<std::uint64_t> row = space_.collisions->row_for_miss(id);
      return row ? static_cast<std::int64_t>(*row) : id_resolver::skipped;
    }
    // Row 0 of a live table may be that of an id which was erased.
    return in_range_.row_of(id) == 0 && table_.rows != 0 && !table_.is_live ? 0 : id_resolver::skipped;
  }

  const snapshot& table_;
  const id_space& space_;
  const id_index& map_;
  const table_changes* changes_;  ///< Null unless some ids must not be taken from the map.
  const id_resolver& in_range_;
  std::uint64_t id_count_;
  std::optional<std::int64_t> padding_;
};

}  // namespace embshard::detail
