// A directory that goes, with all in it, when its owner does.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "embshard/detail/os/system.hpp"

namespace embshard::tools {

class temporary_directory {
 public:
  explicit temporary_directory(const std::filesystem::path& parent = std::filesystem::temp_directory_path())
      : path_(parent / "embshard-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) detail::system::fail_with(errno, "create a directory in", parent);
  }

  temporary_directory(const temporary_directory&) = delete;
  temporary_directory& operator=(const temporary_directory&) = delete;
  ~temporary_directory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace embshard::tools
