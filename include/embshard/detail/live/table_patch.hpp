// What the store has for one table: where the latest bytes and the latest key of each updated row are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/live/row_files.hpp"
#include "embshard/detail/live/row_index.hpp"
#include "embshard/detail/live/table_delta.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"
#include "embshard/detail/storage/table_format.hpp"

namespace embshard::detail {

/// A `row_key` as files have it.
struct stored_key {
  static constexpr std::uint64_t vacant_bit = std::uint64_t{1} << 63;

  std::uint64_t marked_row;
  std::int64_t id, updated_at;

  static stored_key of(const row_key& key) {
    return {key.row | (key.is_vacant ? vacant_bit : 0), key.id, key.updated_at};
  }
  [[nodiscard]] row_key unpacked() const {
    return {marked_row & ~vacant_bit, id, updated_at, marked_row >= vacant_bit};
  }
};

struct patch_shape {
  std::string name;
  row_size size;
  std::uint64_t stored_rows = 0;  ///< Those of the source.
  /// For a table whose rows are read even while they have no id. Otherwise a vacant key drops the row's bytes, and the
  /// update that gives the row an id again must write it.
  bool keeps_vacant_rows = false;
};

/// A row lies in a slot: its bytes, and then their checksum.
class table_patch {
 public:
  struct found_slot {
    const row_file* file = nullptr;  ///< Null for a row that it lacks.
    std::uint64_t offset = 0;
  };

  table_patch(patch_site site, std::size_t table, patch_shape shape, const memory_ledger& ledger)
      : site_(std::move(site)),
        seed_(site_.generation + (std::uint64_t{table} << 40)),
        shape_(std::move(shape)),
        accounts_(ledger, shape_.name, "index"),
        rows_(accounts_.host(nullptr, memory_role::updates), retired_),
        keys_(accounts_.host(nullptr, memory_role::updates), retired_) {}

  [[nodiscard]] const patch_shape& shape() const { return shape_; }
  [[nodiscard]] std::size_t slot_bytes() const { return shape_.size.total() + table_header::checksum_bytes; }
  /// False as long as it has never had a row.
  [[nodiscard]] bool is_used() const { return rows_.was_used(); }

  /// Threads other than the updater pin these before `has` or `find`, and until they have read what they found.
  [[nodiscard]] epochs& readers() const { return retired_.readers(); }
  [[nodiscard]] bool has(std::uint64_t row) const { return rows_.find(row) != 0; }

  [[nodiscard]] found_slot find(std::uint64_t row) const {
    while (true) {
      const row_files::list* files = site_.files->shared();
      const std::uint64_t place = rows_.find(row);
      if (place == 0) return {};
      // Otherwise the handle may be that of another file by now.
      if (files == site_.files->shared()) return {(*files)[place >> offset_bits].get(), offset_of_place(place)};
    }
  }

  [[nodiscard]] bool is_sound(std::uint64_t row, found_slot from, const std::byte* slot) const {
    return table_header::is_sound({slot, slot_bytes()},
                                  seed_ + (from.file->is_patch_file ? from.offset / slot_bytes() : row));
  }

  void check(std::uint64_t row, found_slot from, const std::byte* slot) const {
    if (is_sound(row, from, slot)) return;
    fail(errc::bad_file, "'", from.file->file != nullptr ? from.file->file->path() : site_.directory,
         "' is damaged: row ", row, " at byte ", from.offset, " fails its checksum");
  }

  // These are for the table, as it is reopened.

  /// The latest key of each row that has one, by row.
  [[nodiscard]] std::vector<row_key> keys() const {
    std::vector<placed_read> reads;
    keys_.for_each([&](row_index::entry each) { reads.push_back({each.value, {}}); });
    std::vector<stored_key> stored(reads.size());
    for (std::size_t i = 0; i < reads.size(); ++i) reads[i].into = std::as_writable_bytes(std::span(&stored[i], 1));
    site_.files->read(std::move(reads));
    std::vector<row_key> listed(stored.size());
    std::ranges::transform(stored, listed.begin(), &stored_key::unpacked);
    std::ranges::sort(listed, {}, &row_key::row);
    return listed;
  }

