#include <sys/syscall.h>

#include <cerrno>
#include <utility>

#include "support/system_calls.hpp"

namespace testing {
namespace {

std::function<long(system_call&)> current_handler;
thread_local bool is_handling = false;

long dispatch(system_call call) {
  long result = 0;
  if (!current_handler || is_handling) {
    result = call();
  } else {
    is_handling = true;
    result = current_handler(call);
    is_handling = false;
  }
  if (result >= 0 || call.name.starts_with("io_uring_")) return result;
  errno = static_cast<int>(-result);
  return -1;
}

long or_errno(long result) { return result < 0 ? -errno : result; }

}  // namespace

intercepted::intercepted(std::function<long(system_call&)> handler) { current_handler = std::move(handler); }
intercepted::~intercepted() { current_handler = nullptr; }

}  // namespace testing

// On 64-bit Linux all these take their arguments in the same registers, however many there are.
#define WRAP(Result, symbol, name, outcome, number)                                                           \
  extern "C" Result __real_##symbol(long, ...);                                                               \
  extern "C" long __wrap_##symbol(long a, long b, long c, long d, long e) {                                   \
    return testing::dispatch({name, {a, b, c, d, e, number}, [](const testing::system_call& call) -> long {   \
                                const auto& with = call.arguments;                                            \
                                return outcome(__real_##symbol(with[0], with[1], with[2], with[3], with[4])); \
                              }});                                                                            \
  }

WRAP(int, open64, "open", testing::or_errno, -1)
WRAP(int, fcntl64, "fcntl", testing::or_errno, -1)
WRAP(int, flock, "flock", testing::or_errno, -1)
WRAP(int, fstatfs64, "fstatfs", testing::or_errno, -1)
WRAP(int, madvise, "madvise", testing::or_errno, -1)
WRAP(int, fsync, "fsync", testing::or_errno, -1)
WRAP(int, linkat, "linkat", testing::or_errno, -1)
WRAP(int, rename, "rename", testing::or_errno, -1)
WRAP(int, unlink, "unlink", testing::or_errno, -1)
WRAP(long, pread64, "pread", testing::or_errno, -1)
WRAP(int, ftruncate64, "ftruncate", testing::or_errno, -1)
WRAP(long, pwrite64, "pwrite", testing::or_errno, -1)
WRAP(long, write, "write", testing::or_errno, -1)
#ifdef EMBSHARD_WITH_LIBURING
WRAP(int, io_uring_submit, "io_uring_submit", , SYS_io_uring_enter)
WRAP(int, io_uring_queue_init_params, "io_uring_setup", , SYS_io_uring_setup)
#endif

extern "C" long __real_syscall(long, ...);
extern "C" long __wrap_syscall(long number, long a, long b, long c, long d, long e) {
  const char* name = number == SYS_io_setup       ? "io_setup"
                     : number == SYS_io_submit    ? "io_submit"
                     : number == SYS_io_getevents ? "io_getevents"
                                                  : "syscall";
  return testing::dispatch({name, {a, b, c, d, e, number}, [](const testing::system_call& call) {
                              const auto& with = call.arguments;
                              return testing::or_errno(
                                  __real_syscall(with[5], with[0], with[1], with[2], with[3], with[4], 0L));
                            }});
}
