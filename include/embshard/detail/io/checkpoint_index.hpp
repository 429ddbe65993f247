// The index of a model that is saved in several files. Needs nlohmann/json.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "embshard/detail/io/json_fields.hpp"

namespace embshard::detail {

/// The file of each tensor, by the `weight_map` of a `model.safetensors.index.json`.
inline std::map<std::string, std::string> read_index(const std::string& path) {
  const std::string name = concat("the index '", path, "'");
  const nlohmann::json index = read_json(path);
  if (!index.contains("weight_map") || !index["weight_map"].is_object())
    fail(errc::bad_file, name, " has no weight_map");

  std::map<std::string, std::string> files;
  for (const auto& [tensor, value] : index["weight_map"].items()) {
    const std::string relative = value.is_string() ? value.get<std::string>() : "";
    if (relative.empty() || relative[0] == '/' || concat("/", relative, "/").find("/../") != std::string::npos ||
        relative.find('\0') != std::string::npos) {
      fail(errc::bad_file, name, " does not name a file within its own folder for tensor '", tensor, "'");
    }
    files[tensor] = system::directory_of(path) + relative;
  }
  return files;
}

/// Whether a path is a folder or JSON, and so can only be meant as a checkpoint of several files.
inline bool is_folder_or_index(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) || path.ends_with(".json");
}

}  // namespace embshard::detail
