// The tensors beside a table that change what its rows mean, by the names that their writers give them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/companion_names.hpp"
#include "embshard/detail/io/stored_tensor.hpp"
#include "embshard/detail/io/tensor_naming.hpp"

namespace embshard::detail {

struct companions {
  std::vector<std::string> scales, zero_points;
  std::string weights, mapping;      ///< Of a model2vec table, or empty.
  std::string shape;                 ///< Of the codes that a tensor has packed, or empty.
  std::vector<std::string> id_maps;  ///< Mappings of other tables, whose meaning only their writer knows.
  std::vector<std::string> others;   ///< Those that embshard cannot apply.

  [[nodiscard]] std::vector<std::string> all() const {
    std::vector<std::string> names = scales;
    names.insert(names.end(), zero_points.begin(), zero_points.end());
    names.insert(names.end(), id_maps.begin(), id_maps.end());
    names.insert(names.end(), others.begin(), others.end());
    for (const std::string& name : {shape, weights, mapping}) {
      if (!name.empty()) names.push_back(name);
    }
    return names;
  }
};

class companion_search {
 public:
  /// `outer` is set if the table is a piece, or may be one.
  companion_search(const tensor_set& tensors, const stored_tensor& table, std::optional<pieced_table> outer)
      : tensors_(tensors), table_(table), outer_(std::move(outer)) {}

  /// Looks under `name` and, for a tied tensor that has none there, under its other names.
  /// `scale` takes the place of the scales that are found, unless it is empty.
  companions find(const std::string& name, const std::string& scale = {}) && {
    const bool is_packed =
        has_packed_codes(tensors_, name, table_.dtype) || has_packed_codes(tensors_, table_.name, table_.dtype);
    is_coded_ = has_codes(table_) || is_packed || !scale.empty() ||
                (table_.dtype == "U32" && tensors_.has(module_of(name) + "scales"));
    const auto plain = [&](const std::string& own) { return is_packed ? weight_of(own) : own; };
    look_around(plain(name));
    if (name != table_.name && found_.all().empty()) look_around(plain(table_.name));
    for (const std::string& tied :
         has_codes(table_) ? tensors_.names_tied_to(table_.name) : std::vector<std::string>()) {
      if (found_.all().empty()) look_around(tied);
    }
    if (is_packed) look_around_packed(plain(name));
    if (weight_of(name) == module_of(name) + "weight" || is_packed) look_for_rotations(module_of(name), is_packed);
    if (!scale.empty()) found_.scales = {scale};
    // A linear layer in FP8 has a bias too, so naming the scale says that it stands alone.
    if ((table_.dtype == "I8" || (has_codes(table_) && scale.empty())) && found_.scales.size() == 1)
      look_beside(found_.scales[0]);
    look_through_module(plain(name));
    look_for_row_vectors(name);
    look_for_hooks(name, scale);
    for (const std::string& own : has_codes(table_) ? all_names() : std::vector<std::string>())
      look_for_hooks(own, scale);
    if (is_coded_) look_for_matrices(plain(name));
    return std::move(found_);
  }

 private:
  enum class role : std::uint8_t { scale, zero_point, weights, mapping, other, other_of_codes };

  static constexpr std::pair<std::string_view, role> words[] = {
      {"scale", role::scale},
      {"scales", role::scale},
      {"scale_inv", role::scale},
      {"SCB", role::scale},
      {"zero_point", role::zero_point},
      {"zero_points", role::zero_point},
      {"weights", role::weights},
      {"row_weights", role::weights},
      {"token_weights", role::weights},
      {"mapping", role::mapping},
      {"token_mapping", role::mapping},
      {"remap", role::mapping},
      {"remapping", role::mapping},
      {"index_remapping", role::mapping},
      {"compressed_indices_mapping", role::mapping},
      {"absmax", role::other},
      {"quant_map", role::other},
      {"pre_quant_scale", role::other},
      {"zeros", role::other_of_codes},
      {"qzeros", role::other_of_codes},
      {"zp", role::other_of_codes},
      {"offset", role::other_of_codes},
      {"biases", role::other_of_codes},
      {"min", role::other_of_codes},
      {"mins", role::other_of_codes},
      {"ranges", role::other_of_codes},
      {"qscale", role::other_of_codes},
      {"qbias", role::other_of_codes},
      {"scale_2", role::other_of_codes},
      {"global_scale", role::other_of_codes},
      {"g_idx", role::other_of_codes},
      {"codebook", role::other_of_codes},
      {"codebooks", role::other_of_codes},
  };

