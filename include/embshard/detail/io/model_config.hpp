// What the config.json beside a checkpoint of transformers says about its tensors. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/json_fields.hpp"
#include "embshard/detail/io/tensor_naming.hpp"

namespace embshard::detail {

inline std::string model_config_text(const std::string& folder) {
  const system::file file = system::file::open(folder + "config.json");
  std::string text(std::min(file.size(), max_json_bytes), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

/// The settings that apply to the text model, or null if `folder`, which ends in a slash, has no file.
inline nlohmann::json read_model_config(const std::string& folder) {
  const std::string path = folder + "config.json";
  if (!system::exists(path)) return {};
  std::string text = model_config_text(folder);
  // Python writes these numbers, which JSON lacks.
  for (const std::string_view word : {"Infinity", "NaN"}) {
    for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at))
      text.replace(at, word.size(), word.size(), '9');
  }
  nlohmann::json config = parse_json(text, path);
  if (!config.contains("text_config") || !config["text_config"].is_object()) return config;
  nlohmann::json merged = config["text_config"];
  merged.update(config);
  return merged;
}

/// Most tables need no configuration, and the file may be any program's. So one that cannot be read is no error.
inline nlohmann::json config_that_mentions(const std::string& folder, std::string_view word) try {
  if (!system::exists(folder + "config.json") || !mentions(model_config_text(folder), {word})) return {};
  return read_model_config(folder);
} catch (const error&) {
  return {};
}

inline bool is_of_compressed_tensors(const std::string& folder) {
  const nlohmann::json config = read_model_config(folder);
  for (const char* section : {"quantization_config", "compression_config"}) {
    if (config.contains(section) && config[section].contains("quant_method"))
      return config[section]["quant_method"] == "compressed-tensors";
  }
  return false;
}

/// Whether rows of `bytes` bytes have the model's width only if each byte holds several codes. The bits alone do not
/// tell, since they may be those of other layers, and some writers give a code of 4 bits a whole byte.
inline bool packs_its_codes(const std::string& folder, std::uint64_t bytes) {
  const nlohmann::json config = read_model_config(folder);
  // The last is ChatGLM's, and is a number.
  for (const char* section : {"quantization_config", "compression_config", "quantization_bit"}) {
    if (!config.contains(section) || !config.contains("hidden_size")) continue;
    const nlohmann::json settings = config[section].flatten();
    for (const auto& [key, bits] : settings.items()) {
      if (!key.empty() && !key.ends_with("bits") && !key.ends_with("w_bit")) continue;
      if ((bits == 4 && config["hidden_size"] == 2 * bytes) || (bits == 2 && config["hidden_size"] == 4 * bytes))
        return true;
    }
  }
  return false;
}

/// Whether transformers calls a table of tokens so.
inline bool names_tokens(const std::string& tensor) {
  constexpr std::string_view endings[] = {".embed_tokens.weight",   ".wte.weight",    ".word_embeddings.weight",
                                          ".tok_embeddings.weight", ".shared.weight", ".backbone.embeddings.weight"};
  return std::any_of(std::begin(endings), std::end(endings),
                     [path = "." + tensor](std::string_view ending) { return path.ends_with(ending); });
}

/// A model with `tie_word_embeddings` saves one tensor for its tokens and its head. Returns that one, if `name` is
/// another name of it.
inline std::optional<std::string> tied_word_embeddings(const std::string& name,
                                                       const std::map<std::string, std::string>& tensors,
                                                       const std::string& folder) {
  constexpr std::string_view head = "lm_head.weight";
  if (!name.ends_with(head) && !names_tokens(name)) return std::nullopt;
  std::vector<std::string> tokens, heads;
  for (const auto& [tensor, file] : tensors) {
    // A module that has saved other tensors has rows of its own, and so has any that PEFT has trained.
    if (tensor.starts_with(module_of(name)) && !tensor.ends_with("bias")) return std::nullopt;
    if (file_name_of(file).starts_with("adapter_model") && (names_tokens(tensor) || tensor.ends_with(head)))
      return std::nullopt;
    // One that was packed has values of its own.
    if (names_tokens(weight_of(tensor))) tokens.push_back(tensor);
    if (weight_of(tensor).ends_with(head)) heads.push_back(tensor);
  }
  const std::vector<std::string>& saved = tokens.empty() ? heads : tokens;
  if (saved.size() != 1 || saved[0] != weight_of(saved[0])) return std::nullopt;
  const auto has_prefix_of = [](const std::string& tensor, const std::string& other, std::string_view ending) {
    return other.ends_with(ending) && tensor.starts_with(other.substr(0, other.size() - ending.size()));
  };
  const bool is_pair = name.ends_with(head)
                           ? heads.empty() && has_prefix_of(saved[0], name, head)
                           : has_prefix_of(name, saved[0], head) || (name.ends_with("coder.embed_tokens.weight") &&
                                                                     has_prefix_of(name, saved[0], "shared.weight"));
  if (!is_pair) return std::nullopt;
  const nlohmann::json config = read_model_config(folder);
  return config.contains("tie_word_embeddings") && config["tie_word_embeddings"] == true ? std::optional(saved[0])
                                                                                         : std::nullopt;
}

}  // namespace embshard::detail
