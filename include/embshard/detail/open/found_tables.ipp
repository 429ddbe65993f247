// The definitions for found_tables.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/companion_names.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/sampled_scales.hpp"
#include "embshard/detail/io/state_dict_keys.hpp"
#include "embshard/detail/open/found_tables.hpp"

namespace embshard::detail {

/// A wrong guess costs memory, or gives an error that says to name the tensor.
inline bool is_named_as_dense(const std::string& name, bool has_bias) {
  constexpr std::array<std::string_view, 19> dense_words = {
      "attention", "attn", "blk",  "block", "blocks", "classifier", "conv", "dense",  "experts", "fc",
      "ffn",       "h",    "head", "layer", "layers", "linear",     "mlp",  "output", "proj"};
  if (name.find("emb") != std::string::npos || name.find("ngram") != std::string::npos) return false;
  for (std::size_t start = 0; start < name.size();) {
    const std::size_t end = std::min(name.find_first_of("._/0123456789", start), name.size());
    if (std::count(dense_words.begin(), dense_words.end(), name.substr(start, end - start)) != 0) return true;
    start = end + 1;
  }
  return has_bias;
}

/// A language model's tables are looked up one at a time, so their order does not matter.
inline bool is_named_as_tokens(const table_config& table) {
  return mentions(table.source.name,
                  {"wte.", "embed_tokens", "token_embd", "token_embedding", "tok_embeddings", "word_embeddings"});
}

inline void warn_of_order(found_tables& found) {
  if (found.tables.size() < 2 || std::any_of(found.tables.begin(), found.tables.end(), is_named_as_tokens)) return;
  std::vector<std::string> names;
  names.reserve(found.tables.size());
  for (const table_config& table : found.tables) names.push_back(table.source.name);
  found.warnings.push_back(concat("the files give neither the order of the model's tables nor their pooling, so they ",
                                  "are summed, in the order ", first_few(names),
                                  ". Name them to give the model's order"));
}

/// One matrix that cannot be served need not keep the others from it, and asking for it gives the reason.
inline void take_likely_tables(model_files& files, found_tables& found) {
  const std::map<std::string, bool> matrices = files.matrices();
  std::vector<error> refusals;
  for (const auto& [name, has_bias] : matrices) {
    if (names_an_adapter(name)) {
      found.left_out[name] = "it looks like part of an adapter. Name it in `tensors`";
      continue;
    }
    if (matrices.size() > 1 && is_named_as_dense(name, has_bias)) {
      found.left_out[name] = "it looks like a dense layer. Name it in `tensors`";
      continue;
    }
    try {
      found.tables.push_back(files.table(name));
    } catch (const error& cause) {
      if (cause.code() != errc::unsupported) throw;
      refusals.push_back(cause);
      found.left_out[name] = cause.what();
      found.warnings.push_back(concat("left out '", name, "': ", cause.what()));
    }
  }
  if (!found.tables.empty()) return;
  if (!refusals.empty()) throw error(refusals[0]);
  found.tables = {files.table("")};
}

/// The tables of BERT and CLIP have keys like those of an `EmbeddingCollection`.
inline bool is_of_torchrec(const std::string& key) {
  return table_in_key(key) &&
         !mentions(key, {".word_embeddings.", ".position_embedding", ".token_type_embeddings.", ".token_embedding."});
}

inline void take_named_tables(model_files& files, const std::vector<std::string>& names, found_tables& found) {
  std::vector<std::string> summed;
  for (const std::string& name : names) {
    table_config table = files.table(name);
    if (is_of_torchrec(name) && !files.is_listed(table.source.name)) summed.push_back(name);
    if (!name.empty()) table.source.name = name;  // It may be tied to a tensor of another name.
    found.tables.push_back(std::move(table));
  }
  found.warnings = files.warnings();
  if (summed.empty()) return;
  found.warnings.push_back(concat("nothing says how the rows of ", first_few(summed), " are pooled, so they are ",
                                  R"(summed. Give each table's "pooling" in a configuration, or export the model)"));
}

/// `int8_half` chooses its codes for the exact scale, and TorchRec for the stored one.
inline void warn_of_rough_updates(found_tables& found) {
  std::vector<std::string> names;
  for (const auto& table : found.tables) {
    const matrix_source& source = table.source;
    const bool is_kept = table.precision.empty() || table.precision == source.format.name;
    if (is_kept && source.format.name == "int8_half" && source.read && has_a_subnormal_scale(source))
      names.push_back(source.name);
  }
  if (names.empty()) return;
  found.warnings.push_back(concat("some rows of ", first_few(names), " are so small that int8_half encodes an update ",
                                  "of floats less exactly than TorchRec. A delta of quantized rows is taken as it is"));
}

EMBSHARD_INLINE found_tables find_tables(const catalog& built, const std::string& path, const open_options& options,
                                         const option_names& names) {
  if (!options.precision.empty()) static_cast<void>(built.precision(options.precision));
  if (options.tensors.size() > 1 && !options.scale.empty() && options.scale != no_scale)
    throw wrong_call(concat(names.scale, " is for one tensor. For several, give each its scale in ", names.config));
  model_files files(path, {options.config, options.scale, options.packed, names, built.remote});
  found_tables found{.paths = files.paths(), .published = files.published()};
  if (!options.tensors.empty() || !options.scale.empty()) {
    take_named_tables(files, options.tensors.empty() ? std::vector<std::string>(1) : options.tensors, found);
  } else if (files.lists_tables()) {
    const state_dict& model = files.whole();
    found.tables = model.tables;
    found.warnings = model.warnings;
    for (const std::string& name : model.left_out)
      found.left_out[name] = "it is no table of the state dict. Name it in `tensors`";
  } else {
    take_likely_tables(files, found);
    warn_of_order(found);
    for (const std::string& warning : files.warnings()) found.warnings.push_back(warning);
  }
  for (table_config& table : found.tables) {
    found.tensors[table.source.name] = files.tensor_of(table.source.name);
    if (!options.plan.empty() && options.precision.empty()) continue;
    table.precision = precision_for(built, table.source, options.precision, names);
  }
  if (options.live) warn_of_rough_updates(found);
  return found;
}

EMBSHARD_INLINE std::string precision_for(const catalog& built, const matrix_source& source, const std::string& wanted,
                                          const option_names& names) {
  if (wanted.empty() || wanted == source.format.name) return source.format.name;
  if (built.precision(wanted).format.is_read_only) {
    throw wrong_call(concat(names.precision, ": ", wanted, " rows are only read, and cannot be made from '",
                            source.name, "', which is ", source.format.name));
  }
  return wanted;
}

}  // namespace embshard::detail
