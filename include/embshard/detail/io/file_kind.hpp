// Tells what a file is from its first bytes, whatever it is called.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "embshard/core/bits.hpp"
#include "embshard/detail/os/system.hpp"

namespace embshard::detail {

enum class file_kind : std::uint8_t { safetensors, npy, table, gguf };

inline void refuse_lfs_pointer(std::string_view start, const std::string& path) {
  if (start.starts_with("version https://git-lfs"))
    fail(errc::bad_file, "'", path, "' is a Git LFS pointer, not the data: run `git lfs pull` in its repository");
}

inline void refuse_older_ggml(std::string_view start, const std::string& path) {
  if (start.starts_with("lmgg") || start.starts_with("fmgg") || start.starts_with("tjgg"))
    fail(errc::unsupported, "'", path, "' has one of ggml's formats from before GGUF: convert the model again");
}

inline std::string start_of(const system::file& file) {
  std::string start(std::min<std::uint64_t>(file.size(), 32), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

/// The length of the header may look like any signature, but its upper half is zero.
inline bool starts_as_safetensors(const std::string& start) {
  return start.size() > 8 && start.compare(4, 4, std::string(4, '\0')) == 0 && start.find_first_of("{ \t\r\n", 8) == 8;
}

/// Throws for anything else, and for the usual mistakes says what to do.
inline file_kind kind_of(const system::file& file) {
  const std::string start = start_of(file);
  if (start.starts_with("\x93NUMPY")) return file_kind::npy;
  if (start.starts_with("EMBSHARD")) return file_kind::table;
  if (starts_as_safetensors(start)) return file_kind::safetensors;
  if (start.starts_with("GGUF")) return file_kind::gguf;

  const std::string name = concat("'", file.path(), "'");
  refuse_lfs_pointer(start, file.path());
  refuse_older_ggml(start, file.path());
  if (start.starts_with("PK\x03\x04") || (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    fail(errc::bad_file, name,
         " is a zip archive or a pickle, such as .pt or .npz: convert it with "
         "`embshard-export FILE model.safetensors`, or for a .distcp or a numbered file, give that its folder");
  }
  if (start.size() <= 8) fail(errc::bad_file, name, " is truncated: its ", start.size(), " bytes hold no header");
  fail(errc::bad_file, name, " is not a safetensors, GGUF, npy or embshard table file");
}

/// The bytes of an array of this shape, or the largest number if that overflows.
inline std::uint64_t array_bytes(std::span<const std::uint64_t> shape, std::uint64_t element_bytes) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  std::uint64_t bytes = element_bytes;
  for (const std::uint64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return ~std::uint64_t{0};
  }
  return bytes;
}

inline bool overflows_fp32(double wide) {
  const bool is_wide_finite = (bit_cast<std::uint64_t>(wide) >> 52 & 0x7ffU) != 0x7ffU;
  return is_wide_finite && !is_finite(static_cast<float>(wide));
}

inline std::string shape_text(std::span<const std::uint64_t> shape) {
  std::string text;
  for (const std::uint64_t extent : shape) text += concat(text.empty() ? "" : ", ", extent);
  return concat("[", text, "]");
}

}  // namespace embshard::detail
