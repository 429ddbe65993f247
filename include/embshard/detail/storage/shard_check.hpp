// Whether a table file still holds its source's rows. Needs xxHash's header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "embshard/detail/os/atomic_file.hpp"
#include "embshard/detail/os/fitted_name.hpp"
#include "embshard/detail/storage/shard_source.hpp"
#include "embshard/detail/storage/table_format.hpp"

namespace embshard::detail {

/// A table file never changes, so the stamp of a source that was found equal to it later lies beside it.
class stamp_note {
 public:
  /// The table file's id, and the stamp.
  using contents = std::array<std::uint64_t, 2>;

  explicit stamp_note(const std::string& table_path) : path_(fitted_name(table_path, ".stamp")) {}

  [[nodiscard]] bool says(const contents& wanted) const {
    contents found{};
    try {
      if (system::exists(path_)) system::file::open(path_).read(0, std::as_writable_bytes(std::span(found)));
    } catch (const error&) {
      return false;
    }
    return found == wanted;
  }

  void try_write(const contents& noted) const {
    try {
      atomic_file draft(path_);
      draft.append(std::as_bytes(std::span(noted)));
      draft.publish();
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): the rows are then compared again next time.
    }
  }

  void remove() const { system::remove(path_); }

 private:
  std::string path_;
};

/// Compares every row. A damaged block differs.
inline bool has_rows_of(shard_source& source, const stored_rows& stored) {
  std::vector<std::byte> held, wanted;
  try {
    return source.all_of([&](std::uint64_t first, const host_rows& rows) {
      const row_geometry geometry({}, stored.size, rows.count);
      held.resize(geometry.bytes()), wanted.resize(geometry.bytes());
      read_rows(stored, first, held);
      geometry.store(rows, wanted.data());
      return std::memcmp(held.data(), wanted.data(), held.size()) == 0;
    });
  } catch (const error& cause) {
    if (cause.code() != errc::bad_file) throw;
    return false;
  }
}

/// Reads the file through only if the source has a stamp that it has not been seen with.
inline bool is_made_from(shard_source& source, const std::shared_ptr<const system::file>& file,
                         const table_header& header, bool keeps_pages) {
  const stamp_note note(file->path());
  const std::uint64_t stamp = source.stamp();
  if (stamp == header.source_stamp || note.says({header.file_id, stamp})) return true;
  const bool is_same = has_rows_of(source, header.rows_in(file, 0));
  if (!keeps_pages) file->drop_cached_pages();
  if (is_same) note.try_write({header.file_id, stamp});
  return is_same;
}

}  // namespace embshard::detail
