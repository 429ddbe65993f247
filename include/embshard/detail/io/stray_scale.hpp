// Looks further for the scale of codes that have none under a usual name, so that an error can point to it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/io/tensor_companions.hpp"

namespace embshard::detail {

/// Scales that are kept as the codes are, in a second module, list or dictionary: `emb_scale.weight` for `emb.weight`,
/// or `scales.users` for `codes.users`.
template <class HasRows>
std::optional<std::string> parallel_scale(const tensor_set& tensors, const std::string& name, HasRows has_rows) {
  for (std::size_t start = 0, end = 0; (end = name.find('.', start)) != std::string::npos; start = end + 1) {
    const std::string part = name.substr(start, end - start);
    for (const std::string& stem : {part + "_", part + ".", part.substr(0, part.rfind('_') + 1), std::string()}) {
      for (const char* word : {"scale", "scales"}) {
        std::string other = concat(name.substr(0, start), stem, word, name.substr(end));
        if (other != name && tensors.has(other) && has_rows(tensors.open(other))) return other;
      }
    }
  }
  return std::nullopt;
}

/// A tensor near `codes` that `may_count`, that is no other's, and that has the name or the shape of a scale.
template <class HasRows, class MayCount>
std::optional<std::string> scale_near(const tensor_set& tensors, const std::string& codes, HasRows has_rows,
                                      MayCount may_count) {
  const std::string module = module_of(codes);
  std::vector<std::string> names = tensors.names_from(module);
  if (!module.empty()) {
    for (const std::string& prefix : {module.substr(0, module.size() - 1) + "_", std::string("scale")}) {
      for (const std::string& name : tensors.names_from(prefix)) {
        if (name.find('.', prefix.size()) == std::string::npos) names.push_back(name);
      }
    }
  }
  for (const std::string& name : names) {
    if (name == codes || !may_count(name)) continue;
    if (const std::size_t word = name.rfind("scale"); word != std::string::npos && word >= module_of(name).size()) {
      const std::string owner = name.substr(0, std::max<std::size_t>(word, 1) - 1);
      const auto ends_in_activations = [](const std::string& text) {
        return text.ends_with("input") || text.ends_with("output");
      };
      if (ends_in_activations(owner) || ends_in_activations(name)) continue;
      if (owner == codes || owner + ".weight" == codes) return name;
      if (!tensors.has(owner) && !tensors.has(owner + "_packed") && !has_weight(tensors, owner + ".")) return name;
    } else if (!name.ends_with("weight") && !name.ends_with("bias")) {
      const stored_tensor other = tensors.open(name);
      if (other.dtype.find('F') != std::string::npos && other.columns() == 1 &&
          (has_rows(other) || (other.rows() == 1 && !module.empty())))
        return name;
    }
  }
  return parallel_scale(tensors, codes, has_rows);
}

/// What may be the scale of `codes` or, if they are a piece, of the `whole` table.
inline std::optional<std::string> stray_scale(const tensor_set& tensors, const stored_tensor& codes,
                                              const companions& found, const std::optional<pieced_table>& whole) {
  std::optional<std::string> stray = scale_near(
      tensors, codes.name, [&](const stored_tensor& other) { return other.rows() == codes.rows(); },
      [&](const std::string& name) { return name != found.weights; });
  if (!whole) return stray;
  const auto has_all_rows = [&](const stored_tensor& other) { return whole->has_rows_of(tensors, other, codes); };
  for (const std::string& module : whole->modules) {
    // Around a list of layers, most scales are about something else.
    const auto may_count = [&](const std::string& name) {
      if (whole->is_weight) return true;
      return whole->has_beside(name) && (name.starts_with(module + "scale") || name.starts_with(module + "weight_") ||
                                         has_all_rows(tensors.open(name)));
    };
    if (!stray && !has_weight(tensors, module)) stray = scale_near(tensors, module + "weight", has_all_rows, may_count);
  }
  return stray;
}

}  // namespace embshard::detail
