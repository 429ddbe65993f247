// Makes a table of a tensor, or of numbered tensors, and of their companions. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/fp4_tensors.hpp"
#include "embshard/detail/io/packed_integers.hpp"
#include "embshard/detail/io/run_time_rotations.hpp"
#include "embshard/detail/io/sampled_scales.hpp"
#include "embshard/detail/io/scaled_pieces.hpp"
#include "embshard/detail/io/stated_codes.hpp"
#include "embshard/detail/io/stray_scale.hpp"
#include "embshard/detail/io/tensor_companions.hpp"
#include "embshard/detail/io/tensor_values.hpp"
#include "embshard/precision/builtin.hpp"

namespace embshard::detail {

/// Which of a table's companions are applied or refused.
enum class heeded : std::uint8_t { none, all_but_id_maps, all };

/// What the bytes of opaque rows mean is their reader's business.
inline heeded heeded_for(const row_format& format, heeded usual) {
  return format.name == opaque::name() ? heeded::none : usual;
}

class tensor_table {
 public:
  /// `scale` is the name of a tensor, or empty for the usual ones. It is not used if none is heeded.
  tensor_table(const tensor_set& tensors, std::string name, const std::string& scale, heeded which)
      : tensors_(tensors),
        name_(std::move(name)),
        heeds_companions_(which != heeded::none),
        names_scale_(!scale.empty()) {
    const std::vector<numbered_tensor> numbered = numbered_tensors(tensors_, name_);
    if (numbered[0].second.empty()) {
      whole_ = table_around(tensors_, name_);
    } else {
      whole_.emplace(tensors_, name_.substr(0, name_.find("{}")));
      for (const auto& [tensor, number] : numbered) whole_->rows += tensors_.open(tensor).rows();
    }
    for (const auto& [tensor, number] : numbered) {
      piece& added = pieces_.emplace_back(piece{tensors_.open(tensor), {}, tensor, number, {}});
      const std::vector<std::uint64_t>& shape = added.tensor.shape;
      if (shape.size() != 2 && shape.size() != 3) {
        check_is_not_foreign(added.tensor);
        fail(errc::size_mismatch, added.tensor.place(), " has shape ", shape_text(shape),
             ", not [rows, dim] or [rows, layers, width]");
      }
      if (heeds_companions_)
        added.found = companion_search(tensors_, added.tensor, whole_).find(tensor, added.own(scale));
      if (which != heeded::all) added.found.id_maps.clear();
      // A tied tensor was quantized under the name that has its scale.
      const bool has_own_scale = !added.found.scales.empty() && added.found.scales[0].starts_with(module_of(tensor));
      added.modules = {module_name_of(has_own_scale ? tensor : added.tensor.name)};
      for (const std::string& module : outer_modules(added)) added.modules.push_back(module_name_of(module));
    }
    if (heeds_companions_) check_is_not_rotated();
  }

  /// In the precision that loses nothing or, for FP8 codes, in `wanted`.
  [[nodiscard]] matrix_source values(const std::optional<scale_layout>& wanted = {}) const {
    if (heeds_companions_) check_may_stand_alone();
    if (!wanted && heeds_companions_ && !names_scale_ &&
        std::any_of(pieces_.begin(), pieces_.end(), [this](const piece& part) { return is_packed(part); }))
      return unpacked_pieces();
    for (const piece& part : pieces_) check_usable(part, wanted);
    check_all_or_none_are_scaled();
    const companions& found = pieces_[0].found;
    matrix_source table = scaled_pieces(tensors_, name_, pieces_, whole_).rows(wanted);
    if (found.mapping.empty() && found.weights.empty()) return table;
    const auto open = [this](const std::string& name) {
      return name.empty() ? std::nullopt : std::optional(tensors_.open(name));
    };
    return mapped_and_weighed(table, open(found.mapping), open(found.weights));
  }

  /// For tensors whose bytes are already rows of `format`.
  [[nodiscard]] matrix_source packed(const row_format& format, std::size_t dim) const {
    std::vector<matrix_source> sources;
    for (const auto& [tensor, found, name, number, modules] : pieces_) {
      check_width(tensor, dim);
      if (!may_hold(tensor.dtype, format.name))
        fail(errc::size_mismatch, tensor.place(), " is ", tensor.dtype, ", so its bytes are not ", format.name,
             " rows: open it without a precision, and the table converts it");
      const std::size_t row_bytes = format.size(dim).total();
      if (array_bytes(std::span(tensor.shape).first(1), row_bytes) != tensor.bytes)
        fail(errc::size_mismatch, tensor.described(), ", but ", format.name, " rows of dim ", dim, " take ", row_bytes,
             " bytes");
      if (const std::vector<std::string> names = found.all(); !names.empty()) refuse_companion(tensor, names[0]);
      sources.push_back(reinterpreted(elements_of(tensor), format, dim));
      check_scales(tensor, sources.back());
    }
    return joined_table(name_, std::move(sources));
  }

