// Every system call of the library. Linux-only calls have a POSIX fallback or say that they are missing.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/aio_abi.h>
#include <sys/syscall.h>
#endif

#include <cerrno>
#include <climits>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "embshard/core/bits.hpp"
#include "embshard/core/error.hpp"

namespace embshard::detail::system {

[[noreturn]] inline void fail_with(int code, const char* action, const std::string& path) {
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

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Maps zeroed memory on a huge-page boundary and asks for huge pages. Null if there is none.
inline void* map_huge(std::size_t bytes) {
  if (bytes > ~std::size_t{0} / 2) return nullptr;
  const std::size_t length = round_up(bytes, huge_page_bytes);
  void* mapping = ::mmap(nullptr, length + huge_page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const std::size_t lead = (0 - reinterpret_cast<std::uintptr_t>(mapping)) % huge_page_bytes;
  std::byte* start = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) ::munmap(mapping, lead);
  ::munmap(start + length, huge_page_bytes - lead);
#ifdef MADV_HUGEPAGE
  ::madvise(start, length, MADV_HUGEPAGE);
#endif
  return start;
}

/// Keeps a block from `map_huge` from taking a whole huge page for its last few bytes.
inline void keep_tail_small([[maybe_unused]] std::byte* start, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_NOHUGEPAGE
  const std::size_t tail = bytes % huge_page_bytes;
  if (bytes >= huge_page_bytes / 2 && tail != 0) ::madvise(start + (bytes - tail), huge_page_bytes, MADV_NOHUGEPAGE);
#endif
}

inline void unmap_huge(void* start, std::size_t bytes) { ::munmap(start, round_up(bytes, huge_page_bytes)); }

inline std::uint64_t random_word() {
  std::uint64_t word = 0;
  if (::getentropy(&word, sizeof(word)) != 0) fail_with(errno, "read", "the system's random source");
  return word;
}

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

/// Gives each of two files or directories the other's name, in one step.
inline void swap_names(const std::string& from, const std::string& to) {
#ifdef RENAME_EXCHANGE
  if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_EXCHANGE) != 0) fail_with(errno, "replace", to);
#else
  fail(errc::unsupported, "cannot replace '", to, "' by '", from, "' on this system: remove it first");
#endif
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

/// Tells a file from every other, and from itself before a write. Times are in nanoseconds, but tick more coarsely.
struct file_stamp {
  std::uint64_t device = 0, inode = 0, size = 0;
  std::int64_t modified_ns = 0, changed_ns = 0;

  friend auto operator<=>(const file_stamp&, const file_stamp&) = default;
};

/// An open file. Errors name `path()`.
class file {
 public:
  /// Opens a regular file for reading.
  static file open(const std::string& path) {
    if (is_special(path)) fail(errc::bad_file, "'", path, "' is not a regular file");
    return {path, O_RDONLY, "open", path};
  }

  /// Creates a file with no name in `directory`, or if it cannot, `path`. Errors speak of `shown_as`.
  static file create_draft([[maybe_unused]] const std::string& directory, const std::string& path,
                           const std::string& shown_as) {
#ifdef O_TMPFILE
    if (::access("/proc/self/fd", X_OK) == 0) {
      std::string name = shown_as;  // Nothing may throw once the file is open.
      const int descriptor = ::open(directory.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
      if (descriptor >= 0) return {descriptor, std::move(name)};
    }
#endif
    return {path, O_RDWR | O_CREAT | O_EXCL, "create", shown_as};
  }

  /// Opens or creates a file that is only there to be locked.
  static file open_lock(const std::string& path, const std::string& shown_as) {
    return {path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW, "create", shown_as};
  }

  /// Opens or creates a file that is read and written at any offset.
  static file open_for_update(const std::string& path) { return {path, O_RDWR | O_CREAT, "open", path}; }

  /// Makes the names in a directory durable.
  static void sync_directory(const std::string& path) { file(path, O_RDONLY, "open", path).sync(); }

  /// Makes a directory's own name durable. If its parent may not be read, that takes syncing the whole file system.
  static void sync_name_of_directory(const std::string& path) {
    try {
      return sync_directory(path + "/..");
    } catch (const error&) {
      if (::faccessat(AT_FDCWD, (path + "/..").c_str(), R_OK, AT_EACCESS) == 0) throw;
    }
    if (::syncfs(file(path, O_RDONLY, "open", path).descriptor_) != 0) fail_with(errno, "sync", path);
  }

  file(file&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)),
        path_(std::move(other.path_)),
        is_nameless_(other.is_nameless_) {}
  file& operator=(file&&) = delete;
  ~file() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::string& path() const { return path_; }

