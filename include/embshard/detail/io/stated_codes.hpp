// Quantizers that rotate a table before they round it, and say so outside its codes. Needs nlohmann/json.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/io/config_targets.hpp"
#include "embshard/detail/io/model_config.hpp"
#include "embshard/detail/io/stored_tensor.hpp"

namespace embshard::detail {

/// The first name is ComfyUI's, and the second SDNQ's.
inline bool states_a_rotation(const nlohmann::json& settings) {
  return config_member(settings, "convrot") == true || config_member(settings, "use_hadamard") == true;
}

/// ComfyUI may keep the settings of each layer in a file's metadata.
inline bool is_rotated_by_metadata(const std::map<std::string, std::string>& metadata, const std::string& tensor) {
  const auto found = metadata.find("_quantization_metadata");
  if (found == metadata.end() || !mentions(found->second, {"convrot"})) return false;
  const nlohmann::json all = parse_json(found->second, found->first);
  for (const auto& [layer, settings] : config_member(all, "layers").items()) {
    if (("." + tensor).ends_with(concat(".", layer, ".weight")) && states_a_rotation(settings)) return true;
  }
  return false;
}

/// What says that the codes are of rotated rows.
inline std::optional<std::string> sign_of_rotation(const tensor_set& tensors, const stored_tensor& codes) {
  if (codes.is_rotated) return "the file's metadata";
  if (const std::string name = module_of(codes.name) + "comfy_quant"; tensors.has(name)) {
    const stored_tensor mark = tensors.open(name);
    const std::vector<std::byte> text = bytes_of_rows(elements_of(mark), {0, mark.rows()});
    if (states_a_rotation(parse_json({reinterpret_cast<const char*>(text.data()), text.size()}, name)))
      return concat("'", name, "'");
  }
  const std::string folder = codes.folder(), apart = folder + "quantization_config.json";
  if (states_a_rotation(config_member(config_that_mentions(folder, "use_hadamard"), "quantization_config")))
    return "config.json";
  if (system::exists(apart) && states_a_rotation(read_json(apart))) return "quantization_config.json";
  return std::nullopt;
}

}  // namespace embshard::detail