  /// For tensors whose bytes are the codes of `format`. Its parameters are the bytes of the scale that was named, and
  /// then those of `factor`, unless that is empty.
  [[nodiscard]] matrix_source packed(const row_format& format, std::size_t dim, const std::string& factor) const {
    if ((format.name == nvfp4::name() && factor.ends_with("weight_global_scale")) ||
        (format.name == nvfp4_compressed::name() && factor.ends_with("weight_scale_2")))
      fail(errc::invalid_argument, "nvfp4 multiplies by a weight_scale_2, and nvfp4_compressed divides by a ",
           "weight_global_scale, so ", format.name, " cannot take '", factor, "'");
    std::uint64_t first = 0, rows = 0;
    for (const piece& part : pieces_) rows += part.tensor.rows();
    std::vector<matrix_source> sources;
    for (const piece& part : pieces_) {
      check_width(part.tensor, dim);
      if (part.found.scales.empty() || !names_scale_)
        fail(errc::invalid_argument, "name the tensor that has the scales of ", part.tensor.place());
      const std::string &scales = part.found.scales[0], own_factor = part.own(factor);
      for (const std::string& other : part.found.all()) {
        if (other != scales && other != own_factor && other != part.found.shape) refuse_unapplied(part.tensor, other);
      }
      sources.push_back(with_named_params(part.tensor, format, dim, tensors_.open(scales),
                                          factor.empty() ? std::nullopt : std::optional(tensors_.open(own_factor)),
                                          first, rows));
      first += part.tensor.rows();
    }
    return joined_table(name_, std::move(sources));
  }

 private:
  using piece = table_piece;

  static constexpr const char* none_hint = R"(give "none" as its scale (--scale none))";

  /// Bytes say nothing about their meaning, NumPy has no BF16, and only its author knows a precision of a user's.
  static bool may_hold(const std::string& dtype, const std::string& precision) {
    constexpr std::pair<std::string_view, std::string_view> pairs[] = {{"F32", "fp32"},
                                                                       {"F16", "fp16"},
                                                                       {"BF16", "bf16"},
                                                                       {"U16", "bf16"},
                                                                       {"F8_E4M3", "fp8_fbgemm_4_7"},
                                                                       {"F8_E5M2", "fp8_fbgemm_5_15"}};
    const std::vector<std::string> ours = names_of(basic_precisions{});
    const bool is_ours = std::find(ours.begin(), ours.end(), precision) != ours.end() ||
                         precision.starts_with("fp8_e4m3_") || precision.starts_with("fp8_fbgemm_");
    return dtype == "U8" || !is_ours || std::any_of(std::begin(pairs), std::end(pairs), [&](const auto& pair) {
             return pair.first == dtype && pair.second == precision;
           });
  }

  static void check_scales(const stored_tensor& tensor, const matrix_source& source) {
    const std::vector<std::string> integers = names_of(precision_list<int8, int8_half, int4, int2>{});
    if (std::find(integers.begin(), integers.end(), source.format.name) == integers.end()) return;
    if (const std::optional<std::uint64_t> row = impossible_row(source))
      fail(errc::bad_value, tensor.described(), ", and read as ", source.format.name, " its row ", *row,
           " has a negative scale, or a scale or bias that is not finite. If its rows begin with those, as TorchRec's "
           "do, open it as a state dict");
  }

  /// Whether a companion lies beside the pieces, and is not this one's own.
  [[nodiscard]] bool is_shared(const piece& part, const std::string& companion) const {
    if (whole_ && whole_->has_beside(companion)) return true;
    if (!whole_ || std::ranges::count(whole_->modules, module_of(companion)) == 0) return false;
    const std::size_t end = part.name.find_first_not_of("0123456789", whole_->pattern.find("{}"));
    return !companion.starts_with(part.name.substr(0, end));
  }

  /// The modules around a piece. There are none if nothing but a number suggests that it is one.
  [[nodiscard]] std::vector<std::string> outer_modules(const piece& part) const {
    const auto shared = [&, this](const std::string& companion) { return is_shared(part, companion); };
    if (!whole_ || (!whole_->is_sure && std::ranges::none_of(part.found.all(), shared))) return {};
    return whole_->modules;
  }

