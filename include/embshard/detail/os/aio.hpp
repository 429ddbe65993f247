// Linux AIO, which has no wrappers in libc. The kernel's records are declared here, since its own header clashes with
// <libaio.h> and defines macros such as BLOCK_SIZE.
#pragma once

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <span>

#include "embshard/detail/os/calls.hpp"

namespace embshard::detail::system {

using aio_context = unsigned long;

/// The kernel's `iocb`, for a plain read.
struct aio_request {
  std::uint64_t tag = 0;
  std::uint64_t key_and_flags = 0;
  std::uint32_t opcode_and_priority = 0;
  std::uint32_t descriptor = 0;
  std::uint64_t buffer = 0;
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;
  std::uint64_t unused[2] = {};
};

/// The kernel's `io_event`.
struct aio_event {
  std::uint64_t tag, request;
  std::int64_t result, second_result;
};

static_assert(sizeof(aio_request) == 64 && sizeof(aio_event) == 32);

// Each of these returns a negated error number on failure.

inline long aio_setup(unsigned depth, aio_context& context) {
  return or_errno(::syscall(SYS_io_setup, depth, &context));
}

/// Waits for the reads still in flight.
inline void aio_destroy(aio_context context) { ::syscall(SYS_io_destroy, context); }

inline long aio_submit(aio_context context, std::span<aio_request*> reads) {
  return or_errno(::syscall(SYS_io_submit, context, reads.size(), reads.data()));
}

inline long aio_wait(aio_context context, std::size_t least, std::span<aio_event> events, timespec* timeout) {
  return or_errno(::syscall(SYS_io_getevents, context, least, events.size(), events.data(), timeout));
}

}  // namespace embshard::detail::system
#endif
