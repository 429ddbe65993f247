// The directory of a live model: its journal and its patch files, and what the journal's records mean.
//
// An update is durable once it is in the journal. Its rows reach the patch files later, and the journal starts anew
// only when those have been synced. So a row that a crash tore there is always in the journal too.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/live/journal.hpp"
#include "embshard/detail/live/live_table.hpp"

namespace embshard::detail {

class update_store {
 public:
  /// Takes the directory's lock. Without a directory, it does nothing.
  explicit update_store(const std::string& directory) : site_{directory, system::random_word(), {}} {
    if (directory.empty()) return;
    system::make_directories(directory);
    site_.lock = std::make_shared<system::file>(system::file::open_lock(directory + "/lock", directory));
    if (!site_.lock->lock(false))
      fail(errc::busy, "'", directory, "' is in use by another live collection, or by its readers");
    if (system::exists(path())) {
      site_.generation = journal_reader(path()).header().generation;
      return;
    }
    for (const std::string& name : patch_files()) {
      if (system::file::open(concat(directory, "/", name)).size() != 0)
        fail(errc::bad_file, "'", directory, "' has updated rows, but its journal is missing");
    }
  }

  [[nodiscard]] const patch_site& site() const { return site_; }
  [[nodiscard]] patch_site next_site() const { return {site_.directory, system::random_word(), site_.lock}; }

  /// Brings freshly loaded tables to the last whole version, up to `at_most`, and returns that.
  std::uint64_t open(std::span<live_table> tables, const std::string& tag, std::uint64_t at_most) {
    if (!is_durable()) return 0;
    if (!system::exists(path())) {
      start_anew(site_, tables, tag, 0, {});
      system::file::sync_directory(site_.directory + "/..");
      return 0;
    }
    journal_reader journal(path());
    system::file::open(path()).sync();
    std::optional<record_reader> record = journal.next();
    read_base(*record, tables, tag);
    base_bytes_ = journal.end();
    std::uint64_t version = 0, end = 0;
    do {
      if (end != 0) replay(*record, tables);
      version = record->version(), end = journal.end();
      record = journal.next();
    } while (record && record->version() <= at_most);
    if (version > at_most || end < journal.header().committed_bytes)
      fail(errc::bad_file, "'", path(), "' has acknowledged updates past version ", at_most,
           ", which other ranks lack");
    for (live_table& table : tables) naming_table(table.name(), [&] { table.restore(); });
    journal_.emplace(path(), site_.generation, end);
    remove_stale_files();
    return version;
  }

  /// Readies the journal for a record. `current` has what is not yet in the patch files.
  void make_room(std::span<live_table> tables, const std::string& tag, const model_version& current,
                 std::size_t journal_bytes) {
    if (!is_durable()) return;
    if (has_lost_writes_)
      fail(errc::io, "a file in '", site_.directory, "' could not be synced; reopen the collection to go on");
    if (journal_ && journal_->bytes() - base_bytes_ <= std::max(journal_bytes, base_bytes_)) return journal_->trim();
    // After a failed sync the system may drop the pages, and call the next sync a success.
    has_lost_writes_ = true;
    for (const live_table& table : tables) table.patch()->sync();
    has_lost_writes_ = false;
    system::file::sync_directory(site_.directory);
    start_anew(site_, tables, tag, current.number, current.tables);
  }

  void append(std::uint64_t version, std::span<const table_delta> deltas) {
    if (!is_durable()) return;
    record_writer record(version);
    for (const table_delta& delta : deltas) write_rows(record, delta.table, delta.new_ids, *delta.rows);
    journal_->append(record);
  }

  void acknowledge() noexcept {
    if (journal_) journal_->acknowledge();
  }

  /// Makes the directory that of other tables, whose files are at `site`. If it throws, `make_room` puts the old back.
  void switch_to(patch_site site, std::span<live_table> tables, const std::string& tag, std::uint64_t version) {
    if (!is_durable()) return;
    start_anew(site, tables, tag, version, {});
    site_ = std::move(site);
    has_lost_writes_ = false;
  }

  /// Those of models that were replaced, or whose load failed. Readers keep the ones that they have open.
  void remove_stale_files() const {
    if (!journal_) return;
    for (const std::string& name : patch_files()) {
      if (!name.starts_with(concat(site_.generation, "-"))) system::remove(concat(site_.directory, "/", name));
    }
  }

 private:
  [[nodiscard]] bool is_durable() const { return !site_.directory.empty(); }
  [[nodiscard]] std::string path() const { return journal_path(site_.directory); }

