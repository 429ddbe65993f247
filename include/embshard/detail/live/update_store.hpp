// The directory of a live model: its journal, and when the rows there move on to segments.
//
// An update is durable once it is in the journal, and its rows are read from there. When the journal is full, those
// that are still the latest go to a segment, and then it starts anew. So reopening has nothing to write.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/update_directory.hpp"
#include "embshard/detail/live/version1_directory.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard::detail {

/// For one thread at a time. Without a directory, it does nothing.
class update_store {
 public:
  /// Takes the directory's lock.
  update_store(const std::string& directory, std::size_t journal_bytes)
      : site_(directory.empty() ? patch_site() : claim_directory(directory)), journal_bytes_(journal_bytes) {}

  [[nodiscard]] const patch_site& site() const { return site_; }
  /// After `bind`.
  [[nodiscard]] std::int64_t opened_at() const { return print_.opened_at; }
  [[nodiscard]] const std::string& model_id() const { return print_.model_id; }
  /// After `open`.
  [[nodiscard]] std::uint64_t mark() const { return log_.mark; }
  [[nodiscard]] patch_site next_site() const { return {site_.directory, system::random_word(), site_.lock}; }

  /// Throws if the directory has the updates of other sources. False if it has no record of some to tell by. Only a
  /// directory without a journal starts at `first`.
  bool bind(std::span<const table_origin> origins, const std::string& tag, std::int64_t now,
            const model_revision& first) {
    if (!is_durable() || !system::exists(path())) {
      if (is_durable()) print_ = print_taker().of(origins, tag, now);
      print_.model_id = first.model_id, print_.source_version = first.version, print_.source_mark = first.mark;
      log_.version = first.version, log_.mark = first.mark;
      return true;
    }
    journal_reader journal(path());
    record_reader base = journal.first();
    const model_print saved = journal.header().format == 1 ? version1_directory(base).print() : read_base(base).print;
    print_ = print_taker(site_.directory, saved).of(origins, tag, now);
    // A trainer that starts again from one checkpoint exports the same rows, but not as what these updates follow.
    if (!first.model_id.empty() && !saved.model_id.empty() && first.model_id != saved.model_id)
      refuse_sources("they are of the model '", first.model_id, "', and its updates of '", saved.model_id, "'");
    first_ = first;
    has_new_print_ = print_ != saved;
    return std::equal(saved.tables.begin(), saved.tables.end(), print_.tables.begin(),
                      [](const table_print& a, const table_print& b) { return a.contents == b.contents; });
  }