  /// Without the other pieces, only a companion of one entry surely serves this one.
  void check_may_stand_alone() const {
    if (!whole_ || whole_->pattern.empty()) return;
    const piece& part = pieces_[0];
    for (const std::string& name : part.found.all()) {
      if (!is_shared(part, name) || (names_scale_ && name == part.found.scales[0])) continue;
      const stored_tensor shared = tensors_.open(name);
      const bool is_meant = whole_->is_sure || names_scale_ || module_of(name) == module_of(name_) ||
                            name.starts_with(module_of(name) + "weight_");
      if (is_meant && (shared.rows() * shared.columns() == 1 || whole_->count_rows(tensors_) == part.tensor.rows()))
        continue;
      fail(errc::unsupported, part.tensor.place(), " seems to be a piece of '", whole_->pattern, "', and '", name,
           "' to serve that whole table. Open the table by that name or, to take the values as they are stored, ",
           none_hint);
    }
    if (!whole_->is_sure || part.tensor.dtype != "I8" || !part.found.scales.empty() || part.tensor.bytes == 0) return;
    for (const auto& [number, other] : tensors_like(tensors_, whole_->pattern)) {
      if (tensors_.has(other.first + "_scale"))
        fail(errc::not_found, part.tensor.place(), " has no scale, though '", other.first,
             "' has one. If it needs none, ", none_hint);
    }
  }

  void check_is_not_rotated() const {
    const run_time_rotations rotations(pieces_[0].tensor.folder());
    for (const piece& part : pieces_) {
      std::vector<std::string> modules = outer_modules(part);
      modules.push_back(module_of(part.name));
      for (const std::string& module : modules) {
        if (const std::optional<std::string> matrix = rotations.matrix_of(module))
          fail(errc::unsupported, part.tensor.place(), " is rotated at run time by '", *matrix,
               "', as config.json says. ", "Save the rows with it applied or, to take the values as they are stored, ",
               none_hint);
      }
    }
  }

  void check_is_not_foreign(const stored_tensor& tensor) const {
    if (const std::optional<std::string> packer = foreign_packer(tensors_, tensor))
      fail(errc::unsupported, tensor.described(), " in the layout of ", *packer, ", which embshard does not read");
  }

  void check_codes_are_plain(const stored_tensor& codes) const {
    if (const std::optional<std::string> sign = sign_of_foreign_codes(tensors_, codes))
      fail(errc::unsupported, codes.place(), " has codes that are rotated or rearranged, as ", *sign,
           " says, and embshard does not undo that. Save the rows as floats");
  }

  [[nodiscard]] bool is_packed(const piece& part) const {
    return has_packed_codes(tensors_, part.name, part.tensor.dtype) ||
           has_packed_codes(tensors_, part.tensor.name, part.tensor.dtype);
  }

  /// FP4 codes or packed integers. Each piece has its own scales.
  [[nodiscard]] matrix_source unpacked_pieces() const {
    const quantization_config config(pieces_[0].tensor.folder());
    std::vector<matrix_source> sources;
    for (const piece& part : pieces_) {
      if (!is_packed(part))
        fail(errc::not_found, part.tensor.described(), " and has no scales of packed codes, though other pieces of '",
             name_, "' have them");
      if (part.tensor.is_foreign) check_codes_are_plain(part.tensor);
      packed_weight weight(tensors_, config, part.tensor, part.name, outer_modules(part));
      sources.push_back(part.tensor.dtype == "U8" ? fp4_rows(weight, sources.size(), pieces_.size())
                                                  : packed_integers(weight).rows());
      for (const std::string& other : part.found.all()) {
        if (!weight.has_taken(other)) refuse_unapplied(part.tensor, other);
      }
    }
    return joined_table(name_, std::move(sources));
  }

  [[noreturn]] static void refuse_unapplied(const stored_tensor& codes, const std::string& companion) {
    fail(errc::unsupported, codes.described(), ", and '", companion,
         "' seems to change its rows in a way that is not applied here. Save the rows with it applied");
  }

  [[noreturn]] static void refuse_companion(const stored_tensor& tensor, const std::string& companion) {
    fail(errc::unsupported, tensor.place(), " is ", tensor.dtype, ", and '", companion,
         "' seems to scale, weigh or remap its rows in a way that is not applied here. Save the rows with it applied "
         "or, to take the values as they are stored, ",
         none_hint);
  }