  [[nodiscard]] std::uint64_t size() const {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) fail_with(errno, "measure", path_);
    return static_cast<std::uint64_t>(status.st_size);
  }

  /// As the file is now.
  [[nodiscard]] file_stamp stamp() const {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) fail_with(errno, "measure", path_);
    const auto ns = [](timespec time) { return std::int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec; };
    return {status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size), ns(status.st_mtim),
            ns(status.st_ctim)};
  }

  /// Whether `path` leads to this file now.
  [[nodiscard]] bool is_at(const std::string& path) const {
    struct stat mine{}, named{};
    return ::fstat(descriptor_, &mine) == 0 && ::stat(path.c_str(), &named) == 0 && mine.st_dev == named.st_dev &&
           mine.st_ino == named.st_ino;
  }

  /// A read-only handle with flags of its own on the same contents, whatever has the name now.
  [[nodiscard]] file reopened() const {
    for (const std::string& way : {concat("/proc/self/fd/", descriptor_), path_}) {
      if (is_at(way)) return {way, O_RDONLY, "open", path_};
    }
    fail(errc::io, "'", path_, "' was replaced while it was being opened");
  }

  /// False if another handle has the lock. A file system without locks grants them all.
  [[nodiscard]] bool lock(bool waits) const {
    if (uninterrupted([&, this] { return ::flock(descriptor_, LOCK_EX | (waits ? 0 : LOCK_NB)); }) == 0) return true;
    if (errno == EWOULDBLOCK) return false;
    if (errno != ENOLCK && errno != ENOSYS && errno != EOPNOTSUPP) fail_with(errno, "lock", path_);
    return true;
  }

  /// Closing is not enough, if a child process has inherited the handle.
  void unlock() const noexcept { ::flock(descriptor_, LOCK_UN); }

  /// One `pread`: the bytes read, or the negated error number.
  [[nodiscard]] std::int64_t try_read(std::uint64_t offset, std::span<std::byte> into) const {
    const auto result =
        uninterrupted([&, this] { return ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset)); });
    return result < 0 ? -errno : result;
  }

  /// Fills `into`, or throws.
  void read(std::uint64_t offset, std::span<std::byte> into) const {
    for (std::size_t done = 0; done < into.size();) {
      const std::int64_t result = try_read(offset + done, into.subspan(done));
      if (result < 0) fail_with(static_cast<int>(-result), "read", path_);
      if (result == 0) {
        fail(errc::bad_file, "'", path_, "' is truncated: it has ", size(), " bytes, and a read needs ",
             offset + into.size());
      }
      done += static_cast<std::size_t>(result);
    }
  }

  void append(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const auto result = uninterrupted([&, this] { return ::write(descriptor_, bytes.data(), bytes.size()); });
      if (result < 0) fail_with(errno, "write", path_);
      bytes = bytes.subspan(static_cast<std::size_t>(result));
    }
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) const {
    for (std::size_t done = 0; done < bytes.size();) {
      const auto result = uninterrupted([&, this] {
        return ::pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      });
      if (result < 0) fail_with(errno, "write", path_);
      done += static_cast<std::size_t>(result);
    }
  }

  /// For a few bytes that can be done without.
  void try_write(std::uint64_t offset, std::span<const std::byte> bytes) const noexcept {
    uninterrupted([&, this] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
  }

  void truncate(std::uint64_t size) const {
    if (uninterrupted([&, this] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); }) != 0)
      fail_with(errno, "resize", path_);
  }

  /// If there is a file at `path`.
  void take_permissions_of(const std::string& path) const {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0) ::fchmod(descriptor_, status.st_mode & 0777);
  }

  void name_if_nameless(const std::string& path) const {
    if (!is_nameless_) return;
    const std::string self = concat("/proc/self/fd/", descriptor_);
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_with(errno, "publish", path_);
  }

  void sync() const {
    if (uninterrupted([&, this] { return ::fsync(descriptor_); }) != 0) fail_with(errno, "sync", path_);
  }

  /// Starts writing dirty pages out, and takes the clean ones out of the page cache.
  void drop_cached_pages() const {
#ifdef POSIX_FADV_DONTNEED
    ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
#endif
  }

  /// Starts bringing some bytes into the page cache.
  void expect_use([[maybe_unused]] std::uint64_t offset, [[maybe_unused]] std::size_t bytes) const {
#ifdef POSIX_FADV_WILLNEED
    ::posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
#endif
  }

  /// Turns reading ahead off.
  void expect_random_reads() const {
#ifdef POSIX_FADV_RANDOM
    ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
#endif
  }

  /// Makes reads go round the page cache, or through it again. False if the file system cannot.
  [[nodiscard]] bool set_direct([[maybe_unused]] bool direct) const {
#ifdef O_DIRECT
    const int flags = ::fcntl(descriptor_, F_GETFL);
    return ::fcntl(descriptor_, F_SETFL, direct ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
#else
    return false;
#endif
  }

 private:
  file(const std::string& path, int flags, const char* action, std::string shown_as)
      : descriptor_(uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); })),
        path_(std::move(shown_as)) {
    if (descriptor_ < 0) fail_with(errno, action, path_);
  }

  file(int nameless, std::string shown_as) : descriptor_(nameless), path_(std::move(shown_as)), is_nameless_(true) {}

  int descriptor_;
  std::string path_;
  bool is_nameless_ = false;
};

