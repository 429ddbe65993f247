// A source's `read` that says which files it reads, so that it can be seen to be unchanged without being called.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/base/stamps.hpp"
#include "embshard/detail/storage/stored_rows.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard::detail {

using read_function = decltype(matrix_source::read);

/// This is the function itself, and no member of the source, so that whoever replaces or wraps `read` drops it.
struct file_read {
  read_function read;
  /// With the source's shape and precision, all that the rows depend on but the bytes of `files`.
  std::string method;
  std::vector<std::shared_ptr<const system::file>> files = {};

  void operator()(std::uint64_t first_row, std::span<std::byte> out) const { read(first_row, out); }
};

/// For a `read` that takes nothing but `runs`. `method` says what it does with them.
[[gnu::cold]] inline read_function reading_runs(read_function read, std::string method,
                                                const std::vector<std::vector<row_run>>& runs) {
  file_read made{std::move(read), std::move(method)};
  for (const std::vector<row_run>& list : runs) {
    made.method += ';';
    for (const row_run& run : list) {
      made.method += concat(" ", to_string(run.rows), " ", run.offset, " ", run.stride, " ", run.block_rows, " ",
                            run.block_bytes, " ", run.seed);
      // These were read when the source was made, and the file may have changed since.
      if (run.held != nullptr) made.method += concat(" ", stamp_of(std::span(*run.held)));
      made.files.push_back(run.file);
    }
  }
  return made;
}

/// For a `read` that takes nothing but `parts`. It stays as it is unless they all come from files.
[[gnu::cold]] inline read_function reading_sources(read_function read, std::string method,
                                                   const std::vector<matrix_source>& parts) {
  file_read made{std::move(read), std::move(method)};
  for (const matrix_source& part : parts) {
    if (part.rows == 0) continue;
    const auto* inner = part.read.target<file_read>();
    if (inner == nullptr) return std::move(made.read);
    made.method += concat(" (", part.rows, " ", part.dim, " ", part.format.name, " ", inner->method, ")");
    made.files.insert(made.files.end(), inner->files.begin(), inner->files.end());
  }
  return made;
}

}  // namespace embshard::detail