  void check_usable(const piece& part, const std::optional<scale_layout>& wanted) const {
    const auto& [tensor, found, name, number, modules] = part;
    const std::string& type = tensor.dtype;
    if (heeds_companions_ && names_scale_ && !has_codes(tensor))
      fail(errc::unsupported, tensor.described(), ", but only F8_E4M3, F8_E5M2 and I8 take a scale by its name");
    check_is_not_foreign(tensor);
    if (wanted && (type != "F8_E4M3" || !wanted->format.name.starts_with("fp8_e4m3")))
      fail(errc::unsupported, tensor.place(), " is ", type, " and read as ", wanted->format.name,
           ", but only F8_E4M3 as fp8_e4m3 has a scale tensor");
    if (!has_codes(tensor) && type != "F32" && type != "F16" && type != "BF16" && type != "F64")
      fail(errc::unsupported, tensor.place(), " is ", type, ", not F32, F16 or BF16, nor F64, I8, F8_E4M3 or F8_E5M2",
           type == "U8" && heeds_companions_ ? concat(", and there is no '", weight_of(name), "_scale' as FP4 has")
                                             : "");
    check_width(tensor, tensor.columns());
    if (!heeds_companions_) return;

    const std::string folder = tensor.folder();
    if (type == "I8" && packs_its_codes(folder, tensor.columns()) &&
        !quantization_config(folder).gives_bytes_to(modules))
      fail(errc::unsupported, tensor.described(),
           ", but by the bits and the hidden_size in config.json each byte holds several codes: save it with one in "
           "each, or as floats");
    if (type == "I8") check_is_in_rows(tensor);
    if (has_codes(tensor)) check_codes_are_plain(tensor);
    if (!found.others.empty()) refuse_companion(tensor, found.others[0]);
    if (!found.id_maps.empty()) refuse_companion(tensor, found.id_maps[0]);
    if (is_parametrized(tensor.name))
      fail(errc::unsupported, tensor.place(), " is only the input of a parametrization, which computes the rows. ",
           "Save the module after remove_parametrizations or, to take the values as they are stored, ", none_hint);
    if (wanted && !(found.mapping + found.weights).empty()) refuse_companion(tensor, found.all().back());
    // Training with fake quantization leaves scales beside values that already have them applied.
    if (!has_codes(tensor) && !found.scales.empty()) refuse_companion(tensor, found.scales[0]);
    if (type == "I8" && !names_scale_ && name.ends_with("/embeddings") && !found.scales.empty())
      fail(errc::unsupported, tensor.place(), " is named as Keras names a table, whose scale divides its codes, and '",
           found.scales[0], "' would multiply them. Save the rows as floats, or name a scale that multiplies");
    if (found.zero_points.size() > (found.scales.empty() ? 0U : 1U)) refuse_companion(tensor, found.zero_points.back());
    if (found.scales.size() > 1)
      fail(errc::invalid_argument, "both '", found.scales[0], "' and '", found.scales[1], "' may be the scale of ",
           tensor.place(), ": name one (--scale)");
    if (type == "I8" && !found.scales.empty() && found.zero_points.empty() &&
        quantization_config(folder).gives_zero_points_to(modules))
      fail(errc::not_found, tensor.place(), " has no zero point, though config.json says that its codes are not ",
           "symmetric. Open a folder with all of the model's files");
    if (!has_codes(tensor) || !found.scales.empty()) return;
    if (type != "I8")
      fail(errc::not_found, "'", tensor.path, "' has no scale for the FP8 tensor '", tensor.name, "', such as '",
           tensor.name, "_scale'. Name its scale or, if it has none, ", none_hint);
    if (const std::optional<std::string> stray = stray_scale(tensors_, tensor, found, whole_))
      fail(errc::invalid_argument, tensor.place(), " is I8, and '", *stray,
           "' may be its scale. Name its scale or, if it has none, ", none_hint);
    if (tensors_.is_partial() || !quantization_config(folder).schemes_for(modules).possible.empty())
      fail(errc::not_found, tensor.place(),
           " is I8, and its scale may be in another of the model's files. Open a folder with all of them or, if it "
           "has none, ",
           none_hint);
  }

  /// bitsandbytes may save codes in the tiles of a GPU's tensor cores, under the shape of plain rows.
  void check_is_in_rows(const stored_tensor& tensor) const {
    if (!tensors_.has(tensor.name + "_format")) return;
    const stored_tensor format = tensors_.open(tensor.name + "_format");
    if (format.dtype == "U8" && format.bytes == 1 && bytes_of_rows(elements_of(format), {0, 1})[0] != std::byte{0})
      fail(errc::unsupported, tensor.place(), " is in tiles for a GPU, since '", format.name,
           "' is not 0: save its codes in the order of the rows");
  }

  /// Alone, a piece of I8 that has lost its scale would pass for whole numbers.
  void check_all_or_none_are_scaled() const {
    const auto is_scaled = [](const piece& part) { return !part.found.scales.empty(); };
    if (std::none_of(pieces_.begin(), pieces_.end(), is_scaled)) return;
    for (const piece& part : pieces_) {
      if (!is_scaled(part) && has_codes(part.tensor) && part.tensor.bytes != 0)
        fail(errc::not_found, part.tensor.place(), " has no scale, though other pieces of '", name_, "' have one");
    }
  }

  const tensor_set& tensors_;
  std::string name_;
  bool heeds_companions_, names_scale_;
  std::optional<pieced_table> whole_;  ///< What the pieces make up, or what the one tensor may be a piece of.
  std::vector<piece> pieces_;
};

}  // namespace embshard::detail
