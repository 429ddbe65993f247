// Taking an update directory for one model's use.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "embshard/detail/live/journal.hpp"
#include "embshard/detail/live/row_files.hpp"
#include "embshard/detail/os/fork.hpp"

namespace embshard::detail {

/// The child of a `fork` shares the lock. It must neither end it, nor keep it once its parent has let go.
struct directory_lock {
  system::file file;
  system::process_mark owner;

  explicit directory_lock(const std::string& directory)
      : file(system::file::open_lock(directory + "/lock", directory)) {}
  ~directory_lock() {
    if (!owner.is_inherited()) file.unlock();
  }
};

/// The paths of segments, of their drafts and of patch files.
inline std::vector<std::string> files_of_rows(const std::string& directory) {
  std::vector<std::string> paths;
  for (const std::string& name : system::names_in(directory)) {
    const std::size_t end = std::min(name.find_first_not_of("0123456789-"), name.size());
    const std::string ending = name.substr(end);
    const bool is_draft = ending == ".rows.writing" || (ending.starts_with(".rows.") && ending.ends_with(".tmp"));
    if (name.find('-') < end && (ending == ".rows" || is_draft)) paths.push_back(concat(directory, "/", name));
  }
  return paths;
}

/// Makes the directory if it is missing, and takes its lock. The generation is its journal's, or else a new one.
inline patch_site claim_directory(const std::string& directory) {
  system::make_directories(directory);
  // Files are made in it for as long as the model is served, and the process or a link may move meanwhile.
  const std::string lasting = system::without_links(directory);
  const auto held = std::make_shared<directory_lock>(lasting);
  if (!held->file.lock(false))
    fail(errc::busy, "'", directory, "' is in use by another live collection, or by its readers");
  if (system::exists(journal_path(lasting)))
    return {lasting, journal_reader(journal_path(lasting)).header().generation, {held, &held->file}};
  for (const std::string& file : files_of_rows(lasting)) {
    if (file.ends_with(".rows") && system::file::open(file).size() != 0)
      fail(errc::bad_file, "'", directory, "' has updated rows, but its journal is missing");
  }
  return {lasting, system::random_word(), {held, &held->file}};
}

}  // namespace embshard::detail
