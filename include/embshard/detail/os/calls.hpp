// What all system calls share: their errors, their interruptions and their descriptors.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "embshard/core/error.hpp"

namespace embshard::detail::system {

// Error numbers of our own, for a file that could not be opened again.
inline constexpr int file_is_gone = 10001;
inline constexpr int file_has_changed = 10002;

[[noreturn]] inline void fail_with(int code, const char* action, const std::string& path) {
  const auto refuse = [&](errc kind, const std::string& cause) {
    fail(kind, "cannot ", action, " '", path, "': ", cause);
  };
  if (code == file_has_changed) refuse(errc::bad_file, "it has been written to since it was opened");
  if (code == file_is_gone)
    refuse(errc::not_found, "it was replaced or removed, and the limit on open files is too low to have kept it open");
  fail(code == ENOENT ? errc::not_found : errc::io, "cannot ", action, " '", path,
       "': ", std::generic_category().message(code));
}

/// Repeats a call that a signal interrupted.
template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// The result of a call, or its negated error number.
inline long or_errno(long result) { return result < 0 ? -errno : result; }

/// How many descriptors the process may have.
inline std::size_t descriptor_limit() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? std::min<rlim_t>(limit.rlim_cur, rlim_t{1} << 30) : 1024;
}

/// One `pread`: the bytes read, or the negated error number.
inline std::int64_t try_read(int descriptor, std::uint64_t offset, std::span<std::byte> into) {
  return or_errno(
      uninterrupted([&] { return ::pread(descriptor, into.data(), into.size(), static_cast<off_t>(offset)); }));
}

/// A descriptor that is closed with this, or the error that was met in its place.
class owned_descriptor {
 public:
  explicit owned_descriptor(int number_or_negated_error = -EBADF) : number_(number_or_negated_error) {}
  owned_descriptor(const char* path, int flags)
      : number_(static_cast<int>(or_errno(uninterrupted([&] { return ::open(path, flags | O_CLOEXEC, 0666); })))) {}
  owned_descriptor(owned_descriptor&& other) noexcept : number_(std::exchange(other.number_, -EBADF)) {}
  owned_descriptor& operator=(owned_descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~owned_descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] int error() const { return std::max(-number_, 0); }

 private:
  int number_;
};

}  // namespace embshard::detail::system
