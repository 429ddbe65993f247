// Finds the tables of a state dict, by a configuration or by their keys. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/io/configured_tables.hpp"
#include "embshard/detail/io/json_fields.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/other_saves.hpp"
#include "embshard/detail/io/revision_text.hpp"
#include "embshard/detail/io/state_dict_keys.hpp"
#include "embshard/detail/io/tensor_accounts.hpp"
#include "embshard/io/state_dict_result.hpp"

namespace embshard::detail {

class state_dict_reader {
 public:
  state_dict_reader(const std::string& path, packed_layout packed)
      : path_(path), files_(path), accounts_(path, files_), tables_(path, files_, accounts_, std::move(packed)) {
    for (const auto& [key, file] : files_.tensors()) {
      const auto& metadata = files_.file_of(key).metadata();
      if (const auto found = metadata.find("embshard"); found != metadata.end() && !exports_.contains(file)) {
        revision_ = exports_.empty() ? revision_of_export(metadata, file) : model_revision();
        exports_.emplace(file, found->second);
        tables_.note_export(found->second, file);
      }
    }
  }
  state_dict_reader(const state_dict_reader&) = delete;
  state_dict_reader& operator=(const state_dict_reader&) = delete;

  /// `config` is the path of a configuration, or empty.
  state_dict read(const std::string& config) {
    state_dict found;
    if (!config.empty()) {
      const nlohmann::json json = read_json(config);
      found.tables = tables_.read(json, config, /*replaces_export=*/true);
      // The export's deltas go by its names, so they would miss a table that has another, or reach other rows.
      if (redefines_a_table(json, config)) revision_ = {};
      if (const std::vector<std::string> lost = lost_settings(json, config); !lost.empty()) {
        found.warnings.push_back(concat("'", config, "' omits ", first_few(lost), ", so what the export '", path_,
                                        "' states for them is not applied. Give them in the configuration"));
      }
    } else if (exports_.size() > 1) {
      fail(errc::invalid_argument, "both '", exports_.begin()->first, "' and '", exports_.rbegin()->first,
           "' are exported models: name one of them");
    } else if (!exports_.empty()) {
      found.tables = tables_.read(parse_json(exports_.begin()->second, path_), path_);
    } else {
      std::vector<std::string> keys = table_keys();
      found.is_order_known = put_in_saved_order(keys);
      if (!found.is_order_known) {
        found.warnings.push_back(concat("the order of the tables of '", path_, "' is unknown, since their names were ",
                                        "sorted or split among files when it was saved. They are taken as ",
                                        first_few(keys), ". List them in a configuration to give the model's order"));
      }
      nlohmann::json tables = nlohmann::json::array();
      for (const std::string& key : keys) tables.push_back({{"name", table_in_key(key).value_or("")}});
      found.tables = tables_.read({{"tables", tables}}, path_);
    }
    for (table_config& table : found.tables) table.revision = revision_;
    found.tensors = tables_.first_tensors();
    if (!tables_.summed_sequences().empty()) {
      found.warnings.push_back(concat("the rows of ", first_few(tables_.summed_sequences()), " of '", path_,
                                      "' are summed, though such a key is of an EmbeddingCollection, which gives the ",
                                      R"(row of each id. Give "pooling": "NONE" or "SUM" in a configuration)"));
    }
    found.warnings.insert(found.warnings.end(), tables_.doubtful_settings().begin(), tables_.doubtful_settings().end());
    const bool is_guessed = config.empty() && exports_.empty();
    if (exports_.empty() && files_.is_partial_) {
      found.warnings.push_back(
          concat("'", path_, "' seems to be only part of a model, so any tables or weights of its other files are ",
                 "left out. Open a folder that has all the files"));
    }
    found.left_out = account_for_the_rest(found, is_guessed);
    std::vector<std::string> doubtful = found.left_out;
    std::erase_if(doubtful, [&](const std::string& key) { return !is_guessed && !table_in_key(key); });
    if (!doubtful.empty()) {
      found.warnings.push_back(concat("left out ", first_few(doubtful), " of '", path_,
                                      "'. A configuration can name such a tensor as a table, or as one to ignore"));
    }
    for (const std::string& warning : warnings_of_other_saves(path_)) found.warnings.push_back(warning);
    if (is_guessed && tables_.summed_sequences().size() < found.tables.size()) {
      found.warnings.push_back(concat("'", path_, "' does not say how its bags are pooled, so they are summed. Give ",
                                      R"(each table's "pooling" in a configuration, or export the model)"));
    }
    return found;
  }

 private:
  /// For each table of a valid configuration, the export's entry for its tensor, or null.
  [[nodiscard]] std::vector<const nlohmann::json*> exported_entries(const nlohmann::json& json,
                                                                    const std::string& place) const {
    return json_field(json, place)["tables"].each(
        [this](const json_field& entry) { return tables_.exported(tables_.pieces_of(entry)[0].tensor); });
  }

