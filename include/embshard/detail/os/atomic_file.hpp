// Writing a file so that its path holds the old contents or the new, whole, whenever the writer stops.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "embshard/detail/os/write_lock.hpp"

namespace embshard::detail {

/// A file that gets its name when it is whole. Dropped before `publish`, it leaves nothing; nor does a process that
/// is killed, where the file system has nameless files. It replaces what a link points to, and keeps its permissions.
class atomic_file {
 public:
  explicit atomic_file(write_lock lock) : lock_(std::move(lock)), draft_path_(lock_.draft_path()), file_(create()) {
    file_.take_permissions_of(lock_.target(), S_IRUSR | S_IWUSR);
    ++drafts_;
  }

  explicit atomic_file(const std::string& path) : atomic_file(write_lock(checked(path))) {}

  /// A rename would replace even a device such as /dev/null.
  static const std::string& checked(const std::string& path) {
    if (system::is_special(path)) fail(errc::io, "cannot write '", path, "': it is not a regular file");
    return path;  // NOLINT(bugprone-return-const-ref-from-parameter)
  }

  atomic_file(const atomic_file&) = delete;
  atomic_file& operator=(const atomic_file&) = delete;
  ~atomic_file() {
    --drafts_;
    if (!draft_path_.empty()) system::remove(draft_path_);
  }

  /// A large file passes through the page cache without filling it.
  void append(std::span<const std::byte> bytes) {
    file_.append(bytes);
    cached_bytes_ += bytes.size();
    if (cached_bytes_ < most_cached_bytes) return;
    file_.drop_cached_pages();
    cached_bytes_ = 0;
  }

  /// Makes the file durable under its path. The handle stays on these contents, whoever publishes next.
  system::file publish() {
    file_.sync();
    system::file whole = std::move(file_).unpooled();
    whole.take_permissions_of(lock_.target());
    whole.name_if_nameless(draft_path_);
    system::rename(draft_path_, lock_.target());
    draft_path_.clear();
    system::file::sync_directory(system::directory_of(lock_.target()));
    return whole;
  }

 private:
  static constexpr std::size_t most_cached_bytes = std::size_t{8} << 20;
  static inline std::atomic<std::size_t> drafts_ = 0;

  /// All shards of a table are written at once. Past the first few, a draft has a name and keeps no descriptor.
  system::file create() {
    if (drafts_ <= system::descriptor_limit() / 16)
      return system::file::create_draft(system::directory_of(draft_path_), draft_path_, lock_.path());
    lock_.close_descriptor();
    return system::file::create_pooled_draft(draft_path_, lock_.path());
  }

  write_lock lock_;
  std::string draft_path_;
  system::file file_;
  std::size_t cached_bytes_ = 0;
};

}  // namespace embshard::detail
