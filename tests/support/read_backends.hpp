// The ways of reading files that this machine has. They come from the kernel and not from the library, so that the
// tests fail if the library has left one out.
#pragma once

#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>
#if __has_include(<liburing.h>) && !defined(EMBSHARD_TEST_WITHOUT_IO_URING)
#include <liburing.h>
#define EMBSHARD_TEST_IO_URING
#endif

#include <vector>

#include "embshard/storage/io_options.hpp"

namespace testing {

/// The best last. Containers often forbid the asynchronous ones.
inline std::vector<embshard::io_backend> usable_backends() {
  std::vector<embshard::io_backend> usable = {embshard::io_backend::pread};
  if (aio_context_t context = 0; ::syscall(SYS_io_setup, 1, &context) == 0) {
    ::syscall(SYS_io_destroy, context);
    usable.push_back(embshard::io_backend::linux_aio);
  }
#ifdef EMBSHARD_TEST_IO_URING
  io_uring_params settings{};
  if (const long ring = ::syscall(SYS_io_uring_setup, 1, &settings); ring >= 0) {
    ::close(static_cast<int>(ring));
    if ((settings.features & IORING_FEAT_EXT_ARG) != 0) usable.push_back(embshard::io_backend::io_uring);
  }
#endif
  return usable;
}

}  // namespace testing
