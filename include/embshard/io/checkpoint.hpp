// A model's safetensors files as one: tables that come in numbered pieces, and FP8 tables with their scales.
// Needs nlohmann/json, as safetensors.hpp does.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/io/json_fields.hpp"
#include "embshard/io/safetensors.hpp"
#include "embshard/precision/fp8.hpp"

namespace embshard {
namespace detail {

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
  /// `path` is a safetensors file, an index (`*.json`), or a folder: then its `model.safetensors.index.json` or, if it
  /// has none, all its `*.safetensors`.
  explicit checkpoint(const std::string& path) : path_(path) {
    const std::string index = path.ends_with(".json") ? path : path + "/model.safetensors.index.json";
    if (!detail::is_folder_or_index(path)) {
      add_file(path);
    } else if (index == path || detail::system::exists(index)) {
      file_of_ = detail::read_index(index);
    } else {
      add_folder();
    }
  }

  /// The path of each tensor's file.
  [[nodiscard]] const std::map<std::string, std::string>& tensors() const { return file_of_; }

  /// Throws `errc::not_found`, listing the names that there are.
  const safetensors_file& file_of(const std::string& tensor) {
    const auto found = file_of_.find(tensor);
    if (found == file_of_.end()) refuse_name(tensor, tensor);
    return files_.try_emplace(found->second, found->second).first->second;
  }

  /// A matrix of F32, F16 or BF16; or of F8_E4M3, with one scale for each row, for each piece or for all.
  /// Without `scale`, its name is the tensor's plus `_scale` or `_scale_inv`, or `weight_scale` beside the pieces.
  matrix_source matrix(const std::string& name, const std::string& scale = {}) {
    return join(name, [&](const piece& part) {
      const safetensors_file& file = file_of(part.tensor);
      if (file.tensor(part.tensor).dtype != "F8_E4M3" && scale.empty()) return file.matrix(part.tensor);
      const scale_tensor scales = scale_of(part, scale);
      const std::string& type = file_of(scales.name).tensor(scales.name).dtype;
      if (type == "BF16") return scaled<fp8_e4m3<bfloat16>>(part, scales);
      if (type == "F16") return scaled<fp8_e4m3<float16>>(part, scales);
      return type == "F8_E8M0" || type == "U8" ? scaled<fp8_e4m3<ue8m0>>(part, scales)
                                               : scaled<fp8_e4m3<>>(part, scales);
    });
  }

  /// An F8_E4M3 matrix whose scales are those of `P`, an `fp8_e4m3`. This is the way to scales for blocks of columns.
  template <precision P>
  matrix_source matrix(const std::string& name, const std::string& scale = {}) {
    return join(name, [&](const piece& part) { return scaled<P>(part, scale_of(part, scale)); });
  }

  /// Tensors whose rows are already rows of `P`, each its codes and then its parameters.
  template <precision P>
  matrix_source matrix(const std::string& name, std::size_t dim) {
    return join(name, [&](const piece& part) { return file_of(part.tensor).matrix<P>(part.tensor, dim); });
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

  void add_file(const std::string& path) {
    for (const auto& [name, info] : files_.try_emplace(path, path).first->second.tensors()) {
      if (const auto [held, is_new] = file_of_.emplace(name, path); !is_new) {
        detail::fail(errc::bad_file, "both '", held->second, "' and '", path, "' have a tensor '", name,
                     "': name one file, or an index");
      }
    }
  }

  void add_folder() {
    std::error_code failure;
    for (std::filesystem::directory_iterator next(path_, failure), end; !failure && next != end;
         next.increment(failure)) {
      // macOS leaves a "._" twin beside each file that it copies.
      if (next->path().extension() == ".safetensors" && !next->path().filename().string().starts_with('.'))
        add_file(next->path());
    }
    if (failure) detail::system::fail_with(failure.value(), "list", path_);
    if (files_.empty())
      detail::fail(errc::not_found, "the folder '", path_,
                   "' has no *.safetensors file; load a .bin or .pt in Python, and save it as one");
  }

  [[noreturn]] void refuse_name(const std::string& name, const std::string& like) const {
    std::map<std::string, std::uint64_t> names;
    for (const auto& [tensor, file] : file_of_) names[tensor] = 0;
    detail::fail(errc::not_found, "'", path_, "' has no tensor '", name, "'; it has ", detail::names_like(like, names));
  }

  [[nodiscard]] std::vector<piece> pieces_of(const std::string& name) const {
    const std::size_t mark = name.find("{}");
    if (mark == std::string::npos || file_of_.contains(name)) return {{name, {}, {}}};
    const std::string before = name.substr(0, mark), after = name.substr(mark + 2);
    std::multimap<std::uint64_t, piece> numbered;
    for (const auto& [tensor, file] : file_of_) {
      if (tensor.size() <= before.size() + after.size() || !tensor.starts_with(before) || !tensor.ends_with(after))
        continue;
      const std::string digits = tensor.substr(mark, tensor.size() - mark - after.size());
      std::uint64_t number = 0;
      const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
      if (status == std::errc{} && end == digits.data() + digits.size())
        numbered.emplace(number, piece{tensor, digits, before.substr(0, before.rfind('.') + 1)});
    }
    if (numbered.empty()) refuse_name(name, before);
    std::vector<piece> pieces;
    for (const auto& [number, part] : numbered) {
      if (number > pieces.size())
        detail::fail(errc::not_found, "'", path_, "' has no piece ", pieces.size(), " of '", name, "', though it has '",
                     part.tensor, "'");
      if (number < pieces.size())
        detail::fail(errc::bad_file, "'", path_, "' has piece ", number, " twice: '", pieces.back().tensor, "' and '",
                     part.tensor, "'");
      pieces.push_back(part);
    }
    return pieces;
  }

  matrix_source join(const std::string& name, detail::function_ref<matrix_source(const piece&)> open) {
    std::vector<piece> pieces = pieces_of(name);
    std::uint64_t rows = 0;
    for (piece& part : pieces)
      part.first_row = std::exchange(rows, rows + file_of(part.tensor).two_dimensional(part.tensor).shape[0]);
    std::vector<matrix_source> sources;
    for (piece& part : pieces) {
      part.index = sources.size();
      part.pieces = pieces.size();
      part.table_rows = rows;
      sources.push_back(open(part));
    }
    return stacked(name, std::move(sources));
  }

  [[nodiscard]] scale_tensor scale_of(const piece& part, std::string given) const {
    if (const std::size_t mark = given.find("{}"); mark != std::string::npos)
      return {given.replace(mark, 2, part.number), false};
    if (!given.empty()) return {given, true};
    for (const char* ending : {"_scale", "_scale_inv"}) {
      if (file_of_.contains(part.tensor + ending)) return {part.tensor + ending, false};
    }
    if (!part.number.empty() && file_of_.contains(part.parent + "weight_scale"))
      return {part.parent + "weight_scale", true};
    detail::fail(errc::not_found, "'", path_, "' has no scale for the FP8 tensor '", part.tensor, "', such as '",
                 part.tensor, "_scale'");
  }

  /// The entries of a scale tensor that are a piece's, if it has the right number of them.
  static std::optional<index_range> entries_for(const piece& part, std::uint64_t rows, const scale_tensor& scale,
                                                std::uint64_t entries) {
    if (entries == 1) return index_range{0, 1};
    if (!scale.serves_all_pieces) return entries == rows ? std::optional(index_range{0, rows}) : std::nullopt;
    if (entries == part.table_rows) return index_range{part.first_row, part.first_row + rows};
    return entries == part.pieces ? std::optional(index_range{part.index, part.index + 1}) : std::nullopt;
  }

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
