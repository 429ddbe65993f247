// The rotations that compressed-tensors applies while a model runs, by its config.json. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/detail/io/config_targets.hpp"
#include "embshard/detail/io/model_config.hpp"

namespace embshard::detail {

/// Modules share a matrix, which is saved for only one of them. So the tensors alone do not show every rotation.
class run_time_rotations {
 public:
  /// `folder` ends in a slash.
  explicit run_time_rotations(const std::string& folder) {
    const nlohmann::json model = config_that_mentions(folder, "transform_config");
    for (const char* section : {"quantization_config", "compression_config"}) {
      const nlohmann::json& transforms = config_member(config_member(model, section), "transform_config");
      for (const auto& [name, group] : config_member(transforms, "config_groups").items()) {
        for (const nlohmann::json& use : config_member(group, "apply")) {
          // Those of the weight are already in it.
          const nlohmann::json& location = config_member(use, "location");
          if (location != "input" && location != "output") continue;
          rotation& added = rotations_.emplace_back();
          added.matrix = concat(name, "_", location.get<std::string>(), ".weight");
          add_texts(added.targets, config_member(use, "targets"));
          add_texts(added.ignored, config_member(use, "ignore"));
        }
      }
    }
  }

  /// The name of the matrix, which need not be saved, if `module` is surely rotated. That ends in a dot.
  [[nodiscard]] std::optional<std::string> matrix_of(const std::string& module) const {
    if (rotations_.empty() || module.empty()) return std::nullopt;
    const std::vector<std::string> names{module_name_of(module)};
    const auto has = [&](const std::vector<std::string>& targets, target_match least) {
      return best_match(targets, names) >= least ||
             (names_an_embedding(module) && std::ranges::count(targets, "Embedding") != 0);
    };
    for (const rotation& each : rotations_) {
      if (has(each.targets, target_match::by_name) && !has(each.ignored, target_match::perhaps_by_name))
        return module + each.matrix;
    }
    return std::nullopt;
  }

 private:
  struct rotation {
    std::string matrix;
    std::vector<std::string> targets, ignored;
  };

  /// The files do not record a module's class.
  static bool names_an_embedding(const std::string& module) {
    constexpr std::string_view endings[] = {
        "emb.", "embedding.", "embeddings.", "embed_positions.", "wpe.", "embed_tokens_per_layer."};
    return names_tokens(module + "weight") ||
           std::ranges::any_of(endings, [&](std::string_view ending) { return module.ends_with(ending); });
  }

  std::vector<rotation> rotations_;
};

}  // namespace embshard::detail