  [[nodiscard]] std::vector<std::string> patch_files() const {
    std::vector<std::string> names = system::names_in(site_.directory);
    std::erase_if(names, [](const std::string& name) {
      return !name.ends_with(".rows") || name.find_first_not_of("0123456789-") != name.size() - 5 ||
             name.find('-') == std::string::npos;
    });
    return names;
  }

  static std::string identity_of(const live_table& table) {
    const table_schema& schema = table.loaded().schema;
    return concat("'", schema.name, "' with ", table.stored_rows(), " ", schema.format.name, " rows of dim ",
                  schema.dim, " for ", schema.id_count, " ids");
  }

  static void write_rows(record_writer& record, std::size_t table, std::span<const std::uint64_t> new_ids,
                         const row_layer& rows) {
    record.number(table);
    record.list(new_ids);
    record.list(rows.rows());
    record.list(rows.bytes());
  }

  void start_anew(const patch_site& site, std::span<live_table> tables, const std::string& tag, std::uint64_t version,
                  std::span<const table_version> pending) {
    record_writer records[] = {record_writer(version), record_writer(version)};
    auto& [base, unwritten] = records;
    base.text(tag);
    base.number(tables.size());
    for (const live_table& table : tables) {
      base.text(identity_of(table));
      base.number(table.loaded().print);
      base.list(table.new_ids());
      std::span<const std::uint64_t> marks;
      if (table.patch()->is_used()) marks = table.patch()->marks().words();
      while (!marks.empty() && marks.back() == 0) marks = marks.first(marks.size() - 1);
      base.list(marks);
    }
    for (std::size_t index = 0; index < pending.size(); ++index) {
      for (const auto& layer : pending[index].changes.layers) write_rows(unwritten, index, {}, *layer);
    }
    journal_.reset();
    journal_.emplace(journal_writer::create(path(), site.generation, records));
    base_bytes_ = journal_->bytes();
  }

  void read_base(record_reader& record, std::span<live_table> tables, const std::string& tag) const {
    const std::string saved_tag = record.text();
    const auto refuse = [&, this](const std::string& difference) {
      fail(errc::invalid_argument, "'", site_.directory, "' has the updates of another model, tagged '", saved_tag,
           "': ", difference, ". Open it with that model, or use an empty directory");
    };
    if (saved_tag != tag) refuse(concat("this one is tagged '", tag, "'"));
    if (const std::uint64_t count = record.number(); count != tables.size())
      refuse(concat("it had ", count, " tables, not ", tables.size()));
    for (live_table& table : tables) {
      if (const std::string saved = record.text(); saved != identity_of(table))
        refuse(concat("it had ", saved, ", not ", identity_of(table)));
      const std::uint64_t print = record.number();
      if (print != 0 && table.loaded().print != 0 && print != table.loaded().print)
        refuse(concat("the source of '", table.name(), "' had other rows"));
      add_ids(record, table);
      const std::span<const std::uint64_t> marks = record.words();
      if (marks.empty()) continue;
      const std::uint64_t last = marks.size() * 64 - 1 - static_cast<std::uint64_t>(std::countl_zero(marks.back()));
      record.require(marks.back() != 0 && (table.is_sparse() ? last < table.new_ids().size() : table.has_row(last)));
      table.patch()->check_reaches(last);
      std::copy(marks.begin(), marks.end(), table.patch()->marks().words().begin());
    }
  }

  void add_ids(record_reader& record, live_table& table) const {
    const std::span<const std::uint64_t> ids = record.words();
    try {
      table.check_room(ids.size());
    } catch (const error& cause) {
      fail(cause.code(), "table '", table.name(), "' cannot be reopened from '", site_.directory, "': ", cause.what());
    }
    table.accept(ids);
  }

  void replay(record_reader& record, std::span<live_table> tables) const {
    while (record.has_more()) {
      const std::uint64_t index = record.number();
      record.require(index < tables.size());
      live_table& table = tables[index];
      add_ids(record, table);
      const std::span<const std::uint64_t> rows = record.words();
      const std::span<const std::byte> bytes = record.bytes();
      record.require(bytes.size() == rows.size() * table.size().total() &&
                     std::all_of(rows.begin(), rows.end(), [&](std::uint64_t row) { return table.has_row(row); }));
      table.patch()->write(rows, row_geometry({}, table.size(), rows.size()).view(bytes.data()));
    }
  }

  patch_site site_;
  std::optional<journal_writer> journal_;  ///< None if starting it anew has failed.
  std::uint64_t base_bytes_ = 0;
  bool has_lost_writes_ = false;
};

}  // namespace embshard::detail