  /// What pruning and parametrizations call the table, and the start of what they add to it.
  static constexpr std::pair<std::string_view, std::string_view> wrappers[] = {{"weight_orig", "weight_mask"},
                                                                               {"weight_orig", "weight_u"},
                                                                               {"weight_v", "weight_g"},
                                                                               {"original1", "original0"},
                                                                               {"weight.original", "weight.0."}};

  void look_around(const std::string& name) {
    const std::string module = module_of(name);
    if (name == module + "embeddings" || name == "embedding.weight")
      find_model2vec(name == "embedding.weight" ? "" : module);
    look_after(name);
    // What a module holds belongs to its weight, if it has one.
    const bool is_weight = name == module + "weight", lacks_scale = has_codes(table_) && found_.scales.empty();
    if (weight_of(name) == module + "weight" || !has_weight(tensors_, module)) {
      look_under(module, is_weight || lacks_scale);
      if (lacks_scale) look_under(module + "weight_", true);
    }
    if (is_weight && !module.empty()) look_under(module.substr(0, module.size() - 1) + "_", lacks_scale);
    if (outer_) look_around_pieces(*outer_, lacks_scale);
    if (table_.dtype == "U8" && name.ends_with("_blocks")) look_under(name.substr(0, name.rfind('_') + 1), true);
    // PEFT moves a module into a base_layer, and whatever lies beside that is an adapter, of one of many kinds.
    if (const std::size_t base = ("." + module).rfind(".base_layer."); base != std::string::npos) {
      const std::string wrapper = module.substr(0, base);
      for (const std::string& other : tensors_.names_from(wrapper)) {
        if (!other.starts_with(wrapper + "base_layer.")) add(found_.others, other);
      }
    }
    for (const auto& [ending, added] : wrappers) {
      if (!name.ends_with(ending)) continue;
      for (const std::string& other : tensors_.names_from(concat(name.substr(0, name.size() - ending.size()), added)))
        add(found_.others, other);
    }
  }

  void look_after(const std::string& name) {
    for (const char* separator : {"_", "."}) {
      look_under(name + separator, true);
      if (has_codes(table_) && tensors_.has(name + separator + "bias")) add(found_.others, name + separator + "bias");
    }
  }

  /// A module has a vector as long as a row only to apply it: as a norm, as bitsandbytes' `StableEmbedding` does, or in
  /// place of a row. A `bias` is that of a linear layer, and a quantizer's vectors are judged by their names.
  void look_for_row_vectors(const std::string& name) {
    const std::string module = module_of(name);
    if (name != module + "weight" || table_.columns() == 1 || (module.empty() && tensors_.is_partial())) return;
    for (const std::string& key : tensors_.names_from(module.empty() ? "norm." : module)) {
      if (key.ends_with("bias") || key.starts_with(name) || names_quantizer_params(key.substr(module.size()))) continue;
      const stored_tensor other = tensors_.open(key);
      if (other.is_flat() && !other.has_integers() && other.rows() == table_.columns()) add(found_.others, key);
    }
  }

  /// A quantizer may keep part of the rows apart from the codes, as SDNQ does in `svd_up` and `svd_down`.
  void look_for_matrices(const std::string& name) {
    const std::string module = module_of(name);
    if (module.empty() || name != module + "weight") return;
    for (const std::string& key : tensors_.names_from(module)) {
      if (module_of(key) != module || key.ends_with("bias") || key.starts_with(name) ||
          names_quantizer_params(key.substr(module.size())))
        continue;
      const stored_tensor other = tensors_.open(key);
      if (other.shape.size() == 2 && other.rows() == table_.rows() && !other.has_integers()) add(found_.others, key);
    }
  }

  [[nodiscard]] std::vector<std::string> all_names() const {
    std::vector<std::string> names = tensors_.names_tied_to(table_.name);
    names.push_back(table_.name);
    return names;
  }

