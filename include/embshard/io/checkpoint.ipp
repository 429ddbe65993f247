// The definitions for checkpoint.hpp.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/io/checkpoint.hpp"

namespace embshard {

EMBSHARD_INLINE checkpoint::checkpoint(const std::string& path) : path_(path) {
  const std::string index = path.ends_with(".json") ? path : path + "/model.safetensors.index.json";
  if (!detail::is_folder_or_index(path)) {
    add_file(path);
  } else if (index == path || detail::system::exists(index)) {
    file_of_ = detail::read_index(index);
  } else {
    add_folder();
  }
}

EMBSHARD_INLINE const safetensors_file& checkpoint::file_of(const std::string& tensor) {
  const auto found = file_of_.find(tensor);
  if (found == file_of_.end()) refuse_name(tensor, tensor);
  return files_.try_emplace(found->second, found->second).first->second;
}

EMBSHARD_INLINE matrix_source checkpoint::matrix(const std::string& name, const std::string& scale) {
  return join(name, [&, this](const piece& part) {
    const safetensors_file& file = file_of(part.tensor);
    if (file.tensor(part.tensor).dtype != "F8_E4M3" && scale.empty()) return file.matrix(part.tensor);
    const scale_tensor scales = scale_of(part, scale);
    const std::string& type = file_of(scales.name).tensor(scales.name).dtype;
    if (type == "BF16") return scaled<fp8_e4m3<bfloat16>>(part, scales);
    if (type == "F16") return scaled<fp8_e4m3<float16>>(part, scales);
    return type == "F8_E8M0" || type == "U8" ? scaled<fp8_e4m3<ue8m0>>(part, scales) : scaled<fp8_e4m3<>>(part, scales);
  });
}

EMBSHARD_INLINE void checkpoint::add_file(const std::string& path) {
  for (const auto& [name, info] : files_.try_emplace(path, path).first->second.tensors()) {
    if (const auto [held, is_new] = file_of_.emplace(name, path); !is_new) {
      detail::fail(errc::bad_file, "both '", held->second, "' and '", path, "' have a tensor '", name,
                   "': name one file, or an index");
    }
  }
}

EMBSHARD_INLINE void checkpoint::add_folder() {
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

EMBSHARD_INLINE void checkpoint::refuse_name(const std::string& name, const std::string& like) const {
  std::map<std::string, std::uint64_t> names;
  for (const auto& [tensor, file] : file_of_) names[tensor] = 0;
  detail::fail(errc::not_found, "'", path_, "' has no tensor '", name, "'; it has ", detail::names_like(like, names));
}

EMBSHARD_INLINE std::vector<checkpoint::piece> checkpoint::pieces_of(const std::string& name) const {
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

EMBSHARD_INLINE matrix_source checkpoint::join(const std::string& name,
                                               detail::function_ref<matrix_source(const piece&)> open) {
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

EMBSHARD_INLINE checkpoint::scale_tensor checkpoint::scale_of(const piece& part, std::string given) const {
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

EMBSHARD_INLINE std::optional<index_range> checkpoint::entries_for(const piece& part, std::uint64_t rows,
                                                                   const scale_tensor& scale, std::uint64_t entries) {
  if (entries == 1) return index_range{0, 1};
  if (!scale.serves_all_pieces) return entries == rows ? std::optional(index_range{0, rows}) : std::nullopt;
  if (entries == part.table_rows) return index_range{part.first_row, part.first_row + rows};
  return entries == part.pieces ? std::optional(index_range{part.index, part.index + 1}) : std::nullopt;
}

}  // namespace embshard
