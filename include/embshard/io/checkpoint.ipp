// The definitions for checkpoint.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/tensor_tables.hpp"
#include "embshard/io/checkpoint.hpp"

namespace embshard {

/// It also has the tensors that an index lacks, so that a table which needs one is refused.
class checkpoint::contents final : public detail::tensor_set {
 public:
  explicit contents(checkpoint& model) : model_(model) {}

  [[nodiscard]] bool has(const std::string& name) const override {
    return model_.file_of_.contains(name) || model_.unlisted_.contains(name);
  }

  // Nothing shows whether the last rank's file is there.
  [[nodiscard]] bool is_partial() const override { return model_.is_partial_ || !model_.ranks_of_.empty(); }

  [[nodiscard]] detail::stored_tensor open(const std::string& name) const override { return model_.whole(name); }

  [[nodiscard]] std::vector<std::string> names_tied_to(const std::string& saved) const override {
    std::vector<std::string> names;
    for (const auto& [name, target] : model_.ties_) {
      if (target == saved) names.push_back(name);
    }
    return names;
  }

  [[nodiscard]] std::vector<std::string> names_from(const std::string& prefix) const override {
    std::vector<std::string> names;
    detail::add_keys_from(names, model_.file_of_, prefix);
    detail::add_keys_from(names, model_.unlisted_, prefix);
    return names;
  }

  // Each of a module's many tables asks, so the names are gone through once, and again only if more files add some.
  [[nodiscard]] std::vector<std::string> hints_in(const std::string& module) const override {
    if (const std::size_t count = model_.file_of_.size() + model_.unlisted_.size(); count != model_.names_in_hints_) {
      model_.hints_.clear();
      for (const std::string& name : names_from("")) {
        const std::string owner = detail::module_of(name);
        if (detail::changes_rows(name.substr(owner.size()))) model_.hints_[owner].push_back(name);
      }
      model_.names_in_hints_ = count;
    }
    return model_.hints_[module];
  }

