// The tables of a path or an address, whatever holds them. Needs xxHash's header and nlohmann/json.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/io/file_kind.hpp"
#include "embshard/detail/open/option_names.hpp"
#include "embshard/detail/open/remote_calls.hpp"
#include "embshard/detail/open/wrong_call.hpp"
#include "embshard/io/checkpoint.hpp"
#include "embshard/io/gguf.hpp"
#include "embshard/io/packed_layout.hpp"
#include "embshard/io/state_dict_result.hpp"

namespace embshard::detail {

/// What the user says of the files.
struct file_hints {
  std::string config = {};
  std::string scale = {};
  packed_layout packed = {};
  option_names names = {};
  const remote_calls* remote = nullptr;  ///< Null without hiredis.

  [[nodiscard]] bool describes_packing() const {
    return !packed.precision.empty() || packed.dim != 0 || packed.position;
  }
};

bool is_saved_collection(const std::string& path);

/// A folder or an index counts as safetensors.
file_kind kind_of(const std::string& path);

/// Whether embshard-export wrote it.
bool is_exported(checkpoint& model);

/// The tensor called "weight", or the only one that could be a table. Empty if there is neither.
std::string obvious_tensor(checkpoint& model);

/// The token table, the tensor called "weight", or the only matrix. Empty if there is none.
std::string obvious_tensor(const gguf_file& model);

/// Throws for hints that would be ignored, because the file describes itself.
void check_no_layout_is_given(const std::string& path, const file_hints& hints);

class model_files {
 public:
  model_files(std::string path, file_hints hints);

  /// The files that hold its tables.
  [[nodiscard]] std::vector<std::string> paths() const;

  /// By its own name or its tensor's. Without a name, the obvious one.
  table_config table(const std::string& name);

  /// Whether a table that was taken is one of `whole`, and not a tensor by itself.
  [[nodiscard]] bool is_listed(const std::string& table) const {
    return is_saved_ || (whole_ && whole_->tensors.contains(table));
  }

  /// The tensor of a table that was taken, or empty if it is from no checkpoint.
  [[nodiscard]] std::string tensor_of(const std::string& table) const;

  /// Every table of a state dict or a saved collection.
  const state_dict& whole();

  /// Whether the files or the configuration say which tensors are tables, so that `whole` can be called.
  bool lists_tables();

  /// The tensors that have the shape of a table, and whether each has a bias as a dense layer does.
  std::map<std::string, bool> matrices();

  /// What to tell a user who takes tables by `table`, and so in an order of their own.
  [[nodiscard]] std::vector<std::string> warnings() const;

  /// Empty unless the model is on servers.
  [[nodiscard]] const std::optional<published_model>& published() const { return published_; }

 private:
  table_config listed_table(const std::string& name);
  table_config table_of_checkpoint(checkpoint& model, const std::string& name);
  matrix_source matrix_of_checkpoint(checkpoint& model, const std::string& name) const;
  [[nodiscard]] matrix_source matrix_of_gguf(const gguf_file& model, const std::string& name) const;

  std::optional<published_model> published_;
  std::string path_;  ///< An address has no login here.
  file_hints hints_;
  bool is_saved_;  ///< A published model counts as a saved collection.
  file_kind kind_;
  std::optional<checkpoint> checkpoint_;
  std::vector<std::string> telling_keys_;
  std::optional<gguf_file> gguf_;
  std::optional<state_dict> whole_;
  bool has_partial_table_ = false;  ///< Whether files that are not there may have more of a table that was taken.
};

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/open/model_files.ipp"
#endif