/// Some bytes of a file, read-only, in the pages that all processes share.
class mapping {
 public:
  mapping(const file& source, std::uint64_t begin, std::uint64_t end, bool reads_ahead)
      : begin_(begin - begin % static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE))),
        bytes_(end - begin_),
        start_(::mmap(nullptr, bytes_, PROT_READ, MAP_SHARED, source.descriptor(), static_cast<off_t>(begin_))) {
    if (start_ == MAP_FAILED) fail_with(errno, "map", source.path());
#ifdef MADV_POPULATE_READ
    if (reads_ahead && ::madvise(start_, bytes_, MADV_POPULATE_READ) == 0) return;
#endif
    ::madvise(start_, bytes_, reads_ahead ? MADV_WILLNEED : MADV_RANDOM);
  }

  mapping(mapping&& other) noexcept
      : begin_(other.begin_), bytes_(other.bytes_), start_(std::exchange(other.start_, nullptr)) {}
  mapping& operator=(mapping&&) = delete;
  ~mapping() {
    if (start_ != nullptr) ::munmap(start_, bytes_);
  }

  /// The byte at an offset of the file.
  [[nodiscard]] const std::byte* at(std::uint64_t offset) const {
    return static_cast<const std::byte*>(start_) + (offset - begin_);
  }

 private:
  std::uint64_t begin_;
  std::size_t bytes_;
  void* start_;
};

#ifdef __linux__
// Linux AIO has no wrappers in libc. Each of these returns a negated error number on failure.

inline long or_errno(long result) { return result < 0 ? -errno : result; }

inline long aio_setup(unsigned depth, aio_context_t& context) {
  return or_errno(::syscall(SYS_io_setup, depth, &context));
}

/// Waits for the reads still in flight.
inline void aio_destroy(aio_context_t context) { ::syscall(SYS_io_destroy, context); }

inline long aio_submit(aio_context_t context, std::span<iocb*> reads) {
  return or_errno(::syscall(SYS_io_submit, context, reads.size(), reads.data()));
}

inline long aio_wait(aio_context_t context, std::size_t least, std::span<io_event> events, timespec* timeout) {
  return or_errno(::syscall(SYS_io_getevents, context, least, events.size(), events.data(), timeout));
}
#endif

}  // namespace embshard::detail::system
