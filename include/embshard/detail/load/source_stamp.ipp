// The definitions for source_stamp.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "embshard/detail/load/file_read.hpp"
#include "embshard/detail/load/source_stamp.hpp"
#include "embshard/detail/os/write_times.hpp"

namespace embshard::detail {

/// It leaves out the device, whose number changes with each mount.
inline std::uint64_t stamp_of_file(const system::file& file) {
  const std::optional<system::file_stamp> stamp = system::trusted_stamp(file);
  if (!stamp) return 0;
  return stamp_of({stamp->inode, stamp->size, static_cast<std::uint64_t>(stamp->modified_ns),
                   static_cast<std::uint64_t>(stamp->changed_ns)});
}

EMBSHARD_INLINE std::uint64_t stamp_of_files(const matrix_source& source) {
  if (const key_listing* keys = listing_of(source)) {
    const std::string edition = keys->edition();
    return edition.empty() ? 0 : stamp_of(std::as_bytes(std::span(edition)));
  }
  const auto* reader = source.read.target<file_read>();
  if (reader == nullptr || reader->has_other_rows) return 0;
  std::string text = concat(source.rows, " ", source.dim, " ", source.format.name, " ", reader->method);
  std::map<const system::file*, std::uint64_t> stamps;
  for (const auto& file : reader->files) {
    std::uint64_t& stamp = stamps[file.get()];
    if (stamp == 0) stamp = stamp_of_file(*file);
    if (stamp == 0) return 0;
    text += concat(" ", stamp);
  }
  return stamp_of(std::as_bytes(std::span(text)));
}

EMBSHARD_INLINE void read_through(const matrix_source& source, index_range rows,
                                  function_ref<void(std::span<const std::byte>)> take) {
  const std::size_t row_bytes = source.format.size(source.dim).total();
  const std::uint64_t step = ceil_div(std::size_t{1} << 20, row_bytes);
  std::vector<std::byte> bytes;
  for (std::uint64_t first = rows.begin; first < rows.end; first += step) {
    bytes.resize(std::min(step, rows.end - first) * row_bytes);
    source.read(first, bytes);
    take(bytes);
  }
}

}  // namespace embshard::detail
