// Linux's numbers for calls that some C libraries do not wrap. Toolchains such as conda's and manylinux's have headers
// that are older than these calls, and their programs run on kernels that have them.
#pragma once

#ifdef __linux__
#include <sys/syscall.h>

namespace embshard::detail::system {

#if defined(__x86_64__)
inline constexpr long renameat2_call = 316, getrandom_call = 318, statx_call = 332;
#elif defined(__aarch64__)
inline constexpr long renameat2_call = 276, getrandom_call = 278, statx_call = 291;
#else
inline constexpr long renameat2_call = SYS_renameat2, getrandom_call = SYS_getrandom, statx_call = SYS_statx;
#endif

}  // namespace embshard::detail::system
#endif
