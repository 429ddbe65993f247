// The system calls that most of the library needs. Linux-only calls have a POSIX fallback.
#pragma once

#include "embshard/detail/os/file.hpp"
#include "embshard/detail/os/paths.hpp"
#include "embshard/detail/os/random.hpp"
