// Tells an object that it has been copied into the child of a `fork`.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace embshard::detail::system {

/// Asking costs one load, from a page that the kernel clears in a child. Before Linux 4.14 it costs a system call.
class process_mark {
 public:
  process_mark() {
#ifdef MADV_WIPEONFORK
    void* page = ::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return;
    if (::madvise(page, 1, MADV_WIPEONFORK) == 0) {
      is_original_ = new (page) bool(true);
    } else {
      ::munmap(page, 1);
    }
#endif
  }

  process_mark(const process_mark&) = delete;
  process_mark& operator=(const process_mark&) = delete;
  ~process_mark() {
    if (is_original_ != nullptr) ::munmap(is_original_, 1);
  }

  /// Whether another process made it.
  [[nodiscard]] bool is_inherited() const noexcept {
    return is_original_ != nullptr ? !*is_original_ : ::getpid() != maker_;
  }

 private:
  bool* is_original_ = nullptr;
  pid_t maker_ = ::getpid();
};

}  // namespace embshard::detail::system
