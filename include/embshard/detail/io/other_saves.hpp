// The signs that a folder holds more than one save of a model. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/io/safetensors.hpp"

namespace embshard::detail {

/// 0 for a broken link.
inline std::int64_t written_at(const std::string& path) {
  return system::exists(path) ? system::file::open(path).stamp().modified_ns : 0;
}

/// Whether a file is newer than an index, and has one of its tensors.
inline bool supersedes(const std::string& path, const std::string& index) try {
  if (written_at(path) <= written_at(index)) return false;
  const safetensors_file file(path);
  const std::map<std::string, std::string> listed = read_index(index).files;
  return std::any_of(listed.begin(), listed.end(),
                     [&](const auto& each) { return file.tensors().contains(each.first); });
} catch (const error&) {
  return false;  // The model does not need this file, so it may be unfetched or damaged.
}

/// The files of a model that opening `folder` passes over. Their times are no guide, since a copy can lose them.
inline std::vector<std::string> files_of_other_saves(const std::string& folder) {
  std::vector<std::string> others = files_ending_in(folder, ".distcp"), pickles = files_ending_in(folder, ".bin");
  std::erase_if(pickles, [](const std::string& path) { return !file_name_of(path).starts_with("pytorch_model"); });
  const std::vector<std::string> files = files_ending_in(folder, ".safetensors");
  if (system::exists(folder + "collection.json")) {
    others.insert(others.end(), files.begin(), files.end());
  } else if (files.empty()) {
    others.clear();
  } else {
    // A published model often has the same weights in both formats, so here only the time can tell.
    std::int64_t newest = 0;
    for (const std::string& path : files) newest = std::max(newest, written_at(path));
    std::erase_if(pickles, [&](const std::string& path) { return written_at(path) <= newest; });
    for (const std::string& index : files_ending_in(folder, "/model.safetensors.index.json")) {
      const std::set<std::string> listed = files_in_index(index);
      for (const std::string& path : files) {
        if (!listed.contains(path) && (is_of_one_rank(path) || supersedes(path, index))) others.push_back(path);
      }
    }
  }
  others.insert(others.end(), pickles.begin(), pickles.end());
  return others;
}

/// `path` is what was opened. None of these signs is certain, so they are not errors.
inline std::vector<std::string> warnings_of_other_saves(const std::string& path) {
  const std::string folder = is_folder(path) ? path + (path.ends_with('/') ? "" : "/") : system::directory_of(path);
  if (is_folder(path)) {
    if (const std::vector<std::string> others = files_of_other_saves(folder); !others.empty())
      return {concat("'", others[0], "' is of another save than the one that is read from its folder. If it is the ",
                     "later one, these rows are out of date: give each save a folder of its own")};
    const auto is_base = [](const std::string& file) { return !file_name_of(file).starts_with("adapter_model"); };
    if (system::exists(folder + "adapter_config.json") &&
        std::ranges::any_of(files_ending_in(folder, ".safetensors"), is_base))
      return {concat("the adapter in '", path, "' is not applied: if it changes a table, merge it into the model")};
  }
  // A save overwrites its `*.distcp` in place, and `.metadata` last.
  if ((!is_folder(path) && !has_ending(path, ".distcp")) || !system::exists(folder + ".metadata")) return {};
  for (const std::string& file : files_ending_in(folder, ".distcp")) {
    if (written_at(file) > written_at(folder + ".metadata"))
      return {concat("'", file, "' is newer than .metadata: unless the folder is a copy, a save was cut off, and its ",
                     "tables may mix two saves")};
  }
  return {};
}

}  // namespace embshard::detail