 private:
  checkpoint& model_;
};

EMBSHARD_INLINE checkpoint::checkpoint(const std::string& path)
    : path_(path),
      folder_(detail::system::directory_of(detail::is_folder(path) && !path.ends_with('/') ? path + "/" : path)) {
  if (detail::is_folder(path)) {
    open_folder();
  } else if (detail::is_folder_or_index(path)) {
    use_index(path);
  } else {
    add_file(path, safetensors_file(path));
    is_partial_ = detail::are_some_missing({path});
  }
  for (const auto& [name, saved] : ties_) file_of_.emplace(name, file_of_.at(saved));
}

EMBSHARD_INLINE std::vector<std::string> checkpoint::tables() {
  std::set<std::string> names, taken;
  for (const auto& [name, file] : file_of_) {
    if (saved_name(name) != name) continue;
    const tensor_info& stored = file_of(name).tensor(name);
    const bool is_matrix = stored.shape.size() == 2 || stored.shape.size() == 3;
    // Flat codes show only by their scales. They are listed, so that they are refused and not passed over.
    const std::string module = detail::module_of(name), weight = module + "weight";
    const bool is_of_flat_codes = detail::names_quantizer_params(name.substr(module.size())) &&
                                  file_of_.contains(weight) && file_of(weight).tensor(weight).shape.size() == 1 &&
                                  file_of(weight).tensor(weight).dtype == "U8";
    if (is_matrix) names.insert(is_of_flat_codes ? weight : name);
    // Blocks of codes may have an axis of their own.
    if (!is_matrix && (stored.shape.size() != 4 || stored.dtype != "U8")) continue;
    for (const std::string& companion : companions(name)) taken.insert(companion);
  }
  std::erase_if(names, [&](const std::string& name) { return taken.contains(name); });
  return {names.begin(), names.end()};
}

EMBSHARD_INLINE const safetensors_file& checkpoint::file_of(const std::string& tensor) {
  const std::string saved = saved_name(tensor);
  safetensors_file& file = open_listed(file_of_.at(saved));
  if (!file.has(saved))
    detail::fail(errc::bad_file, "the index '", index_, "' is out of date: '", file_of_.at(saved), "' has no tensor '",
                 saved, "'");
  if (saved != tensor && !file.has(tensor)) file.ties_[tensor] = file.piece(saved).name;
  return file;
}

EMBSHARD_INLINE tensor_info checkpoint::tensor(const std::string& name) {
  const detail::stored_tensor found = whole(name);
  return {found.dtype, found.shape, found.parts[0].offset, found.bytes};
}

EMBSHARD_INLINE std::vector<std::string> checkpoint::companions(const std::string& tensor) {
  const contents all(*this);
  return detail::companion_search(all, whole(tensor), detail::table_around(all, tensor)).find(tensor).all();
}

EMBSHARD_INLINE std::vector<std::string> checkpoint::companions_of_piece(const std::string& tensor,
                                                                         const std::string& start, std::uint64_t rows) {
  const contents all(*this);
  detail::pieced_table table(all, start);
  table.rows = rows;
  if (detail::has_weight(all, table.modules[0])) return {};
  return detail::companion_search(all, whole(tensor), table).find(tensor).all();
}

EMBSHARD_INLINE std::vector<float> checkpoint::floats(const std::string& tensor) {
  return detail::floats_in(whole(tensor));
}

EMBSHARD_INLINE std::vector<std::int64_t> checkpoint::integers(const std::string& tensor) {
  return detail::integers_in(whole(tensor));
}

EMBSHARD_INLINE matrix_source checkpoint::matrix(const std::string& name, const std::string& scale) {
  look_for_unlisted_pieces(name);
  if (scale != no_scale) look_for_companions(name);
  return detail::tensor_table(contents(*this), name, scale,
                              scale == no_scale ? detail::heeded::none : detail::heeded::all)
      .values();
}

EMBSHARD_INLINE matrix_source checkpoint::scaled(const std::string& name, const std::string& scale,
                                                 const detail::scale_layout& layout) {
  look_for_unlisted_pieces(name);
  return detail::tensor_table(contents(*this), name, scale,
                              scale == no_scale ? detail::heeded::none : detail::heeded::all)
      .values(layout);
}

EMBSHARD_INLINE matrix_source checkpoint::packed(const std::string& name, const row_format& format, std::size_t dim) {
  look_for_unlisted_pieces(name);
  return detail::tensor_table(contents(*this), name, {}, detail::heeded_for(format, detail::heeded::all))
      .packed(format, dim);
}

EMBSHARD_INLINE matrix_source checkpoint::packed(const std::string& name, const row_format& format, std::size_t dim,
                                                 const std::string& scales, const std::string& factor) {
  look_for_unlisted_pieces(name);
  if (scales == no_scale)
    return detail::tensor_table(contents(*this), name, {}, detail::heeded::none).packed(format, dim);
  return detail::tensor_table(contents(*this), name, scales, detail::heeded::all).packed(format, dim, factor);
}

EMBSHARD_INLINE matrix_source checkpoint::elements(const std::string& tensor) {
  return detail::elements_of(whole(tensor));
}

EMBSHARD_INLINE void checkpoint::open_folder() {
  std::vector<std::string> files = detail::files_ending_in(folder_, ".safetensors");
  detail::check_no_later_distcp(folder_, files);
  const std::vector<std::string> indexes = detail::files_ending_in(folder_, "/model.safetensors.index.json");
  if (!indexes.empty()) {
    // Of several spellings, the one in lower case sorts last.
    if (detail::is_current(indexes.back(), files)) return use_index(indexes.back());
    files = {folder_ + "model.safetensors"};
  }
  if (files.empty()) {
    // A FileSystemWriter's files are pickles, unless it was told to write safetensors.
    files = detail::distcp_files(folder_);
    if (!std::all_of(files.begin(), files.end(), detail::is_safetensors)) files.clear();
  }
  if (files.empty())
    detail::fail(errc::not_found, "the folder '", path_,
                 "' has no *.safetensors file; if it has pytorch_model*.bin or *.distcp files, convert them with "
                 "`embshard-export FOLDER model.safetensors`");
  for (const std::string& path : files) add_file(path, {path, safetensors_file::header_only{}});
  for (auto& [path, file] : files_) file.find_split_tensors();
  is_partial_ = detail::are_some_missing(files);
  for (const auto& [name, paths] : ranks_of_) {
    if (paths.size() == 1) continue;
    for (const std::string& path : paths) files_.at(path).pieces_.insert(name);
  }
}

EMBSHARD_INLINE void checkpoint::add_file(const std::string& path, safetensors_file file) {
  for (const auto& [name, info] : file.tensors()) {
    const bool is_by_rank = file.starts_.contains(name) && path != path_;
    const auto [held, is_new] = file_of_.emplace(name, path);
    if (!is_new && !(is_by_rank && ranks_of_.contains(name))) {
      detail::fail(
          errc::bad_file, "both '", held->second, "' and '", path, "' have a tensor '", name,
          "'. If they are separate models, name one file or an index. If ranks saved them, each has only a ",
          "piece: use the model as it was before it was sharded, or join the pieces and save them as one file");
    }
    if (is_by_rank) ranks_of_[name].push_back(path);
    ties_.erase(name);
  }
  for (const auto& [name, saved] : file.ties_) {
    if (!file_of_.contains(name)) ties_.emplace(name, saved);
  }
  files_.emplace(path, std::move(file));
}

EMBSHARD_INLINE void checkpoint::use_index(const std::string& index) {
  detail::checkpoint_index read = detail::read_index(index);
  index_ = index;
  file_of_ = std::move(read.files);
  ties_ = std::move(read.ties);
  total_bytes_ = read.total_bytes;
}

EMBSHARD_INLINE safetensors_file& checkpoint::open_listed(const std::string& path) {
  if (const auto found = files_.find(path); found != files_.end()) return found->second;
  if (!detail::system::exists(path))
    detail::fail(errc::not_found, "the index '", index_, "' names '", path,
                 "', which is missing: fetch that file, or remove the index if it is out of date");
  safetensors_file file(path);
  if (!file.starts_.empty()) check_total_size();
  for (const auto& [name, info] : file.tensors()) {
    if (!file_of_.contains(name)) unlisted_.emplace(name, path);
  }
  return files_.emplace(path, std::move(file)).first->second;
}

// Without save_distributed, all ranks write files of one name, and what is left may be the first rank's piece.
EMBSHARD_INLINE void checkpoint::check_total_size() {
  if (total_bytes_ == 0) return;
  std::set<std::string> paths;
  for (const auto& [name, path] : file_of_) paths.insert(path);
  if (!std::all_of(paths.begin(), paths.end(), detail::system::exists)) return;
  if (const std::uint64_t bytes = safetensors_file::tensor_bytes_of(paths); bytes < total_bytes_)
    detail::fail(errc::bad_file, "the index '", index_, "' counts ", total_bytes_,
                 " bytes of tensors, but its files have ", bytes,
                 ": if several ranks wrote them, save again with save_distributed=True");
  total_bytes_ = 0;
}

EMBSHARD_INLINE void checkpoint::look_for_unlisted_pieces(const std::string& name) {
  if ((index_.empty() && !is_partial_) || name.find("{}") == std::string::npos) return;
  for (const std::string& path : detail::files_ending_in(folder_, ".safetensors")) {
    if (detail::is_safetensors(path)) open_listed(path);
  }
}

// Writers start a new file when one is full, even between the tensors of a module.
EMBSHARD_INLINE void checkpoint::look_for_companions(const std::string& name) {
  if (!is_partial_ || !files_.contains(path_) || !file_of_.contains(name)) return;
  if (!in_other_files_) {
    std::map<std::string, std::string> found;
    for (const std::string& path : detail::files_ending_in(folder_, path_.substr(path_.rfind("-of-")))) {
      if (!detail::is_safetensors(path)) continue;
      const safetensors_file file(path, safetensors_file::header_only{});
      for (const auto& [other, info] : file.tensors()) found.emplace(other, path);
    }
    in_other_files_ = std::move(found);
  }
  const std::string own = detail::module_of(name);
  // PEFT keeps an adapter beside the base_layer.
  std::vector<std::string> starts{own.substr(0, ("." + own).rfind(".base_layer."))};
  if (const std::optional<detail::pieced_table> table = detail::table_around(contents(*this), name)) {
    for (const std::string& module : table->modules) starts.push_back(module + "weight");
  }
  std::vector<std::string> others;
  for (const std::string& start : starts) detail::add_keys_from(others, *in_other_files_, start);
  for (const std::string& other : others) {
    if (!file_of_.contains(other)) unlisted_.emplace(other, in_other_files_->at(other));
  }
}

EMBSHARD_INLINE std::string checkpoint::saved_name(const std::string& tensor) const {
  if (ties_.contains(tensor)) return ties_.at(tensor);
  if (file_of_.contains(tensor)) return tensor;
  if (unlisted_.contains(tensor) && index_.empty())
    detail::fail(errc::not_found, "tensor '", tensor, "' is not in '", path_, "', but in '", unlisted_.at(tensor),
                 "': open their folder");
  if (unlisted_.contains(tensor))
    detail::fail(errc::bad_file, "the index '", index_, "' is out of date: it does not list the tensor '", tensor,
                 "' of '", unlisted_.at(tensor), "'");
  if (const std::optional<std::string> tied = detail::tied_word_embeddings(tensor, file_of_, folder_)) {
    // Another file may have a tensor of this name, whatever the configuration says.
    if (is_partial_)
      detail::fail(errc::not_found, "tensor '", tensor, "' is not in '", path_,
                   "', which lacks some of the model's files: open the folder that has them all");
    const auto file = files_.find(file_of_.at(*tied));
    if (file != files_.end() && file->second.metadata().contains("embshard_picked"))
      detail::fail(errc::not_found, "tensor '", tensor, "' is not in '", path_,
                   "', which has only the tensors that were picked when it was converted: pick this one too");
    return saved_name(*tied);
  }
  std::map<std::string, std::uint64_t> names;
  for (const auto& [name, file] : file_of_) names[name] = 0;
  detail::fail(errc::not_found, "'", path_, "' has no tensor '", tensor, "'; it has ",
               detail::names_like(tensor.substr(0, tensor.find("{}")), names));
}

EMBSHARD_INLINE detail::stored_tensor checkpoint::whole(const std::string& tensor) {
  const std::string saved = saved_name(tensor);
  const auto ranks = ranks_of_.find(saved);
  if (ranks == ranks_of_.end()) return file_of(saved).unsplit(saved);
  std::vector<detail::stored_tensor> pieces;
  pieces.reserve(ranks->second.size());
  for (const std::string& path : ranks->second) pieces.push_back(files_.at(path).piece(saved));
  return detail::joined_pieces(pieces, path_);
}

}  // namespace embshard
