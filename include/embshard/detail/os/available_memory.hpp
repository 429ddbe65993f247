// How much more memory this process could use.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>

#include "embshard/core/error.hpp"

namespace embshard::detail::system {

/// What the kernel could give without swapping, or the limit of a control group if that is less.
inline std::uint64_t available_memory() {
  std::uint64_t bytes = 0;
  std::ifstream counts("/proc/meminfo");
  for (std::string word; counts >> word && word != "MemAvailable:";) {
  }
  if (!(counts >> bytes)) fail(errc::io, "cannot read the available memory from /proc/meminfo: give a budget");
  bytes *= 1024;

  // Each line is "NUMBER:CONTROLLERS:GROUP". A group's parents limit it too.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_version_2 = line.starts_with("0::");
    if (!is_version_2 && line.find(":memory:") == std::string::npos) continue;
    for (std::string group = line.substr(line.find(':', line.find(':') + 1) + 1) + "/"; group.starts_with('/');) {
      group.erase(group.rfind('/'));
      std::ifstream file(is_version_2 ? concat("/sys/fs/cgroup", group, "/memory.max")
                                      : concat("/sys/fs/cgroup/memory", group, "/memory.limit_in_bytes"));
      if (std::uint64_t limit = 0; file >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace embshard::detail::system