  /// NNCF keeps scales, masks and fake quantizers in hooks, which are named for the weight or for the lookup. They are
  /// in the module that it was given, which may be any around the table.
  void look_for_hooks(const std::string& name, const std::string& scale) {
    std::size_t start = 0;
    do {
      const std::string weight = name.substr(start), on_weight = concat("post_hooks.", weight, "__"),
                        on_lookup = concat("pre_hooks.", module_of(weight), "embedding.");
      for (const std::string& key : tensors_.names_from(name.substr(0, start) + "__nncf_hooks.")) {
        std::string path = key;
        std::ranges::replace_if(path, [](char letter) { return letter == ':' || letter == '/'; }, '.');
        if (mentions(path, {on_weight, on_lookup}) && key != scale) add(found_.others, key);
      }
      start = name.find('.', start) + 1;
    } while (start != 0);
  }

  /// ComfyUI marks its own layout.
  void look_around_packed(const std::string& weight) {
    if (tensors_.has(weight + "_shape")) found_.shape = weight + "_shape";
    if (const std::string mark = module_of(weight) + "comfy_quant"; tensors_.has(mark)) add(found_.others, mark);
  }

  /// compressed-tensors keeps a rotation that is not yet applied as a submodule. Unless `is_name_enough`, it must
  /// have the form of one too, since an ordinary layer may be called so.
  void look_for_rotations(const std::string& module, bool is_name_enough) {
    if (module.empty()) return;
    for (const std::string& other : tensors_.names_from(module)) {
      if (!other.ends_with("_input.weight") && !other.ends_with("_output.weight")) continue;
      if (is_name_enough || (module_of(module_name_of(other)) == module && has_form_of_rotation(other)))
        add(found_.others, other);
    }
  }

  /// It is square, has no bias, and may serve each head by itself.
  [[nodiscard]] bool has_form_of_rotation(const std::string& name) const {
    if (tensors_.has(module_of(name) + "bias")) return false;
    const std::vector<std::uint64_t> shape = tensors_.open(name).shape;
    return shape.size() == 2 && shape[0] == shape[1] && shape[0] > 1 &&
           (table_.columns() % shape[0] == 0 || table_.rows() % shape[0] == 0);
  }

  /// A piece's own scale takes the place of a shared one, but not of the whole table's other companions.
  void look_around_pieces(const pieced_table& whole, bool lacks_scale) {
    if (!whole.is_sure) lacks_scale = lacks_scale && found_.scales.empty();
    for (const std::string& module : whole.modules) {
      const std::vector<std::string> own = found_.scales, own_maps = found_.id_maps;
      // The top of a file has lists of layers too, beside tensors that have nothing to do with them.
      const bool is_sure = whole.is_sure && (whole.is_weight || !module.empty() || module == whole.modules[0]);
      if (whole.is_weight) {
        look_after(module + "weight");
        look_under(module, has_codes(table_));
        if (!module.empty()) look_under(module_name_of(module) + "_", lacks_scale && found_.scales.empty());
      } else {
        if (is_sure || is_coded_) look_under(module + "weight_", true);
        look_under(module, lacks_scale && module == whole.modules[0], !is_sure);
      }
      if (!own.empty()) found_.scales = own;
      look_through_module(module + "weight", &whole);
      // The whole table's ids say nothing about the rows of one piece.
      if (!whole.pattern.empty() || !is_sure) found_.id_maps = own_maps;
      if (!is_sure) continue;
      for (const std::string& adapter : tensors_.names_from(module + "lora_")) add(found_.others, adapter);
      look_for_rotations(module, false);
    }
  }

  void find_model2vec(const std::string& module) {
    if (tensors_.has(module + "weights") && tensors_.open(module + "weights").is_flat())
      found_.weights = module + "weights";
    if (tensors_.has(module + "mapping")) found_.mapping = module + "mapping";
  }