  /// Brings the patches to the last whole version, up to `at_most`, and returns that. The tables then take their keys
  /// and rows from them in `restore`.
  std::uint64_t open(table_patches tables, std::uint64_t at_most, function_ref<void()> restore) {
    if (!is_durable()) return log_.version;
    check_is_ours();
    if (!system::exists(path())) {
      start_empty(site_, std::move(tables), print_, log_.version, log_.mark);
      system::file::sync_name_of_directory(site_.directory);
      return log_.version;
    }
    segments_ = {site_, std::move(tables), journal_bytes_};
    load(at_most);
    if (log_.version < first_.version)
      refuse_sources("they are at version ", first_.version, ", and its updates end at ", log_.version);
    // A trainer that has gone back exports the same rows under a version that these updates have used.
    const bool may_be_later = first_.mark != 0 && print_.source_mark != 0 && first_.version >= print_.source_version;
    if (may_be_later && first_.mark != print_.source_mark && first_.mark != log_.mark)
      refuse_sources("they have the same rows, but are another export than the one that its updates follow");
    restore();
    segments_.share();
    try {
      if (log_.file != nullptr) {
        journal_.emplace(log_.file->file, site_.generation, log_.end);
        remove_stale_files();
      }
      if (!journal_ || has_new_print_) start_anew({});
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): it can serve, and the next update meets the fault again.
    }
    return log_.version;
  }

  /// Readies the journal for a record, and compacts a little. `held` are the versions that readers have, in order.
  void make_room(std::span<const std::uint64_t> held) {
    if (!is_durable()) return;
    check_is_ours();
    if (!journal_ || log_.end - log_.first_end > std::max<std::uint64_t>(journal_bytes_, log_.first_end)) {
      start_anew(held);
    } else {
      journal_->trim();
      compact_once(segments_.measure().goal());
    }
    keep_within_limit();
  }

  /// After rows were dropped, which can leave the segments too large for the rest.
  void keep_within_limit() {
    for (auto space = measure(); space.used > space.limit && compact_once(space.goal());) space = measure();
  }

  /// One step towards having little but the latest entries. False if there was no need.
  bool compact() { return compact_once(measure().live + measure().live / 8); }

  void append(std::uint64_t version, std::uint64_t mark, std::span<const table_delta> deltas) {
    if (!is_durable()) return;
    record_draft<const std::byte*> draft;
    for (const table_delta& delta : deltas) {
      auto& [keys, rows] = draft[delta.table];
      keys.insert(keys.end(), delta.keys.begin(), delta.keys.end());
      if (delta.rows == nullptr) continue;
      const host_rows values = delta.rows->values();
      for (std::size_t i = 0; i < values.count; ++i) rows.push_back({delta.rows->rows()[i], values[i].codes});
    }
    record_writer record = update_record(version, std::move(draft), segments_.tables(), mark);
    journal_->append(record);
  }

  void acknowledge() noexcept {
    if (!journal_) return;
    journal_->acknowledge();
    log_.end = journal_->bytes();
  }

  /// Lets the patches have the updates up to `oldest`, the oldest version that a reader has.
  void expose(std::uint64_t oldest) {
    if (!is_durable()) return;
    for (table_patch* table : segments_.tables()) table->retired().free_unused();
    while (log_.exposed_end != log_.end && log_.next_version <= oldest) {
      record_reader record = record_at(log_.exposed_end);
      log_.next_version = record.version();
      if (record.version() > oldest) return;
      const record_entries entries(record, segments_.tables(), true);
      log_.version = record.version(), log_.mark = entries.mark();
      entries.place_in(*log_.file);
      log_.exposed_end = record.end(), log_.history = record.history_after(log_.history);
    }
  }

  /// Makes the directory that of other tables, which are at `site`. If it throws, `make_room` puts the old back.
  void switch_to(patch_site site, table_patches tables, model_print print, const model_revision& first) {
    if (!is_durable()) return;
    check_is_ours();
    print.source_version = first.version, print.source_mark = first.mark;
    start_empty(site, std::move(tables), print, first.version, first.mark);
    site_ = std::move(site), print_ = std::move(print);
  }

  /// Those of models that were replaced, and what a crash has left. Readers keep the ones that they have open.
  void remove_stale_files() const {
    if (!journal_ || !is_ours()) return;
    std::set<std::string> needed;
    for (const row_file* file : segments_.in_use()) needed.insert(segments_.path_of(file->segment));
    for (const std::string& file : files_of_rows(site_.directory)) {
      if (!needed.contains(file)) system::remove(file);
    }
  }

 private:
  /// The journal as it is read. It stays good if writing its successor fails.
  struct journal_log {
    const row_file* file = nullptr;  ///< Null for format version 1.
    std::uint64_t base_end = 0, exposed_end = 0, end = 0;
    std::uint64_t first_end = 0;     ///< Its length when it was made.
    std::uint64_t version = 0;       ///< The last that was exposed.
    std::uint64_t next_version = 0;  ///< No record after that has an earlier one.
    std::uint64_t mark = 0;          ///< That of `version`.
    std::uint64_t history = 0;       ///< Of the records up to `exposed_end`.
  };

  [[nodiscard]] bool is_durable() const { return !site_.directory.empty(); }
  [[nodiscard]] std::string path() const { return journal_path(site_.directory); }
  [[nodiscard]] segment_set::space measure() const { return segments_.measure(); }
  [[nodiscard]] segment_set::position position() const { return {log_.version, journal_ ? log_.history : 0}; }
  [[nodiscard]] record_reader record_at(std::uint64_t offset) const {
    return journal_reader::record_at(*log_.file->file, site_.generation, {offset, log_.end});
  }

  /// Otherwise no reopening would find what is appended, and a new journal might replace that of another model.
  [[nodiscard]] bool is_ours() const {
    return site_.lock->is_at(site_.directory + "/lock") && (!journal_ || journal_->is_at(path()));
  }

  void check_is_ours() const {
    if (!is_ours())
      fail(errc::io, "'", site_.directory,
           "', or its lock or journal, was removed or replaced while in use, so it cannot keep updates");
  }

  template <class... Parts>
  [[noreturn]] void refuse_sources(const Parts&... difference) const {
    fail(errc::invalid_argument, "'", site_.directory, "' was not made for these sources: ", difference...,
         ". Use an empty directory");
  }

  void load(std::uint64_t at_most) {
    journal_reader journal(path());
    record_reader base = journal.first();
    log_ = {.base_end = base.end(), .end = base.end(), .first_end = base.end(), .version = base.version()};
    log_.history = base.history_after(0);
    std::optional<version1_directory> earlier;
    segment_set::position in_segments;
    bool are_segments_ours = true;
    if (journal.header().format == 1) {
      earlier.emplace(std::move(base));
    } else {
      const base_fields fields = read_base(base);
      in_segments = segments_.load(fields.newest_segment), log_.mark = fields.mark;
      are_segments_ours = segments_.newest() == fields.newest_segment || in_segments.history == 0 ||
                          in_segments.history == log_.history;
      log_.file = &segments_.add_file({std::make_shared<system::file>(system::file::open_for_update(path()))});
    }
    for (auto record = journal.next(); record && record->version() <= at_most; record = journal.next()) {
      log_.version = record->version(), log_.end = record->end();
      log_.history = record->history_after(log_.history);
      are_segments_ours = are_segments_ours || in_segments.history == log_.history;
      if (earlier) {
        earlier->replay(std::move(*record), segments_.tables());
      } else {
        const record_entries entries(*record, segments_.tables(), true);
        entries.place_in(*log_.file), log_.mark = entries.mark();
      }
    }
    log_.exposed_end = log_.end;
    if (log_.version > at_most || log_.end < journal.header().committed_bytes)
      fail(errc::bad_file, "'", path(), "' has acknowledged updates past version ", at_most,
           ", which other ranks lack");
    if (in_segments.version > log_.version)
      fail(errc::bad_file, "'", path(), "' ends at version ", log_.version, ", but '",
           segments_.path_of(segments_.newest()), "' has rows of version ", in_segments.version);
    if (!are_segments_ours)
      fail(errc::bad_file, "'", segments_.path_of(segments_.newest()), "' is of other updates than '", path(),
           "', as after one copy of a directory was written over another. Copy it again, into an empty folder");
    if (!earlier) return;
    earlier->place_all(site_, segments_);
    segments_.discard_all();
  }

  /// False if the segments have no more than `goal` bytes, or must wait for the journal.
  bool compact_once(std::uint64_t goal) {
    if (!journal_ || measure().used <= goal) return false;
    check_is_ours();
    segment_set::step(segments_, position()).finish(goal);
    return true;
  }

  /// What readers may not see yet goes on in the next journal. They only ever reach the `held` versions, so the
  /// records between two of those become one, and a reader that is stuck does not make the journal grow.
  void add_unexposed(std::vector<record_writer>& records, std::span<const std::uint64_t> held) const {
    std::vector<record_reader> merged;
    record_draft<const std::byte*> draft;
    for (std::uint64_t offset = log_.exposed_end; offset != log_.end;) {
      record_reader& record = merged.emplace_back(record_at(offset));
      const record_entries entries(record, segments_.tables(), true);
      entries.for_each(
          [&](std::size_t table, std::uint64_t row, std::uint64_t at) {
            draft[table].rows.push_back({row, record.byte_at(at)});
          },
          [&](std::size_t table, const row_key& key, std::uint64_t /*at*/) { draft[table].keys.push_back(key); });
      offset = record.end();
      if (offset != log_.end && !std::ranges::binary_search(held, record.version())) continue;
      records.push_back(update_record(record.version(), std::exchange(draft, {}), segments_.tables(), entries.mark()));
      merged.clear();
    }
  }

  void start_anew(std::span<const std::uint64_t> held) {
    segment_set::step step(segments_, position());
    const bool is_needed = log_.file == nullptr || log_.file->live_bytes != 0;
    if (log_.file == nullptr) version1_directory::migrate(*site_.files, segments_.tables(), step);
    for (std::uint64_t offset = log_.base_end; log_.file != nullptr && offset != log_.exposed_end;) {
      record_reader record = record_at(offset);
      step.take(record_entries(record, segments_.tables(), true), *log_.file);
      offset = record.end();
    }
    if (is_needed) step.finish(measure().goal());
    std::vector records = {base_record(print_, log_.version, log_.mark, segments_.newest())};
    add_unexposed(records, held);
    write_journal(site_, segments_, records, log_.mark);
    segments_.drop_files([this](const row_file& file) { return file.segment == 0 && &file != log_.file; });
    remove_stale_files();
  }

  void start_empty(const patch_site& site, table_patches tables, const model_print& print, std::uint64_t version,
                   std::uint64_t mark) {
    segment_set segments(site, std::move(tables), journal_bytes_);
    segments.share();
    std::vector records = {base_record(print, version, mark, 0)};
    write_journal(site, segments, records, mark);
    segments_ = std::move(segments);
  }

  void write_journal(const patch_site& site, segment_set& segments, std::span<record_writer> records,
                     std::uint64_t mark) {
    journal_.reset();
    journal_writer made = journal_writer::create(path(), site.generation, records);
    const std::uint64_t base_end = sizeof(journal_header) + records[0].bytes();
    log_ = {&segments.add_file({made.file()}), base_end, base_end, made.bytes(), made.bytes(), records[0].version()};
    log_.mark = mark, log_.history = std::move(records[0]).read_back().history_after(0);
    journal_.emplace(std::move(made));
  }

  patch_site site_;
  std::size_t journal_bytes_;
  model_print print_;
  bool has_new_print_ = false;  ///< Whether `bind` has learned more about the sources than the journal has.
  model_revision first_;        ///< That of the sources.
  segment_set segments_;
  journal_log log_;
  std::optional<journal_writer> journal_;  ///< None if it must start anew before it takes a record.
};

}  // namespace embshard::detail
