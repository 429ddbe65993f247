// Writing a file so that its path holds the old contents or the new, whole, whenever the writer stops.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "embshard/core/system.hpp"

namespace embshard::detail {

/// A file that gets its name when it is whole. Dropped before `publish`, it leaves nothing; nor does a process that
/// is killed, where the file system has nameless files. It replaces what a link points to, and keeps its permissions.
class atomic_file {
 public:
  explicit atomic_file(const std::string& path)
      : target_(checked(path)),
        draft_path_(concat(target_, ".", system::random_word() >> 32, ".tmp")),
        file_(system::file::create_draft(directory(), draft_path_, path)) {
    file_.take_permissions_of(target_);
  }

  atomic_file(const atomic_file&) = delete;
  atomic_file& operator=(const atomic_file&) = delete;
  ~atomic_file() {
    if (!draft_path_.empty()) system::remove(draft_path_);
  }

  void append(std::span<const std::byte> bytes) { file_.append(bytes); }

  /// Makes the file durable under its path. The handle stays on these contents, whoever publishes next.
  system::file publish() {
    file_.sync();
    file_.name_if_nameless(draft_path_);
    system::rename(draft_path_, target_);
    draft_path_.clear();
    system::file::sync_directory(directory());
    return std::move(file_);
  }

 private:
  /// A rename would replace even a device such as /dev/null.
  static std::string checked(const std::string& path) {
    if (system::is_special(path)) fail(errc::io, "cannot write '", path, "': it is not a regular file");
    return system::without_links(path);
  }

  [[nodiscard]] std::string directory() const {
    const std::size_t slash = target_.rfind('/');
    return slash == std::string::npos ? "." : target_.substr(0, slash + 1);
  }

  std::string target_;
  std::string draft_path_;
  system::file file_;
};

}  // namespace embshard::detail