  /// Unless `is_its_own`, the names may be about something else, and only a tensor with an entry for each row counts.
  /// If it `needs_all_pieces`, those are the rows of the whole table.
  void look_under(const std::string& prefix, bool is_its_own, bool needs_all_pieces = false) {
    for (const auto& [word, kind] : words) {
      const std::string name = prefix + std::string(word);
      if (!tensors_.has(name) || (kind == role::other_of_codes && !is_coded_)) continue;
      const stored_tensor other = tensors_.open(name);
      if (other.name == table_.name) continue;
      const bool is_for_each_row =
          other.is_flat() && kind != role::mapping &&
          ((other.rows() == table_.rows() && !needs_all_pieces) ||
           (outer_ && other.rows() > table_.rows() && other.rows() == outer_->count_rows(tensors_)));
      const bool counts = kind == role::mapping   ? other.is_flat() && other.has_integers()
                          : kind == role::weights ? is_for_each_row
                                                  : is_its_own || (is_for_each_row && found_.scales.empty());
      if (counts) add(list_for(kind), name);
    }
  }

  /// The rest of a weight's module, where a name need only hint at a companion if its shape fits too.
  /// `whole` is set if the weight is only what pieces make up.
  void look_through_module(const std::string& name, const pieced_table* whole = nullptr) {
    const std::string module = module_of(name);
    if (name != module + "weight") return;
    const bool is_quantized = has_codes(table_) || table_.has_integers();
    const bool is_name_enough = whole == nullptr || whole->is_weight;
    // At the top of a file, most tensors have nothing to do with the table.
    std::vector<std::string> keys = module.empty()   ? tensors_.names_from("lora_")
                                    : is_name_enough ? tensors_.names_from(module)
                                                     : tensors_.hints_in(module);
    if (module.empty()) {
      for (const char* start : {"weight_fake_quant", "weight_quantizer", "weight_quant.", "param_quantizers."})
        std::ranges::copy(tensors_.names_from(start), std::back_inserter(keys));
    }
    for (const std::string& key : keys) {
      const std::string member = key.substr(module.size(), key.find('.', module.size()) - module.size());
      if (!changes_rows(member) || (is_quantized && names_quantizer_params(member))) continue;
      if (whole != nullptr && key.starts_with(whole->start) && whole->start != module) continue;
      if (!is_name_enough && module_of(key) != module) continue;
      const stored_tensor other = tensors_.open(key);
      if (other.bytes == 0 || other.name == table_.name) continue;
      if (names_a_mapping(member) && other.is_flat() && other.has_integers()) {
        if (is_name_enough) add(found_.id_maps, key);
      } else if ((is_name_enough && (names_an_adapter(member) || names_a_fake_quantizer(member))) ||
                 (whole != nullptr ? whole->has_rows_of(tensors_, other, table_)
                                   : !other.shape.empty() && other.rows() == table_.rows())) {
        add(found_.others, key);
      }
    }
  }

  /// Whatever shifts the codes is named as their scale is, so `x_bias` goes with `x_scale`.
  void look_beside(const std::string& scale) {
    const std::size_t word = scale.rfind("scale");
    const std::string stem = word == std::string::npos ? module_of(scale) : scale.substr(0, word),
                      rest = word == std::string::npos ? "" : scale.substr(word + 5);
    for (const std::string shift : {"zero_point", "zero", "zp", "bias", "shift", "offset", "min"}) {
      for (const std::string& name : {concat(stem, shift), concat(stem, shift, rest)}) {
        if (tensors_.has(name)) add(shift == "zero_point" ? found_.zero_points : found_.others, name);
      }
    }
    for (const auto& [known, kind] : words) {
      if ((kind == role::zero_point || kind == role::other_of_codes) && tensors_.has(concat(stem, known)))
        add(list_for(kind), concat(stem, known));
    }
  }

  std::vector<std::string>& list_for(role kind) {
    if (kind == role::scale) return found_.scales;
    if (kind == role::zero_point) return found_.zero_points;
    return kind == role::mapping ? found_.id_maps : found_.others;
  }

  void add(std::vector<std::string>& names, const std::string& name) const {
    const std::vector<std::string> known = found_.all();
    if (std::find(known.begin(), known.end(), name) == known.end()) names.push_back(name);
  }

  const tensor_set& tensors_;
  const stored_tensor& table_;
  std::optional<pieced_table> outer_;
  companions found_;
  bool is_coded_ = false;  ///< Whether the elements are codes, or hold some.
};

}  // namespace embshard::detail
