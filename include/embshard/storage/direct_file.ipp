// The definitions for direct_file.hpp.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "embshard/detail/storage/shard_check.hpp"
#include "embshard/detail/storage/shard_name.hpp"
#include "embshard/storage/direct_file.hpp"

namespace embshard {

namespace detail {

inline std::optional<std::pair<system::file, table_header>> sound_file(const std::string& path) {
  if (!system::exists(path)) return std::nullopt;
  system::file file = system::file::open(path);
  try {
    const table_header header = read_header(file);
    return std::pair(std::move(file), header);
  } catch (const error& cause) {
    if (cause.code() != errc::bad_file) throw;
    return std::nullopt;
  }
}

/// A tagged file may be the only copy of the model in service.
inline void check_not_tagged(const std::string& path) {
  const auto held = sound_file(path);
  if (!held || held->second.tag[0] == 0) return;
  fail(errc::invalid_argument, "'", path, "' is tagged '", table_header::text(held->second.tag),
       "' and has another tag or other rows. The old model may have to reopen from it, so give the new one another "
       "path");
}

}  // namespace detail

EMBSHARD_INLINE direct_file::direct_file(const options& settings, const shard_info& shard)
    : access_(settings.access), rows_(shard.rows.size()) {
  const bool is_from_table_files =
      shard.stored != nullptr && !shard.stored->runs.empty() && shard.stored->has_checksums();
  if (settings.path.empty() && !is_from_table_files) {
    detail::fail(errc::invalid_argument,
                 "direct_file needs the path of a directory, unless the source is a table file of ", shard.precision,
                 " rows");
  }
  const std::string path = detail::concat(settings.path, "/", detail::file_name_of(shard), ".embshard");
  if (settings.path.empty() || (is_from_table_files && shard.stored->runs[0].file->is_at(path))) {
    files_.emplace(detail::files_of_source(shard, "direct_file"), shard.rows, shard.code_offset, shard.size, access_);
    return;
  }
  const bool is_tagged = !settings.tag.empty() && !shard.is_updated;
  header_ = detail::make_header(shard, is_tagged ? settings.tag : "");
  if (is_tagged && reopen(path, shard.source)) return;
  if (shard.is_replacement) detail::check_not_tagged(path);
  detail::system::make_directories(settings.path);
  detail::write_lock lock(detail::atomic_file::checked(path), is_tagged);
  if (is_tagged && reopen(path, shard.source)) return;
  if (is_tagged && shard.source != nullptr) header_.source_stamp = shard.source->stamp_at_hand();
  header_.checksum = header_.own_checksum();
  detail::stamp_note(path).remove();
  writer_.emplace(std::move(lock), header_);
}

EMBSHARD_INLINE void direct_file::seal() {
  if (has_rows()) return;
  detail::system::file written = writer_->publish();
  writer_.reset();
  if (access_ != file_access::buffered) written.drop_cached_pages();
  serve(std::make_shared<detail::system::file>(std::move(written)));
}

EMBSHARD_INLINE void direct_file::serve(std::shared_ptr<const detail::system::file> file) {
  const detail::stored_rows stored = header_.rows_in(std::move(file), 0);
  files_.emplace(stored, index_range{0, rows_}, 0, stored.size, access_);
}

EMBSHARD_INLINE bool direct_file::reopen(const std::string& path, detail::shard_source* source) {
  std::optional<std::pair<detail::system::file, detail::table_header>> held = detail::sound_file(path);
  if (!held || held->second.file_id == stale_file_id_) return false;
  const detail::table_header& found = held->second;
  detail::table_header wanted = header_;
  wanted.file_id = found.file_id;
  wanted.block_bytes = found.block_bytes;
  wanted.source_stamp = found.source_stamp;
  if (source != nullptr || wanted.source_print == 0) wanted.source_print = found.source_print;
  if (wanted.own_checksum() != found.checksum) return false;
  const auto file = std::make_shared<const detail::system::file>(std::move(held->first));
  if (source != nullptr && !detail::is_made_from(*source, file, found, access_ == file_access::buffered)) {
    stale_file_id_ = found.file_id;
    return false;
  }
  header_ = found;
  serve(file);
  return true;
}

}  // namespace embshard
