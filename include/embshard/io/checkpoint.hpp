// A model's safetensors files as one: tables that come in numbered pieces, and FP8 tables with their scales.
// Needs nlohmann/json, as safetensors.hpp does.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/io/safetensors.hpp"
#include "embshard/precision/fp8.hpp"

namespace embshard {
namespace detail {

template <class Scale>
inline constexpr std::string_view scale_dtype = std::same_as<Scale, float>      ? "F32"
                                                : std::same_as<Scale, bfloat16> ? "BF16"
                                                : std::same_as<Scale, float16>  ? "F16"
                                                                                : "F8_E8M0";

}  // namespace detail

/// The tensors of a model, in read-only files. Its sources can be served where they are, by `in_place` or `mapped`, and
/// may outlive it. It opens a file of an index when it first needs it, so use it on one thread.
///
/// In a tensor's name, `{}` stands for a number: `ngram.shard_{}.weight` is the rows of pieces 0, 1, 2 and so on, in
/// numeric order. A gap is an error.
class checkpoint {
 public:
  /// Opens a checkpoint. `path` is a safetensors file, an index (`*.json`), or a folder: then its
  /// `model.safetensors.index.json` or, if it has none, all its `*.safetensors`.
  explicit checkpoint(const std::string& path);

  /// Returns the path of each tensor's file, by the tensor's name.
  [[nodiscard]] const std::map<std::string, std::string>& tensors() const { return file_of_; }

  /// Returns the file that holds `tensor`. Throws `errc::not_found`, listing the names that there are.
  const safetensors_file& file_of(const std::string& tensor);

  /// A matrix of F32, F16 or BF16; or of F8_E4M3, with one scale for each row, for each piece or for all.
  /// Without `scale`, its name is the tensor's plus `_scale` or `_scale_inv`, or `weight_scale` beside the pieces.
  matrix_source matrix(const std::string& name, const std::string& scale = {});

  /// An F8_E4M3 matrix whose scales are those of `P`, an `fp8_e4m3`. This is the way to scales for blocks of columns.
  template <precision P>
  matrix_source matrix(const std::string& name, const std::string& scale = {}) {
    return join(name, [&, this](const piece& part) { return scaled<P>(part, scale_of(part, scale)); });
  }

  /// Tensors whose rows are already rows of `P`, each its codes and then its parameters.
  template <precision P>
  matrix_source matrix(const std::string& name, std::size_t dim) {
    return join(name, [&, this](const piece& part) { return file_of(part.tensor).matrix<P>(part.tensor, dim); });
  }

 private:
  struct piece {
    std::string tensor;
    std::string number;  ///< As its name spells it.
    std::string parent;  ///< Of the part of the name that has the number.
    std::uint64_t index = 0, pieces = 1;
    std::uint64_t first_row = 0, table_rows = 0;
  };

  struct scale_tensor {
    std::string name;
    bool serves_all_pieces;
  };

  void add_file(const std::string& path);

  void add_folder();

  [[noreturn]] void refuse_name(const std::string& name, const std::string& like) const;

  [[nodiscard]] std::vector<piece> pieces_of(const std::string& name) const;

  matrix_source join(const std::string& name, detail::function_ref<matrix_source(const piece&)> open);

  [[nodiscard]] scale_tensor scale_of(const piece& part, std::string given) const;

  /// The entries of a scale tensor that are a piece's, if it has the right number of them.
  static std::optional<index_range> entries_for(const piece& part, std::uint64_t rows, const scale_tensor& scale,
                                                std::uint64_t entries);

  template <precision P>
  matrix_source scaled(const piece& part, const scale_tensor& its_scale) {
    const std::string &name = part.tensor, &scale = its_scale.name;
    const safetensors_file& file = file_of(name);
    const safetensors_file& scale_file = file_of(scale);
    const tensor_info& codes = file.two_dimensional(name);
    const tensor_info& scales = scale_file.tensor(scale);
    if (codes.dtype != "F8_E4M3" || !P::name().starts_with("fp8_e4m3"))
      detail::fail(errc::unsupported, file.place_of(name), " is ", codes.dtype, " and read as ", P::name(),
                   ", but only F8_E4M3 as fp8_e4m3 has a scale tensor");
    detail::check_dim(codes.shape[1]);

    constexpr std::string_view type = detail::scale_dtype<decltype(detail::params_of<P>::scale)>;
    detail::stored_rows stored{detail::row_size_of<P>(codes.shape[1])};
    const std::uint64_t entries = scales.bytes / stored.size.params;
    const bool has_whole_entries = scales.bytes % stored.size.params == 0 &&
                                   (entries == 1 || (!scales.shape.empty() && scales.shape[0] == entries));
    const std::optional<index_range> own = entries_for(part, codes.shape[0], its_scale, entries);
    if ((scales.dtype != type && (scales.dtype != "U8" || type != "F8_E8M0")) || !has_whole_entries || !own) {
      detail::fail(errc::size_mismatch, scale_file.place_of(scale), " is ", scales.dtype, " ",
                   detail::shape_text(scales.shape), ", but ", P::name(), " takes ", stored.size.params, " bytes of ",
                   type, " for each of the ", its_scale.serves_all_pieces ? part.table_rows : codes.shape[0],
                   " rows that it serves, for each piece, or once for all");
    }
    file.add_rows(stored.runs, name, {0, codes.shape[0]}, stored.size.codes);
    scale_file.add_rows(stored.param_runs, scale, *own, stored.size.params);
    detail::match_params(stored);
    return detail::stored_matrix(name, codes.shape[1], format_of<P>(), std::move(stored));
  }

  std::string path_;
  std::map<std::string, std::string> file_of_;
  std::map<std::string, safetensors_file> files_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/checkpoint.ipp"
#endif
