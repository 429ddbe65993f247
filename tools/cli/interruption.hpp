// Lets a command that is told to stop clear away what it has begun to write.
#pragma once

#include <filesystem>
#include <vector>

#include "embshard/serving/matrix_source.hpp"

namespace embshard::tools {

/// While one lives, SIGINT, SIGTERM and SIGHUP are only noted, and `stop_if_interrupted` then throws, so that the
/// destructors of later objects run. Its own destructor ends the process by that signal. A second one does so at once.
class deferred_signals {
 public:
  deferred_signals();
  deferred_signals(const deferred_signals&) = delete;
  deferred_signals& operator=(const deferred_signals&) = delete;
  ~deferred_signals();
};

void stop_if_interrupted();

/// The same source, whose reads stop after a signal. Nearly all the time of a long command goes to reading a source.
matrix_source interruptible(matrix_source source);

/// Notes which folders of a path do not exist yet. If an exception ends its scope, it removes those that are empty.
class new_folders {
 public:
  explicit new_folders(const std::filesystem::path& path);
  new_folders(const new_folders&) = delete;
  new_folders& operator=(const new_folders&) = delete;
  ~new_folders();

 private:
  std::vector<std::filesystem::path> deepest_first_;
};

}  // namespace embshard::tools
