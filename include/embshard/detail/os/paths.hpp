// System calls on the names of files.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "embshard/detail/os/call_numbers.hpp"
#include "embshard/detail/os/calls.hpp"

namespace embshard::detail::system {

/// Whether something other than a regular file, such as a directory or a device, has this name.
inline bool is_special(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

/// The file that `path` leads to, or `path` if there is none yet.
inline std::string without_links(const std::string& path) {
  char resolved[PATH_MAX];
  return ::realpath(path.c_str(), resolved) != nullptr ? resolved : path;
}

inline void make_directories(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string parent = path.substr(0, end);
    if (::mkdir(parent.c_str(), 0777) != 0 && errno != EEXIST) fail_with(errno, "create directory", parent);
  }
}

inline void rename(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_with(errno, "publish", to);
}

/// Gives each of two files or directories the other's name. Where that cannot be done in one step, as on NFS, `to` is
/// missing for a moment, in which what it held is called `from` and ".old".
inline void swap_names(const std::string& from, const std::string& to) {
#ifdef __linux__
  constexpr unsigned exchange = 2;
  if (::syscall(renameat2_call, AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), exchange) == 0) return;
  if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) fail_with(errno, "replace", to);
#endif
  const std::string aside = from + ".old";
  if (std::rename(to.c_str(), aside.c_str()) != 0) fail_with(errno, "replace", to);
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    const int cause = errno;
    if (std::rename(aside.c_str(), to.c_str()) != 0) fail_with(errno, "put back", aside);
    fail_with(cause, "replace", to);
  }
  if (std::rename(aside.c_str(), from.c_str()) != 0) fail_with(errno, "clear away", aside);
}

inline std::string directory_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

inline bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

/// With "." and "..". Unlike `std::filesystem`, it survives a failed allocation.
inline std::vector<std::string> names_in(const std::string& path) {
  const std::unique_ptr<DIR, void (*)(DIR*)> directory(::opendir(path.c_str()), [](DIR* open) { ::closedir(open); });
  if (directory == nullptr) fail_with(errno, "list", path);
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(directory.get())) names.emplace_back(entry->d_name);
  return names;
}

inline void remove(const std::string& path) noexcept { ::unlink(path.c_str()); }

}  // namespace embshard::detail::system
