// The standard storage: one table file for each shard, read round the page cache with many reads in flight.
//
// A file appears under its name whole or not at all, and every block is checked each time it is read.
// Needs xxHash's header.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "embshard/detail/storage/file_session.hpp"
#include "embshard/detail/storage/table_writer.hpp"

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
    /// same tag is opened as it is if it has the source's rows, or if the source cannot be read. If it is being
    /// written, that is after a wait. Unchanged files of a source are not read through to find out.
    std::string tag = {};
    file_access access = file_access::automatic;
  };

  direct_file(const options& settings, const shard_info& shard);

  [[nodiscard]] bool has_rows() const { return files_.has_value(); }
  void append(const host_rows& rows) { writer_->append(rows); }

  void seal();

  [[nodiscard]] detail::file_session open(read_context& context) const { return {*files_, rows_, context}; }

 private:
  void serve(std::shared_ptr<const detail::system::file> file);

  /// False for a file that is missing, damaged, or not the one that we would write.
  bool reopen(const std::string& path, detail::shard_source* source);

  file_access access_;
  std::uint64_t rows_;
  detail::table_header header_{};
  std::optional<std::uint64_t> stale_file_id_;  ///< Spares comparing a file again after the wait for its lock.
  std::optional<detail::table_writer> writer_;
  std::optional<detail::shard_files> files_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/storage/direct_file.ipp"
#endif
