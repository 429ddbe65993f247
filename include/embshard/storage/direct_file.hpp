// The standard storage: one table file for each shard, read round the page cache with many reads in flight.
//
// A file appears under its name whole or not at all, and every block is checked each time it is read.
// Needs xxHash's header.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "embshard/storage/file_session.hpp"
#include "embshard/storage/shard_name.hpp"
#include "embshard/storage/table_writer.hpp"

namespace embshard {

/// A `storage` with a table file for each shard. Building it throws `errc::busy` if another writer has the file.
class direct_file {
 public:
  struct options {
    /// The directory for the files, made if it is missing. Each is named after its table, precision, rows and columns,
    /// replaces an older one of that name, and stays when the table is gone. Without a path, the source must be a
    /// `table_file` in the table's precision, which is then read where it is.
    std::string path = {};
    /// Names the table's contents, as a model's version does, in up to 256 bytes. A file that was written under the
    /// same tag, from a source with the same 16 sample rows, is opened as it is; if it is being written, after a wait.
    std::string tag = {};
    file_access access = file_access::automatic;
  };

  direct_file(const options& settings, const shard_info& shard) : access_(settings.access), rows_(shard.rows.size()) {
    const bool is_from_table_files =
        shard.stored != nullptr && !shard.stored->runs.empty() && shard.stored->has_checksums();
    if (settings.path.empty() && !is_from_table_files) {
      detail::fail(errc::invalid_argument,
                   "direct_file needs the path of a directory, unless the source is a table file of ", shard.precision,
                   " rows");
    }
    const std::string path = detail::concat(settings.path, "/", detail::file_name_of(shard), ".embshard");
    if (settings.path.empty() || (is_from_table_files && shard.stored->runs[0].file->is_at(path))) {
      files_.emplace(*shard.stored, shard.rows, shard.code_offset, shard.size, access_);
      return;
    }
    const bool is_tagged = !settings.tag.empty() && !shard.is_updated;
    header_ = detail::make_header(shard, is_tagged ? settings.tag : "");
    if (is_tagged && reopen(path)) return;
    if (shard.is_replacement) check_not_tagged(path);
    detail::system::make_directories(settings.path);
    detail::write_lock lock(detail::atomic_file::checked(path), is_tagged);
    if (!is_tagged || !reopen(path)) writer_.emplace(std::move(lock), header_);
  }

  [[nodiscard]] bool has_rows() const { return files_.has_value(); }
  void append(const host_rows& rows) { writer_->append(rows); }

  void seal() {
    if (has_rows()) return;
    detail::system::file written = writer_->publish();
    writer_.reset();
    if (access_ != file_access::buffered) written.drop_cached_pages();
    serve(std::move(written));
  }

  [[nodiscard]] detail::file_session open(read_context& context) const { return {*files_, rows_, context}; }

 private:
  void serve(detail::system::file file) {
    const detail::stored_rows stored = header_.rows_in(std::make_shared<detail::system::file>(std::move(file)), 0);
    files_.emplace(stored, index_range{0, rows_}, 0, stored.size, access_);
  }

  static std::optional<std::pair<detail::system::file, detail::table_header>> sound_file(const std::string& path) {
    if (!detail::system::exists(path)) return std::nullopt;
    detail::system::file file = detail::system::file::open(path);
    try {
      const detail::table_header header = detail::read_header(file);
      return std::pair(std::move(file), header);
    } catch (const error& cause) {
      if (cause.code() != errc::bad_file) throw;
      return std::nullopt;
    }
  }

  /// A tagged file may be the only copy of the model in service.
  static void check_not_tagged(const std::string& path) {
    const auto held = sound_file(path);
    if (!held || held->second.tag[0] == 0) return;
    detail::fail(errc::invalid_argument, "'", path, "' is tagged '", detail::table_header::text(held->second.tag),
                 "', and a model may have to reopen from it: give the new one another path");
  }

  /// False for a file that is missing, damaged, or not the one that we would write.
  bool reopen(const std::string& path) {
    std::optional<std::pair<detail::system::file, detail::table_header>> held = sound_file(path);
    if (!held) return false;
    const detail::table_header& found = held->second;
    detail::table_header wanted = header_;
    wanted.file_id = found.file_id;
    wanted.block_bytes = found.block_bytes;
    if (wanted.source_print == 0) wanted.source_print = found.source_print;
    if (wanted.own_checksum() != found.checksum) return false;
    header_ = found;
    serve(std::move(held->first));
    return true;
  }

  file_access access_;
  std::uint64_t rows_;
  detail::table_header header_{};
  std::optional<detail::table_writer> writer_;
  std::optional<detail::shard_files> files_;
};

}  // namespace embshard
