// Random numbers from the system.
#pragma once

#include <unistd.h>

#include <cstdint>

#include "embshard/detail/os/call_numbers.hpp"
#include "embshard/detail/os/calls.hpp"

namespace embshard::detail::system {

inline std::uint64_t random_word() {
  std::uint64_t word = 0;
  constexpr long bytes = sizeof(word);
#ifdef __linux__
  if (uninterrupted([&] { return ::syscall(getrandom_call, &word, bytes, 0); }) == bytes) return word;
#endif
  const owned_descriptor source("/dev/urandom", O_RDONLY);
  if (source.error() != 0) fail_with(source.error(), "open", "/dev/urandom");
  if (const long got = or_errno(uninterrupted([&] { return ::read(source.number(), &word, bytes); })); got != bytes)
    fail_with(got < 0 ? static_cast<int>(-got) : EIO, "read", "/dev/urandom");
  return word;
}

}  // namespace embshard::detail::system
