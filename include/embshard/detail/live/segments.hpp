// The segments of an update directory: files that are written once, with the rows and keys that were the latest then.
//
// A step copies what is still the latest in some files to a new segment. That one lists all the segments in use, so
// giving it its name is the only switch, and a crash leaves the state before the step or after it.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/row_records.hpp"

namespace embshard::detail {

class segment_set {
 public:
  /// The bytes of entries that the segments have, and may have.
  struct space {
    std::uint64_t used = 0;
    std::uint64_t live = 0;  ///< Of the latest entries, wherever they are.
    std::uint64_t limit =
        0;  ///< With this and one more copy of `live`, rows of 64 bytes take under 4 times their size.

    [[nodiscard]] std::uint64_t goal() const { return limit - limit / 16; }
  };

  /// How far the journal had got when a segment was written.
  struct position {
    std::uint64_t version = 0;
    std::uint64_t history = 0;  ///< As `history_after` gives, or 0 if it was not sure which journal was on the drive.
  };

  segment_set() = default;
  segment_set(patch_site site, table_patches tables, std::size_t journal_bytes)
      : site_(std::move(site)), tables_(std::move(tables)), journal_bytes_(journal_bytes) {}

  [[nodiscard]] const table_patches& tables() const { return tables_; }
  /// The number of the last segment, or 0.
  [[nodiscard]] std::uint64_t newest() const { return newest_; }

  /// Release 0.1.0 takes such a name for updated rows too, and so refuses a directory that has lost its journal.
  [[nodiscard]] std::string path_of(std::uint64_t number) const {
    return concat(site_.directory, "/", site_.generation, "-2-", number, ".rows");
  }

  /// Reads the segments of a journal that needs those up to `needed`. Returns the position of the last.
  position load(std::uint64_t needed) {
    for (const std::uint64_t number : numbers_on_drive()) newest_ = std::max(newest_, number);
    newest_ = std::max(newest_, needed);
    if (newest_ == 0) return {};
    record_reader last = record_of(newest_, open(newest_));
    for (const std::uint64_t number : last.words()) adopt(number);
    return adopt(newest_);
  }

  /// Removes what a migration that was cut short has left.
  void discard_all() {
    for (const std::uint64_t number : numbers_on_drive()) {
      newest_ = std::max(newest_, number);
      system::remove(path_of(number));
    }
  }

  [[nodiscard]] std::vector<row_file*> in_use() const {
    std::vector<row_file*> segments;
    for (const auto& file : *site_.files->current()) {
      if (file != nullptr && file->segment != 0) segments.push_back(file.get());
    }
    return segments;
  }

  [[nodiscard]] space measure() const {
    space found;
    for (const auto& file : *site_.files->current()) {
      if (file != nullptr) found.live += file->live_bytes, found.used += file->segment != 0 ? file->entry_bytes : 0;
    }
    std::uint64_t values = 0;
    for (const table_patch* table : tables_) values += table->value_bytes();
    found.limit = std::max(found.live * 7 / 3, values * 15 / 4) - found.live;
    return found;
  }

  /// From now on, there may be readers.
  void share() { is_shared_ = true; }

  row_file& add_file(row_file added) {
    row_file* made = nullptr;
    change_files([&](row_files::list& files) { made = &row_files::add_to(files, std::move(added)); });
    return *made;
  }

  /// For files that have nothing live. Readers keep those that they are reading.
  void drop_files(function_ref<bool(const row_file&)> is_dropped) {
    change_files([&](row_files::list& files) {
      for (auto& file : files) file = file != nullptr && is_dropped(*file) ? nullptr : file;
    });
  }

  /// One step, which writes about a segment's worth beside what it is given.
  class step {
   public:
    /// No entry is of a later version than `at`.
    step(segment_set& segments, position at)
        : set_(segments),
          at_(at),
          step_bytes_(std::clamp<std::uint64_t>(std::max<std::uint64_t>(set_.journal_bytes_, set_.measure().live / 32),
                                                64 << 10, 16 << 20)) {}

    /// Takes those that are still the latest.
    void take(const record_entries& entries, const row_file& file) {
      entries.for_each(
          [&, this](std::size_t table, std::uint64_t row, std::uint64_t offset) {
            if (set_.tables_[table]->row_places().find(row) == file.place_of(offset))
              take_row(table, row, file.place_of(offset));
          },
          [&, this](std::size_t table, const row_key& key, std::uint64_t offset) {
            if (set_.tables_[table]->key_places().find(key.row) == file.place_of(offset)) take_key(table, key);
          });
    }

    void take_row(std::size_t table, std::uint64_t row, std::uint64_t place) {
      make_room(set_.tables_[table]->row_entry_bytes());
      draft_[table].rows.push_back({row, place});
    }

    void take_key(std::size_t table, const row_key& key) {
      make_room(sizeof(stored_key));
      draft_[table].keys.push_back(key);
    }

    /// Adds the segments that are best to empty, on the way to having `goal` bytes in all, and removes them.
    void finish(std::uint64_t goal) {
      const std::vector<row_file*> emptied = choose(goal);
      std::vector<std::string> paths;
      for (const row_file* file : emptied) {
        record_reader record = set_.record_of(file->segment, file->file);
        record.words();
        take(record_entries(record, set_.tables_, false), *file);
        paths.push_back(set_.path_of(file->segment));
      }
      write(emptied);
      set_.drop_files([&](const row_file& file) { return std::ranges::count(emptied, &file) != 0; });
      for (const std::string& path : paths) system::remove(path);
    }

   private:
    void make_room(std::size_t bytes) {
      if (drafted_bytes_ >= 2 * step_bytes_) write({});
      drafted_bytes_ += bytes;
    }

