// Serves an update directory of format version 1 as it is, and copies its rows to segments.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/model_print.hpp"
#include "embshard/detail/live/segments.hpp"

namespace embshard::detail {

/// Rows of the patch files are read in place. Those of the journal have no checksums of their own, so they are held in
/// memory, with the new ids as keys.
class version1_directory {
 public:
  /// From the journal's first record.
  explicit version1_directory(record_reader base) : print_{base.text(), {}} {
    for (std::uint64_t left = base.number(); left != 0; --left) {
      print_.tables.push_back({base.text(), base.number()});
      const std::span<const std::uint64_t> new_ids = base.words(), marks = base.words();
      base.require(marks.empty() || marks.back() != 0);
      tables_.push_back({{new_ids.begin(), new_ids.end()}, {marks.begin(), marks.end()}});
    }
    if (!base.has_more()) return;  // As release 0.1.0 wrote it.
    for (table_print& table : print_.tables)
      table.contents = base.number(), table.ids = base.number(), table.stamp = base.number();
  }

  [[nodiscard]] const model_print& print() const { return print_; }

  void replay(record_reader given, const table_patches& patches) {
    record_reader& record = records_.emplace_back(std::move(given));
    while (record.has_more()) {
      const std::uint64_t table = record.number();
      record.require(table < patches.size());
      const std::span<const std::uint64_t> new_ids = record.words(), rows = record.words();
      const std::span<const std::byte> bytes = record.bytes();
      const std::size_t size = patches[table]->shape().size.total();
      record.require(bytes.size() == rows.size() * size);
      tables_[table].new_ids.insert(tables_[table].new_ids.end(), new_ids.begin(), new_ids.end());
      for (std::size_t i = 0; i < rows.size(); ++i) {
        record.require(rows[i] < stored_key::vacant_bit);
        draft_[table].rows.push_back({rows[i], &bytes[i * size]});
      }
    }
  }

  /// After the last `replay`.
  void place_all(const patch_site& site, segment_set& segments) {
    const table_patches& patches = segments.tables();
    for (std::size_t table = 0; table < patches.size(); ++table) {
      const patch_shape& shape = patches[table]->shape();
      if (!tables_[table].marks.empty()) place_patch_file(site, table, segments);
      std::uint64_t row = shape.stored_rows;
      for (const std::uint64_t id : tables_[table].new_ids) {
        if (!is_sparse(shape)) draft_[table].keys.push_back({row++, static_cast<std::int64_t>(id)});
      }
    }
    record_writer written = update_record(0, std::move(draft_), patches);
    const std::span<const std::byte> bytes = written.sealed(0);
    const row_file& held = segments.add_file({.file = nullptr, .held = {bytes.begin(), bytes.end()}});
    record_reader record = std::move(written).read_back();
    record_entries(record, patches, true).place_in(held);
  }

  /// Gives `step` all that is not in a segment yet.
  static void migrate(const row_files& files, const table_patches& patches, segment_set::step& step) {
    for (std::size_t table = 0; table < patches.size(); ++table) {
      const table_patch& patch = *patches[table];
      std::vector<row_index::entry> rows;
      patch.row_places().for_each([&](row_index::entry each) {
        if (files.at(each.value).segment == 0) rows.push_back(each);
      });
      std::ranges::sort(rows, {}, &row_index::entry::value);
      for (const row_index::entry& each : rows) step.take_row(table, each.row, each.value);
      for (const row_key& key : patch.keys()) {
        if (files.at(patch.key_places().find(key.row)).segment == 0) step.take_key(table, key);
      }
    }
  }

 private:
  struct lists {
    std::vector<std::uint64_t> new_ids, marks;
  };

  /// Such a table lists each updated row as a new id, whose position is the row's slot.
  static bool is_sparse(const patch_shape& shape) {
    return shape.stored_rows > std::min(std::uint64_t{1} << 36, (std::uint64_t{1} << 43) / (shape.size.total() + 8));
  }

  void place_patch_file(const patch_site& site, std::size_t table, segment_set& segments) const {
    table_patch& patch = *segments.tables()[table];
    const auto& [new_ids, marks] = tables_[table];
    const std::string path = concat(site.directory, "/", site.generation, "-", table, ".rows");
    const std::uint64_t slots = marks.size() * 64 - static_cast<std::uint64_t>(std::countl_zero(marks.back()));
    if (!system::exists(path) || system::file::open(path).size() < slots * patch.slot_bytes())
      fail(errc::bad_file, "'", path, "' was lost or truncated: it lacks updated rows");
    const row_file& file =
        segments.add_file({.file = std::make_shared<system::file>(system::file::open(path).for_random_reads(false)),
                           .is_patch_file = true});
    for (std::size_t word = 0; word < marks.size(); ++word) {
      for (std::uint64_t bits = marks[word]; bits != 0; bits &= bits - 1) {
        const std::uint64_t slot = word * 64 + static_cast<std::uint64_t>(std::countr_zero(bits));
        const bool is_listed = is_sparse(patch.shape());
        if (is_listed && (slot >= new_ids.size() || new_ids[slot] >= stored_key::vacant_bit))
          patch.refuse(concat("slot ", slot));
        patch.place_row(is_listed ? new_ids[slot] : slot, file.place_of(slot * patch.slot_bytes()));
      }
    }
  }

  model_print print_;
  std::vector<lists> tables_;
  std::vector<record_reader> records_;  ///< The draft's rows lie in them.
  record_draft<const std::byte*> draft_;
};

}  // namespace embshard::detail
