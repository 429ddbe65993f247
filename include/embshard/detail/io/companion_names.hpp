// What a tensor's name and dtype say of its part in a table.
#pragma once

#include <string>
#include <string_view>

#include "embshard/detail/io/stored_tensor.hpp"
#include "embshard/detail/io/tensor_naming.hpp"

namespace embshard::detail {

/// Whether a tensor's elements are codes, which a scale usually turns into values.
inline bool is_code_dtype(std::string_view dtype) { return dtype == "I8" || dtype == "F8_E4M3" || dtype == "F8_E5M2"; }

inline bool has_codes(const stored_tensor& tensor) { return is_code_dtype(tensor.dtype); }

/// Whether each element holds several codes, whose scales are a tensor of their own. `has` tells which tensors exist.
template <class Has>
bool has_packed_codes(const std::string& name, std::string_view dtype, Has has) {
  if (name.ends_with("weight_packed") && dtype == "I32") return true;
  return dtype == "U8" && has(weight_of(name) + "_scale");
}

inline bool has_packed_codes(const tensor_set& tensors, const std::string& name, std::string_view dtype) {
  return has_packed_codes(name, dtype, [&](const std::string& other) { return tensors.has(other); });
}

inline bool names_an_adapter(std::string_view name) { return mentions(name, {"lora_", "trainable_tokens_"}); }

inline bool names_a_mapping(std::string_view name) { return mentions(name, {"remap", "mapping", "prun"}); }

/// Training that is aware of quantization keeps float weights, and rounds them at each lookup.
inline bool names_a_fake_quantizer(std::string_view name) {
  return name == "weight_quant" || mentions(name, {"fake_quant", "weight_quantizer", "param_quantizers"});
}

inline bool names_quantizer_params(std::string_view name) {
  return names_a_fake_quantizer(name) || mentions(name, {"scale", "zero", "qbias"});
}

/// Whether a tensor of this name, beside a table, would choose its rows or change their values.
inline bool changes_rows(std::string_view name) {
  return names_an_adapter(name) || names_a_mapping(name) || names_quantizer_params(name) ||
         mentions(name, {"weights", "mask"});
}

/// Whether a module computes its weight from this tensor. The function may leave nothing of its own in the file.
inline bool is_parametrized(const std::string& name) {
  const std::string module = module_of(name);
  return mentions("." + module, {".parametrizations."}) && name.substr(module.size()).starts_with("original");
}

}  // namespace embshard::detail
