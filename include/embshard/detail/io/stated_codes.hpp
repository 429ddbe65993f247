// Codes that look like plain I8 or FP8 ones, though their writer says otherwise. Needs nlohmann/json.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/detail/io/config_targets.hpp"
#include "embshard/detail/io/model_config.hpp"
#include "embshard/detail/io/stored_tensor.hpp"

namespace embshard::detail {

/// At any depth, since a setting may be for some modules only.
inline bool turns_on(const nlohmann::json& settings, std::string_view key) {
  const nlohmann::json leaves = settings.flatten();
  for (const auto& [path, value] : leaves.items()) {
    if (value == true && path.ends_with(concat("/", key))) return true;
  }
  return false;
}

/// ComfyUI's other formats rotate the rows, pack the codes or swizzle the scales.
inline bool is_plain_in_comfy(const nlohmann::json& layer) {
  const nlohmann::json& format = layer.is_string() ? layer : config_member(layer, "format");
  return (format == "int8_tensorwise" || format == "float8_e4m3fn" || format == "float8_e5m2") &&
         !turns_on(layer, "convrot");
}

/// ComfyUI may keep the settings of each layer in a file's metadata.
inline bool is_foreign_by_metadata(const std::map<std::string, std::string>& metadata, const std::string& tensor) {
  const auto found = metadata.find("_quantization_metadata");
  if (found == metadata.end() || !tensor.ends_with(".weight")) return false;
  const nlohmann::json all = parse_json(found->second, found->first);
  for (const auto& [layer, settings] : config_member(all, "layers").items()) {
    if (("." + tensor).ends_with(concat(".", layer, ".weight")) && !is_plain_in_comfy(settings)) return true;
  }
  return false;
}

/// What says that ComfyUI or SDNQ has rotated or rearranged the codes.
inline std::optional<std::string> sign_of_foreign_codes(const tensor_set& tensors, const stored_tensor& codes) {
  if (codes.is_foreign) return "the file's metadata";
  if (const std::string name = module_of(codes.name) + "comfy_quant"; tensors.has(name)) {
    const stored_tensor mark = tensors.open(name);
    const std::vector<std::byte> text = bytes_of_rows(elements_of(mark), {0, mark.rows()});
    if (!is_plain_in_comfy(parse_json({reinterpret_cast<const char*>(text.data()), text.size()}, name)))
      return concat("'", name, "'");
  }
  const std::string folder = codes.folder(), apart = folder + "quantization_config.json";
  if (turns_on(config_that_mentions(folder, "use_hadamard"), "use_hadamard")) return "config.json";
  if (system::exists(apart) && turns_on(read_json(apart), "use_hadamard")) return "quantization_config.json";
  return std::nullopt;
}

}  // namespace embshard::detail