    [[nodiscard]] std::vector<row_file*> choose(std::uint64_t goal) const {
      std::vector<row_file*> chosen, others, segments = set_.in_use();
      std::uint64_t used = set_.measure().used + drafted_bytes_, moved = 0;
      std::ranges::sort(segments, {}, [](const row_file* file) {
        return static_cast<double>(file->live_bytes) / static_cast<double>(file->entry_bytes + 1);
      });
      for (row_file* file : segments) {
        const std::uint64_t live = file->live_bytes, dead = file->entry_bytes - live;
        const bool is_chosen = live == 0 || (used > goal && dead != 0 && (moved == 0 || moved + live <= step_bytes_));
        (is_chosen ? chosen : others).push_back(file);
        if (is_chosen) used -= dead, moved += live;
      }
      // Small segments join one that is no smaller, so they stay few, and a row is copied only a few times for it.
      std::ranges::sort(others, {}, &row_file::live_bytes);
      for (row_file* file : others) {
        const std::uint64_t live = file->live_bytes;
        if (live > std::max<std::uint64_t>(drafted_bytes_ + moved, 4096) || live >= step_bytes_ / 2 ||
            moved >= step_bytes_)
          break;
        chosen.push_back(file);
        moved += live;
      }
      return chosen;
    }

    void write(const std::vector<row_file*>& left_out) {
      std::vector<std::uint64_t> others;
      for (row_file* file : set_.in_use()) {
        if (std::ranges::count(left_out, file) == 0) others.push_back(file->segment);
      }
      std::ranges::sort(others);
      const std::uint64_t number = set_.newest_ + 1;
      record_writer record(at_.version);
      record.list(std::span(others));
      std::vector<std::byte> slots(write_entries(record, draft_, set_.tables_));
      record.number(at_.history);
      read_slots(slots);
      write_records(set_.path_of(number), set_.site_.generation + number, std::span(&record, 1), slots);
      set_.adopt(number);
      set_.newest_ = number;
      draft_.clear();
      drafted_bytes_ = 0;
    }

    /// A checksum moves with its row, so a damaged row stays known as such, and stops no update.
    void read_slots(std::span<std::byte> slots) const {
      const auto for_each_row = [&, this](auto visit) {
        std::byte* slot = slots.data();
        for (const auto& [table, entries] : draft_) {
          const table_patch& patch = *set_.tables_[table];
          for (const auto& each : entries.rows)
            visit(patch, each.row, each.source, std::exchange(slot, slot + patch.slot_bytes()));
        }
      };
      std::vector<placed_read> reads;
      for_each_row([&](const table_patch& patch, std::uint64_t /*row*/, std::uint64_t place, std::byte* slot) {
        reads.push_back({place, {slot, patch.slot_bytes()}});
      });
      set_.site_.files->read(std::move(reads));
      for_each_row([this](const table_patch& patch, std::uint64_t row, std::uint64_t place, std::byte* slot) {
        const row_file& file = set_.site_.files->at(place);
        if (file.is_patch_file && patch.is_sound(row, {&file, offset_of_place(place)}, slot)) patch.seal(row, slot);
      });
    }

    segment_set& set_;
    position at_;
    std::uint64_t step_bytes_, drafted_bytes_ = 0;
    record_draft<std::uint64_t> draft_;
  };

 private:
  [[nodiscard]] std::vector<std::uint64_t> numbers_on_drive() const {
    const std::string prefix = concat(site_.generation, "-2-");
    std::vector<std::uint64_t> numbers;
    for (const std::string& name : system::names_in(site_.directory)) {
      std::uint64_t number = 0;
      if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
      if (number != 0 && name == concat(prefix, number, ".rows")) numbers.push_back(number);
    }
    return numbers;
  }

  [[nodiscard]] std::shared_ptr<const system::file> open(std::uint64_t number) const {
    if (!system::exists(path_of(number))) fail(errc::bad_file, "'", path_of(number), "' was lost: it has updated rows");
    return std::make_shared<system::file>(system::file::open(path_of(number)).for_random_reads(false));
  }

  [[nodiscard]] record_reader record_of(std::uint64_t number, std::shared_ptr<const system::file> file) const {
    journal_reader reader(std::move(file));
    if (reader.header().generation != site_.generation + number)
      fail(errc::bad_file, "'", path_of(number), "' is another file under that name");
    return reader.first();
  }

  /// Makes a segment's entries the latest, and returns its position.
  position adopt(std::uint64_t number) {
    const std::shared_ptr<const system::file> file = open(number);
    record_reader record = record_of(number, file);
    const std::span<const std::uint64_t> others = record.words();
    record.require(std::ranges::is_sorted(others) && (others.empty() || others.back() < number));
    const record_entries entries(record, tables_, false);
    if (file->size() < entries.slots().end)
      fail(errc::bad_file, "'", file->path(), "' is truncated: it lacks updated rows");
    entries.place_in(add_file({.file = file, .segment = number}));
    return {record.version(), entries.mark()};
  }

  void change_files(function_ref<void(row_files::list&)> change) {
    if (!is_shared_) return change(*site_.files->current());
    auto changed = std::make_shared<row_files::list>(*site_.files->current());
    change(*changed);
    for (table_patch* table : tables_) table->retired().keep(site_.files->current());
    site_.files->replace(std::move(changed));
    for (table_patch* table : tables_) table->retired().free_unused();
  }

  patch_site site_;
  table_patches tables_;
  std::size_t journal_bytes_ = 0;
  std::uint64_t newest_ = 0;
  bool is_shared_ = false;
};

}  // namespace embshard::detail
