// When a file's times can be trusted to show that it has been written to.
#pragma once

#ifdef __linux__
#include <sys/vfs.h>
#endif

#include <chrono>
#include <optional>
#include <thread>

#include "embshard/detail/os/system.hpp"

namespace embshard::detail::system {

inline std::chrono::nanoseconds age_of(const file_stamp& stamp) {
  return std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(stamp.changed_ns);
}

/// Returns once the clock of file times has ticked, so that a later write gets another time.
inline file_stamp settled_stamp(const file& source) {
  constexpr std::chrono::milliseconds two_ticks{20};
  const file_stamp stamp = source.stamp();
  if (const auto age = age_of(stamp); std::chrono::abs(age) < two_ticks) std::this_thread::sleep_for(two_ticks - age);
  return stamp;
}

/// The time of a file's inode shows a write that kept its other time, unless a new name or attribute accounts for it.
inline bool is_unwritten_since(const file& source, const file_stamp& then) {
  try {
    const file_stamp now = source.stamp();
    if (now.size != then.size || now.modified_ns != then.modified_ns) return false;
    return now == then || now.attributes != then.attributes || !source.is_at(source.first_path());
  } catch (const error&) {
    return false;
  }
}

/// A stamp that any later write will change, if there is one. No program can set the time of an inode back.
inline std::optional<file_stamp> trusted_stamp(const file& source) {
#ifdef __linux__
  // On tmpfs, a write through a mapping may set no time at all.
  constexpr int tmpfs = 0x01021994;
  if (struct statfs place{}; ::statfs(source.first_path().c_str(), &place) != 0 || place.f_type == tmpfs)
    return std::nullopt;
#endif
  const file_stamp stamp = settled_stamp(source);
  // Images and object stores give whole seconds, and often the same one to every version of a file.
  if (stamp.changed_ns % 1'000'000'000 == 0) return std::nullopt;
  source.wait_for_writes();  // A write sets the times as it begins, and may take many seconds.
  try {
    // Elsewhere such a write sets the times if its page is clean.
    if (age_of(stamp) < std::chrono::hours(1)) source.sync();
  } catch (const error&) {
    return std::nullopt;
  }
  return stamp;
}

}  // namespace embshard::detail::system
