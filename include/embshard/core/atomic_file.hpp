// Writing a file so that its path holds the old contents or the new, whole, whenever the writer stops.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "embshard/core/system.hpp"

namespace embshard::detail {

/// A file written under a temporary name beside its path. Dropped before `publish`, it leaves nothing.
class atomic_file {
 public:
  explicit atomic_file(const std::string& path)
      : draft_path_(concat(checked(path), ".", system::random_word() >> 32, ".tmp")),
        file_(system::file::create(draft_path_, path)) {}

  atomic_file(const atomic_file&) = delete;
  atomic_file& operator=(const atomic_file&) = delete;
  ~atomic_file() {
    if (!draft_path_.empty()) system::remove(draft_path_);
  }

  void append(std::span<const std::byte> bytes) { file_.append(bytes); }

  /// Makes the file durable under its path. The handle stays on these contents, whoever publishes next.
  system::file publish() {
    file_.sync();
    system::rename(draft_path_, file_.path());
    draft_path_.clear();
    const std::size_t slash = file_.path().rfind('/');
    system::file::sync_directory(slash == std::string::npos ? "." : file_.path().substr(0, slash + 1));
    return std::move(file_);
  }

 private:
  /// A rename would replace even a device such as /dev/null.
  static std::string checked(const std::string& path) {
    if (system::is_special(path)) fail(errc::io, "cannot write '", path, "': it is not a regular file");
    return path;
  }

  std::string draft_path_;
  system::file file_;
};

}  // namespace embshard::detail
