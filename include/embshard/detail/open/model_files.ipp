// The definitions for model_files.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/base/server_address.hpp"
#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/collection_entries.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/other_saves.hpp"
#include "embshard/detail/io/revision_text.hpp"
#include "embshard/detail/open/lone_tensor.hpp"
#include "embshard/detail/open/model_files.hpp"
#include "embshard/io/collection_file.hpp"
#include "embshard/io/npy.hpp"
#include "embshard/io/state_dict.hpp"

namespace embshard::detail {

EMBSHARD_INLINE bool is_saved_collection(const std::string& path) { return system::exists(path + "/collection.json"); }

EMBSHARD_INLINE file_kind kind_of(const std::string& path) {
  if (!is_folder_or_index(path)) return kind_of(system::file::open(path));
  if (is_folder(path) && !is_saved_collection(path)) {
    const auto files = [&](const char* ending) { return files_ending_in(path + "/", ending); };
    if (!files(".gguf").empty() && files(".safetensors").empty() && files(".distcp").empty() &&
        files(".index.json").empty())
      throw wrong_call(
          concat("'", path, "' is a folder: name one of its GGUF files, such as '", files(".gguf")[0], "'"));
  }
  return file_kind::safetensors;
}

/// The only one of two dimensions, unless one of three is as likely to be the table. Otherwise empty.
inline std::string only_matrix(const std::map<std::string, std::vector<std::uint64_t>>& shapes) {
  const auto is_matrix = [](const auto& each) { return each.second.size() == 2; };
  if (std::ranges::count_if(shapes, is_matrix) != 1) return "";
  const auto& matrix = *std::ranges::find_if(shapes, is_matrix);
  const auto likelihood = [](const auto& each) {
    return std::pair(mentions(each.first, {"emb", "ngram"}), each.second[0]);
  };
  const auto is_rival = [&](const auto& each) {
    return each.second.size() > 2 && likelihood(each) > likelihood(matrix);
  };
  return std::ranges::any_of(shapes, is_rival) ? "" : matrix.first;
}

EMBSHARD_INLINE std::string obvious_tensor(checkpoint& model) {
  if (model.tensors().contains("weight")) return "weight";
  const std::vector<std::string> names = model.tables();
  if (names.size() == 1) return names_an_adapter(names[0]) ? "" : names[0];
  std::map<std::string, std::vector<std::uint64_t>> shapes;
  for (const std::string& name : names) shapes[name] = model.file_of(name).tensor(name).shape;
  return only_matrix(shapes);
}

EMBSHARD_INLINE std::string obvious_tensor(const gguf_file& model) {
  for (const char* usual : {"token_embd.weight", "weight"}) {
    if (model.tensors().contains(usual)) return usual;
  }
  std::map<std::string, std::vector<std::uint64_t>> shapes;
  for (const auto& [name, info] : model.tensors()) shapes[name] = info.shape;
  return only_matrix(shapes);
}

EMBSHARD_INLINE bool is_exported(checkpoint& model) {
  // An export is never numbered, and such a file may not have been fetched yet.
  std::set<std::string> seen;
  for (const auto& [name, file] : model.tensors()) {
    const bool is_worth_opening = seen.empty() || (!seen.contains(file) && !is_numbered(file) && is_safetensors(file));
    seen.insert(file);
    if (is_worth_opening && is_in_an_export(model, name)) return true;
  }
  return false;
}

EMBSHARD_INLINE void check_no_layout_is_given(const std::string& path, const file_hints& hints) {
  if (hints.scale.empty() && !hints.describes_packing()) return;
  throw wrong_call(concat("'", path, "' says how its rows are stored, so it takes none of ", hints.names.scale, ", ",
                          hints.names.packing));
}

/// Its changed rows would pass for a table.
inline void check_has_no_delta(checkpoint& model) {
  for (const auto& [name, file] : model.tensors()) {
    if (name.ends_with("/values") && model.file_of(name).metadata().contains(delta_key))
      fail(errc::unsupported, "'", file, "' is a delta, and no part of a model: apply it, or fold it into its model");
  }
}

EMBSHARD_INLINE model_files::model_files(std::string path, file_hints hints)
    : published_(names_servers(path) ? std::optional(linked(hints.remote).read(path)) : std::nullopt),
      path_(published_ ? published_->address : std::move(path)),
      hints_(std::move(hints)),
      is_saved_(published_ || is_saved_collection(path_)),
      kind_(published_ ? file_kind::safetensors : kind_of(path_)) {
  if (published_) whole_ = published_->contents;
  const bool is_checkpoint = !is_saved_ && kind_ == file_kind::safetensors;
  if (!hints_.config.empty() && !is_checkpoint)
    throw wrong_call(
        concat(hints_.names.config, " is for a state dict", is_saved_ ? ", and a saved collection has its own" : ""));
  if (is_checkpoint) {
    telling_keys_ = telling_keys(checkpoint_.emplace(path_).tensors());
    check_has_no_delta(*checkpoint_);
  } else if (kind_ != file_kind::gguf) {
    check_no_layout_is_given(path_, hints_);
  } else if (hints_.describes_packing()) {
    throw wrong_call(concat("'", path_, "' says how its rows are stored, so it takes none of ", hints_.names.packing));
  } else {
    gguf_.emplace(path_);
  }
}

EMBSHARD_INLINE std::vector<std::string> model_files::paths() const {
  if (published_) return {};
  if (gguf_) return gguf_->paths();
  std::set<std::string> files = {path_};
  if (checkpoint_) {
    for (const auto& [name, file] : checkpoint_->tensors()) files.insert(file);
  }
  for (const std::string& name : is_saved_ ? system::names_in(path_) : std::vector<std::string>()) {
    if (name == "collection.json" || is_saved_table(name)) files.insert(concat(path_, "/", name));
  }
  return {files.begin(), files.end()};
}

EMBSHARD_INLINE table_config model_files::table(const std::string& name) {
  if (is_saved_) return listed_table(name);
  if (checkpoint_) return table_of_checkpoint(*checkpoint_, name);
  if (gguf_) return {matrix_of_gguf(*gguf_, name)};
  matrix_source only = kind_ == file_kind::npy ? npy_matrix(path_) : table_file(path_).matrix();
  if (!name.empty() && name != only.name)
    fail(errc::not_found, "'", path_, "' has no tensor '", name, "'; it has only '", only.name, "'");
  return {std::move(only)};
}

EMBSHARD_INLINE std::string model_files::tensor_of(const std::string& table) const {
  if (!checkpoint_) return "";
  return is_listed(table) ? whole_->tensors.at(table) : table;
}

EMBSHARD_INLINE const state_dict& model_files::whole() {
  if (!whole_) {
    whole_ = is_saved_ ? state_dict{.tables = open_collection(path_), .warnings = warnings_of_other_saves(path_)}
                       : read_state_dict(path_, hints_.config, hints_.packed);
  }
  return *whole_;
}

EMBSHARD_INLINE std::vector<std::string> model_files::warnings() const {
  std::vector<std::string> all = whole_ ? whole_->warnings : warnings_of_other_saves(path_);
  if (whole_ && !whole_->is_order_known) all.erase(all.begin());  // That one is about the order.
  if (has_partial_table_)
    all.push_back(concat("'", path_, "' seems to be only part of a model, so any pieces or position weights in its ",
                         "other files are left out. Open a folder that has all the files, or the model's index"));
  return all;
}

EMBSHARD_INLINE bool model_files::lists_tables() {
  if (!checkpoint_) return is_saved_;
  if (!hints_.config.empty() || is_exported(*checkpoint_)) return true;
  std::set<std::string> names;
  for (const auto& [key, file] : checkpoint_->tensors()) {
    const std::optional<std::string> name = table_in_key(key);
    const std::size_t rank = name ? checkpoint_->tensor(key).shape.size() : 0;
    // The two towers of CLIP have tables of one name.
    if (name && (rank == 2 || rank == 3) && !names.insert(*name).second) return false;
  }
  return !names.empty();
}

EMBSHARD_INLINE std::map<std::string, bool> model_files::matrices() {
  std::map<std::string, bool> found;
  const auto add = [&](const std::string& name, const auto& tensors) {
    found[name] = name.ends_with("weight") && tensors.contains(name.substr(0, name.size() - 6) + "bias");
  };
  if (checkpoint_) {
    for (const std::string& name : checkpoint_->tables()) add(name, checkpoint_->tensors());
  } else if (gguf_) {
    for (const auto& [name, info] : gguf_->tensors()) {
      if ((info.shape.size() == 2 || info.shape.size() == 3) && !name.ends_with("scale")) add(name, gguf_->tensors());
    }
  }
  return found;
}

EMBSHARD_INLINE table_config model_files::listed_table(const std::string& name) {
  const std::vector<table_config>& tables = whole().tables;
  const auto is_wanted = [&](const table_config& each) {
    return name.empty() ? tables.size() == 1 : name == each.source.name;
  };
  if (const auto found = std::find_if(tables.begin(), tables.end(), is_wanted); found != tables.end()) return *found;
  std::map<std::string, std::uint64_t> names;
  for (const table_config& each : tables) names[each.source.name] = each.source.rows;
  fail(errc::not_found, "name one of the tables of '", path_, "' with ", hints_.names.tensor, "; it has ",
       names_like(name, names));
}

EMBSHARD_INLINE table_config model_files::table_of_checkpoint(checkpoint& model, const std::string& name) {
  const tensor_names& tensors = model.tensors();
  const bool is_tensor = tensors.contains(name);
  if (!hints_.config.empty()) {
    if (!hints_.scale.empty()) throw wrong_call(concat("give a table's scale in ", hints_.names.config));
    return listed_table(name);
  }
  if (is_tensor ? is_in_an_export(model, name) : is_exported(model)) {
    check_no_layout_is_given(path_, hints_);
    return listed_table(name);
  }
  const auto names_it = [&](const auto& tensor) { return table_in_key(tensor.first) == name; };
  if (!is_tensor && hints_.scale.empty() && (whole_ || std::any_of(tensors.begin(), tensors.end(), names_it))) {
    const std::vector<table_config>& tables = whole().tables;
    if (std::any_of(tables.begin(), tables.end(), [&](const table_config& each) { return each.source.name == name; }))
      return listed_table(name);
  }
  table_config found{matrix_of_checkpoint(model, name.empty() ? obvious_tensor(model) : name)};
  if (hints_.scale != no_scale) found.use = use_of_tensor(model, found.source.name, telling_keys_);
  const bool may_lack_pieces = name.find("{}") != std::string::npos && are_some_missing(paths());
  if (may_lack_pieces || (!found.use.features.empty() && are_some_missing({path_}))) has_partial_table_ = true;
  return found;
}

EMBSHARD_INLINE matrix_source model_files::matrix_of_checkpoint(checkpoint& model, const std::string& name) const {
  const option_names& names = hints_.names;
  if (name.empty()) {
    std::map<std::string, std::uint64_t> sizes;
    for (const auto& [tensor, file] : model.tensors()) sizes[tensor] = model.file_of(tensor).tensor(tensor).bytes;
    fail(errc::not_found, "'", path_, "' has ", model.tables().size(), " matrices: name one with ", names.tensor,
         "; it has ", names_like("weight", sizes));
  }
  if (hints_.scale != no_scale) check_ids_are_rows(model, name, telling_keys_, names);
  if (hints_.describes_packing()) {
    if (hints_.packed.precision.empty())
      throw wrong_call(concat("say with ", names.packed, " which precision the rows have"));
    if (!hints_.scale.empty() && hints_.scale != no_scale)
      throw wrong_call(concat(names.scale, " is for FP8 and I8 tensors, and packed rows have their own"));
    return packed_matrix(model, name, hints_.packed);
  }
  try {
    return model.matrix(name, hints_.scale);
  } catch (const error& cause) {
    const bool is_bytes = model.tensors().contains(name) && model.tensor(name).dtype == "U8";
    if (cause.code() != errc::unsupported || !is_bytes) throw;
    fail(cause.code(), cause.what(), ". If they are FBGEMM's or PyTorch's rows, describe them with ", names.packing);
  }
}

EMBSHARD_INLINE matrix_source model_files::matrix_of_gguf(const gguf_file& model, const std::string& name) const {
  const std::string tensor = name.empty() ? obvious_tensor(model) : name;
  if (!tensor.empty()) return model.matrix(tensor, hints_.scale);
  std::map<std::string, std::uint64_t> sizes;
  for (const auto& [each, info] : model.tensors()) sizes[each] = info.bytes;
  fail(errc::not_found, "'", path_, "' has no 'token_embd.weight': name a tensor with ", hints_.names.tensor,
       "; it has ", names_like("embd", sizes));
}

}  // namespace embshard::detail