  /// Asks `is_wanted` about every row that it has. Then it reads those, and passes them on in pieces that each ascend.
  void read(function_ref<bool(std::uint64_t)> is_wanted,
            function_ref<void(std::span<const std::uint64_t>, const host_rows&)> take) const {
    std::vector<row_index::entry> wanted;
    rows_.for_each([&](row_index::entry each) {
      if (is_wanted(each.row)) wanted.push_back(each);
    });
    std::ranges::sort(wanted, {}, &row_index::entry::value);
    const std::size_t step = ceil_div(std::size_t{1} << 20, slot_bytes());
    for (std::size_t first = 0; first < wanted.size(); first += step) {
      const std::span piece = std::span(wanted).subspan(first, std::min(step, wanted.size() - first));
      std::ranges::sort(piece, {}, &row_index::entry::row);
      std::vector<std::byte> slots(piece.size() * slot_bytes());
      std::vector<placed_read> reads;
      std::vector<std::uint64_t> rows;
      for (const row_index::entry& each : piece) {
        reads.push_back({each.value, std::span(slots).subspan(rows.size() * slot_bytes(), slot_bytes())});
        rows.push_back(each.row);
      }
      site_.files->read(std::move(reads));
      for (std::size_t i = 0; i < rows.size(); ++i) check(rows[i], find(rows[i]), &slots[i * slot_bytes()]);
      take(rows, {slots.data(), slot_bytes(), slots.data() + shape_.size.codes, slot_bytes(), rows.size()});
    }
  }

  /// For rows or keys that the table cannot have.
  [[noreturn]] void refuse(const std::string& what) const {
    fail(errc::bad_file, "'", site_.directory, "' is damaged: it has ", what, ", which the table cannot have");
  }

  [[nodiscard]] const std::string& directory() const { return site_.directory; }

  // The rest is for the store.

  [[nodiscard]] const row_index& row_places() const { return rows_; }
  [[nodiscard]] const row_index& key_places() const { return keys_; }
  [[nodiscard]] retired_objects& retired() { return retired_; }
  /// Of the rows that it has, without their numbers and checksums.
  [[nodiscard]] std::uint64_t value_bytes() const { return row_count_ * shape_.size.total(); }
  [[nodiscard]] std::size_t row_entry_bytes() const { return sizeof(std::uint64_t) + slot_bytes(); }

  /// Gives a slot that has the bytes of `row` their checksum.
  void seal(std::uint64_t row, std::byte* slot) const {
    const std::uint64_t checksum = XXH3_64bits_withSeed(slot, shape_.size.total(), seed_ + row);
    std::memcpy(slot + shape_.size.total(), &checksum, sizeof(checksum));
  }

  /// The place 0 drops the row.
  void place_row(std::uint64_t row, std::uint64_t place) {
    const std::uint64_t old = rows_.exchange(row, place);
    row_count_ = row_count_ + (place != 0 ? 1 : 0) - (old != 0 ? 1 : 0);
    count_move(old, place, row_entry_bytes());
  }

  void place_key(const row_key& key, std::uint64_t place) {
    count_move(keys_.exchange(key.row, place), place, sizeof(stored_key));
    if (key.is_vacant && !shape_.keeps_vacant_rows) place_row(key.row, 0);
  }

 private:
  void count_move(std::uint64_t from, std::uint64_t to, std::size_t bytes) const {
    if (from != 0) site_.files->at(from).live_bytes -= bytes;
    if (to != 0) site_.files->at(to).live_bytes += bytes, site_.files->at(to).entry_bytes += bytes;
  }

  patch_site site_;
  std::uint64_t seed_;
  patch_shape shape_;
  memory_accounts accounts_;
  retired_objects retired_;
  row_index rows_, keys_;
  std::uint64_t row_count_ = 0;
};

using table_patches = std::vector<table_patch*>;

}  // namespace embshard::detail
