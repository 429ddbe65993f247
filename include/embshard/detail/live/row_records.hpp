// The rows and keys in a record of the journal or of a segment, as docs/file-format.md specifies them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/live/journal.hpp"
#include "embshard/detail/live/table_patch.hpp"

namespace embshard::detail {

/// What a record is to have for one table. `Source` says where a row's bytes are now.
template <class Source>
struct drafted_entries {
  struct drafted_row {
    std::uint64_t row;
    Source source;
  };
  std::vector<row_key> keys;
  std::vector<drafted_row> rows;
};

template <class Source>
using record_draft = std::map<std::size_t, drafted_entries<Source>>;

/// Writes all but the slots, and returns how many bytes those have.
template <class Source>
std::size_t write_entries(record_writer& record, const record_draft<Source>& draft, const table_patches& tables) {
  std::size_t slot_bytes = 0;
  record.number(draft.size());
  for (const auto& [table, entries] : draft) {
    record.number(table);
    record.number(entries.keys.size() * sizeof(stored_key));
    for (const row_key& key : entries.keys) {
      const stored_key stored = stored_key::of(key);
      std::memcpy(record.room(sizeof(stored)), &stored, sizeof(stored));
    }
    record.number(entries.rows.size() * sizeof(std::uint64_t));
    for (const auto& each : entries.rows) record.number(each.row);
    slot_bytes += entries.rows.size() * tables[table]->slot_bytes();
  }
  record.number(slot_bytes);
  return slot_bytes;
}

/// Orders entries by row, and keeps the last for each.
template <class Entry>
void keep_last(std::vector<Entry>& entries) {
  std::vector<std::pair<std::uint64_t, std::size_t>> order(entries.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = {entries[i].row, i};
  std::sort(order.begin(), order.end());
  std::vector<Entry> kept;
  kept.reserve(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (i + 1 == order.size() || order[i + 1].first != order[i].first) kept.push_back(entries[order[i].second]);
  }
  entries = std::move(kept);
}

/// A record of the journal. Of several entries for a row, it has the last. `mark` is as in `model_revision`.
inline record_writer update_record(std::uint64_t version, record_draft<const std::byte*> draft,
                                   const table_patches& tables, std::uint64_t mark = 0) {
  for (auto& [table, entries] : draft) keep_last(entries.keys), keep_last(entries.rows);
  record_writer record(version);
  std::byte* slot = record.room(write_entries(record, draft, tables));
  for (const auto& [table, entries] : draft) {
    const table_patch& patch = *tables[table];
    for (const auto& each : entries.rows) {
      std::memcpy(slot, each.source, patch.shape().size.total());
      patch.seal(each.row, slot);
      slot += patch.slot_bytes();
    }
  }
  if (mark != 0) record.number(mark);
  return record;
}

/// The entries of a record that was read, which must outlive this.
class record_entries {
 public:
  /// In the journal the slots are within the record, and in a segment they follow it.
  record_entries(record_reader& record, const table_patches& tables, bool has_slots) : tables_(tables) {
    std::uint64_t slot_bytes = 0;
    for (std::uint64_t left = record.number(); left != 0; --left) {
      const std::uint64_t table = record.number(), keys_at = record.offset() + 8;
      record.require(table < tables.size());
      const part& added = parts_.emplace_back(part{table, keys_at, record.bytes(), record.words()});
      record.require(added.keys.size() % sizeof(stored_key) == 0 &&
                     std::ranges::all_of(added.rows, [](std::uint64_t row) { return row < stored_key::vacant_bit; }));
      slot_bytes += added.rows.size() * tables[table]->slot_bytes();
    }
    const std::uint64_t start = has_slots ? record.offset() + 8 : record.end();
    slots_ = {start, start + slot_bytes};
    record.require((has_slots ? record.bytes().size() : record.number()) == slot_bytes);
    if (record.has_more()) mark_ = record.number();
    record.require(!record.has_more());
  }

  /// That of the delta that made it or, in a segment, the journal's history up to its version. 0 if there is none.
  [[nodiscard]] std::uint64_t mark() const { return mark_; }

  /// Where the slots are in the file.
  [[nodiscard]] index_range slots() const { return slots_; }

  /// Gives each row's number and each key with its table and its offset in the file. A table's rows come first.
  template <class TakeRow, class TakeKey>
  void for_each(TakeRow take_row, TakeKey take_key) const {
    std::uint64_t slot = slots_.begin;
    for (const part& each : parts_) {
      for (const std::uint64_t row : each.rows)
        take_row(each.table, row, std::exchange(slot, slot + tables_[each.table]->slot_bytes()));
      for (std::size_t at = 0; at < each.keys.size(); at += sizeof(stored_key))
        take_key(each.table, load_unaligned<stored_key>(&each.keys[at]).unpacked(), each.keys_at + at);
    }
  }

  /// Makes them the latest. If it throws, it can be called again.
  void place_in(const row_file& file) const {
    for_each([&, this](std::size_t table, std::uint64_t row,
                       std::uint64_t offset) { tables_[table]->place_row(row, file.place_of(offset)); },
             [&, this](std::size_t table, const row_key& key, std::uint64_t offset) {
               tables_[table]->place_key(key, file.place_of(offset));
             });
  }

 private:
  struct part {
    std::size_t table;
    std::uint64_t keys_at;
    std::span<const std::byte> keys;
    std::span<const std::uint64_t> rows;
  };

  const table_patches& tables_;
  std::vector<part> parts_;
  index_range slots_;
  std::uint64_t mark_ = 0;
};

}  // namespace embshard::detail