  [[nodiscard]] bool redefines_a_table(const nlohmann::json& json, const std::string& place) const {
    const std::vector<const nlohmann::json*> exported = exported_entries(json, place);
    for (std::size_t i = 0; i < exported.size(); ++i) {
      const nlohmann::json& entry = json["tables"][i];
      const auto pieces = [&, this](const nlohmann::json& table) {
        return tables_.pieces_of(json_field(table, place));
      };
      if (exported[i] == nullptr
              ? tables_.is_exported_name(entry["name"])
              : exported[i]->value("name", nlohmann::json()) != entry["name"] || pieces(*exported[i]) != pieces(entry))
        return true;
    }
    return false;
  }

  /// Each `TABLE.KEY` that an export gives a meaning, and that a valid configuration leaves at its default.
  [[nodiscard]] std::vector<std::string> lost_settings(const nlohmann::json& json, const std::string& place) const {
    const std::vector<const nlohmann::json*> exported = exported_entries(json, place);
    std::vector<std::string> lost;
    for (std::size_t i = 0; i < exported.size(); ++i) {
      const nlohmann::json* const stated = exported[i];
      if (stated == nullptr) continue;
      const nlohmann::json& entry = json["tables"][i];
      const std::string name = entry["name"].get<std::string>();
      for (const char* key : {"pooling", "padding_idx", "feature_names", "is_weighted", "position_weights"}) {
        const nlohmann::json value = stated->value(key, nlohmann::json());
        const bool is_default = value.empty() || value == "SUM" || value == nlohmann::json::array({name});
        if (!is_default && !entry.contains(key)) lost.push_back(concat(name, ".", key));
      }
    }
    return lost;
  }

  /// In the order of their names.
  std::vector<std::string> table_keys() {
    std::vector<std::string> keys;
    for (const auto& [key, file] : files_.tensors()) {
      // A matrix in a table's own module is a companion.
      if (const std::string outer = module_of(module_name_of(key)) + "weight";
          table_in_key(outer) && files_.tensors().contains(outer))
        continue;
      if (table_in_key(key) && (files_.tensor(key).shape.size() == 2 || files_.tensor(key).shape.size() == 3))
        keys.push_back(key);
    }
    if (keys.empty()) tables_.refuse_missing("any table", "weight");
    return keys;
  }

  /// Returns false, and leaves them, if the files do not keep the model's order.
  bool put_in_saved_order(std::vector<std::string>& keys) {
    if (keys.size() == 1) return true;
    const std::string& file = files_.tensors().at(keys[0]);
    if (std::any_of(keys.begin(), keys.end(), [&, this](const auto& key) { return files_.tensors().at(key) != file; }))
      return false;
    // torch.distributed.checkpoint merges the ranks' files into a numbered one, with each rank's tables in turn.
    if (is_numbered(file) || has_sorted_names(files_.file_of(keys[0]).tensors())) return false;
    std::sort(keys.begin(), keys.end(), [this](const std::string& a, const std::string& b) {
      return std::pair(files_.tensor(a).offset, a) < std::pair(files_.tensor(b).offset, b);
    });
    return true;
  }

  /// Goes through the tensors that no table has used, and returns the matrices among them. Throws for one that would
  /// have changed a table's results.
  std::vector<std::string> account_for_the_rest(state_dict& found, bool is_guessed) {
    const auto is_unsure = [](const table_use& use) {
      return !use.is_weighted && !use.is_sequence && use.mode != max && use.position_weights.empty();
    };
    const bool is_any_unsure = is_guessed || std::ranges::any_of(found.tables, is_unsure, &table_config::use);
    std::multimap<std::string, table_use*> uses;
    for (table_config& table : found.tables) {
      for (const std::string& key : configured_tables::features_of(table)) uses.emplace(key, &table.use);
    }
    std::vector<std::string> matrices;
    for (const auto& [key, file] : files_.tensors()) {
      const tensor_info info = files_.tensor(key);
      if (accounts_.contains(key) || info.bytes == 0) continue;
      accounts_.refuse_if_companion(key);
      if (info.shape.size() >= 2) matrices.push_back(key);
      const std::optional<std::string> feature = weighted_feature_in_key(key);
      // Those beside their tables are left to `find_position_weights`.
      if (!feature || is_beside_its_tables(key, files_.tensors())) continue;
      if (!uses.contains(*feature) && is_any_unsure) {
        const std::string doubt =
            concat("'", key, "' of '", path_, "' weighs the feature '", *feature,
                   "', whose table is not known: give feature_names and position_weights in a ", "configuration");
        if (is_guessed) fail(errc::unsupported, doubt);
        found.warnings.push_back(concat(doubt, ", or is_weighted for each table"));
      }
      // The model computes these weights before it calls the collection, so the batch must bring them.
      for (auto [use, end] = uses.equal_range(*feature); use != end; ++use) {
        if (is_unsure(*use->second)) use->second->is_weighted = true;
      }
    }
    return matrices;
  }

  std::string path_;
  checkpoint files_;
  model_revision revision_;                     ///< Of the export, if there is just one.
  std::map<std::string, std::string> exports_;  ///< The configuration that the export script left, by file.
  tensor_accounts accounts_;
  configured_tables tables_;
};

}  // namespace embshard::detail
