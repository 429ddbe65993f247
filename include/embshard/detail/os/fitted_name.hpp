// Names of files that are made from names of any length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace embshard::detail {

inline constexpr std::size_t most_name_bytes = 255;

/// `path + ending`. If its last name would pass `most` bytes, a hash takes the place of the end of `path`.
/// docs/file-format.md specifies this, since stored files are found by it.
inline std::string fitted_name(const std::string& path, const std::string& ending, std::size_t most = most_name_bytes) {
  const std::size_t start = path.rfind('/') + 1;
  if (path.size() - start + ending.size() <= most) return path + ending;
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : path.substr(start)) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  std::string tail = "%~";
  for (int shift = 60; shift >= 0; shift -= 4) tail += "0123456789abcdef"[hash >> shift & 15];
  tail += ending;
  std::size_t end = start + most - tail.size();
  while (end > start && (path[end] & 0xc0) == 0x80) --end;  // Some file systems take only whole UTF-8.
  return path.substr(0, end) + tail;
}

}  // namespace embshard::detail
