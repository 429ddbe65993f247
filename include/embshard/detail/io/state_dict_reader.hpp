// Finds the tables of a state dict, by a configuration or by their keys. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/json_fields.hpp"
#include "embshard/detail/io/managed_tensors.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/revision_text.hpp"
#include "embshard/detail/io/run_time_rotations.hpp"
#include "embshard/detail/io/state_dict_keys.hpp"
#include "embshard/detail/io/tensor_rows.hpp"
#include "embshard/io/state_dict_result.hpp"
#include "embshard/serving/virtual_table.hpp"

namespace embshard::detail {

class state_dict_reader {
 public:
  state_dict_reader(const std::string& path, packed_layout packed)
      : path_(path), files_(path), packed_(std::move(packed)) {
    for (const auto& [key, file] : files_.tensors()) {
      if (const std::optional<std::string> name = table_in_key(key)) keys_by_table_.emplace(*name, key);
      const auto& metadata = files_.file_of(key).metadata();
      if (const auto found = metadata.find("embshard"); found != metadata.end() && !exports_.contains(file)) {
        revision_ = exports_.empty() ? revision_of_export(metadata, file) : model_revision();
        exports_.emplace(file, found->second);
      }
    }
  }

  /// `config` is the path of a configuration, or empty.
  state_dict read(const std::string& config) {
    state_dict found;
    if (!config.empty()) {
      const nlohmann::json json = read_json(config);
      found.tables = configured(json, config);
      if (const std::vector<std::string> lost = lost_settings(json, config); !lost.empty()) {
        found.warnings.push_back(concat("'", config, "' omits ", first_few(lost), ", so what the export '", path_,
                                        "' states for them is not applied. Give them in the configuration"));
      }
    } else if (exports_.size() > 1) {
      fail(errc::invalid_argument, "both '", exports_.begin()->first, "' and '", exports_.rbegin()->first,
           "' are exported models: name one of them");
    } else if (!exports_.empty()) {
      found.tables = configured(parse_json(exports_.begin()->second, path_), path_);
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
      found.tables = configured({{"tables", tables}}, path_);
    }
    for (table_config& table : found.tables) table.revision = revision_;
    if (!summed_sequences_.empty()) {
      found.warnings.push_back(concat("the rows of ", first_few(summed_sequences_), " of '", path_,
                                      "' are summed, though such a key is of an EmbeddingCollection, which gives the ",
                                      R"(row of each id. Give "pooling": "NONE" or "SUM" in a configuration)"));
    }
    found.warnings.insert(found.warnings.end(), doubtful_settings_.begin(), doubtful_settings_.end());
    const bool is_guessed = config.empty() && exports_.empty();
    if (is_guessed && files_.is_partial()) {
      found.warnings.push_back(concat("'", path_,
                                      "' seems to be only part of a model, so any tables of its other files are ",
                                      "left out. Open a folder that has all the files"));
    }
    found.left_out = account_for_the_rest(found.tables, is_guessed);
    std::vector<std::string> doubtful = found.left_out;
    std::erase_if(doubtful, [&](const std::string& key) { return !is_guessed && !table_in_key(key); });
    if (!doubtful.empty()) {
      found.warnings.push_back(concat("left out ", first_few(doubtful), " of '", path_,
                                      "'. A configuration can name such a tensor as a table, or as one to ignore"));
    }
    return found;
  }

 private:
  static std::string first_few(const std::vector<std::string>& keys) {
    constexpr std::size_t most = 8;
    std::string text;
    for (std::size_t i = 0; i < std::min(most, keys.size()); ++i) text += concat(i == 0 ? "'" : ", '", keys[i], "'");
    return keys.size() > most ? concat(text, " and ", keys.size() - most, " more") : text;
  }

  [[nodiscard]] tensor_info info_of(const std::string& key) { return files_.info(key); }

  std::vector<table_config> configured(const nlohmann::json& json, const std::string& place) {
    const json_field top(json, place);
    top.expect_keys({"version", "tables", "ignored_tensors"});
    if (top.has("version")) top.expect_version(3);
    const bool is_version_1 = top.has("version") && top["version"].count() == 1;
    if (top["tables"].is_list() && json["tables"].empty()) top["tables"].refuse("is empty");
    if (top.has("ignored_tensors")) {
      for (const std::string& name : top["ignored_tensors"].each(&json_field::text)) account_for_module(name);
    }
    top["tables"].each([this](const json_field& entry) {
      if (entry.has("managed_collision")) account_for_module(managed_module_of(entry, files_.tensors()));
      return true;
    });
    for (const auto& [key, file] : files_.tensors()) {
      if (!maps_ids(key) || accounted_.contains(key)) continue;
      if (mentions(key, {"_itep_module", "_itp_"}))
        fail(errc::unsupported, "'", path_, "' has an ITEP module, '", key,
             "', whose mapping of ids embshard does not apply", ignoring_hint);
      fail(errc::unsupported, "'", path_, "' has a managed-collision module, '", key, "', ",
           managed_collision_hint(files_.tensors(), key), ignoring_hint);
    }
    return top["tables"].each([&, this](const json_field& entry) {
      entry.expect_keys({"name", "tensor", "shards", "data_type", "embedding_dim", "scale_bias_position",
                         "scale_bias_type", "num_embeddings", "feature_names", "pooling", "padding_idx",
                         "use_virtual_table", "total_num_buckets", "virtual_table_dim_offsets", "is_weighted",
                         "position_weights", "scale", "managed_collision"});
      return naming_table(entry["name"].text(), [&, this] { return table_of(entry, is_version_1); });
    });
  }

  /// A tensor, or all that are in a module.
  void account_for_module(const std::string& name) {
    accounted_.insert(name);
    const std::string module = name + ".";
    for (auto next = files_.tensors().lower_bound(module);
         next != files_.tensors().end() && next->first.starts_with(module); ++next)
      accounted_.insert(next->first);
  }

  /// Each `TABLE.KEY` that an export gives a meaning, and that a valid configuration leaves at its default.
  [[nodiscard]] std::vector<std::string> lost_settings(const nlohmann::json& json, const std::string& place) const {
    const auto tensor_of = [this](const json_field& entry) { return pieces_of(entry)[0].tensor; };
    const std::vector<std::string> tensors = json_field(json, place)["tables"].each(tensor_of);
    std::map<std::string, nlohmann::json> exported;
    for (const auto& [file, text] : exports_) {
      try {
        const nlohmann::json own = parse_json(text, file);
        const std::vector<std::string> its_tensors = json_field(own, file)["tables"].each(tensor_of);
        for (std::size_t i = 0; i < its_tensors.size(); ++i) exported.emplace(its_tensors[i], own["tables"][i]);
      } catch (const error&) {
        continue;  // A configuration is also the way round one that cannot be read.
      }
    }
    std::vector<std::string> lost;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const auto stated = exported.find(tensors[i]);
      if (stated == exported.end()) continue;
      const nlohmann::json& entry = json["tables"][i];
      const std::string name = entry["name"].get<std::string>();
      for (const char* key : {"pooling", "padding_idx", "feature_names", "is_weighted", "position_weights"}) {
        const nlohmann::json value = stated->second.value(key, nlohmann::json());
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
      if (table_in_key(key) && (info_of(key).shape.size() == 2 || info_of(key).shape.size() == 3)) keys.push_back(key);
    }
    if (keys.empty()) refuse_missing("any table", "weight");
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
      return std::pair(info_of(a).offset, a) < std::pair(info_of(b).offset, b);
    });
    return true;
  }

  /// Goes through the tensors that no table has used, and returns the matrices among them. Throws for one that would
  /// have changed a table's results.
  std::vector<std::string> account_for_the_rest(std::vector<table_config>& tables, bool is_guessed) {
    std::multimap<std::string, table_use*> uses;
    for (table_config& table : tables) {
      for (const std::string& key : features_of(table)) uses.emplace(key, &table.use);
    }
    std::vector<std::string> matrices;
    for (const auto& [key, file] : files_.tensors()) {
      const tensor_info info = info_of(key);
      if (accounted_.contains(key) || info.bytes == 0) continue;
      refuse_if_companion(key);
      if (info.shape.size() >= 2) matrices.push_back(key);
      const std::optional<std::string> feature = weighted_feature_in_key(key);
      // Those beside their tables are left to `find_position_weights`.
      if (!feature || is_beside_its_tables(key, files_.tensors())) continue;
      if (is_guessed && !uses.contains(*feature))
        fail(errc::unsupported, "'", key, "' of '", path_, "' weighs the feature '", *feature,
             "', whose table is not known: give feature_names and position_weights in a configuration");
      // The model computes these weights before it calls the collection, so the batch must bring them.
      for (auto [use, end] = uses.equal_range(*feature); use != end; ++use) {
        table_use& its = *use->second;
        if (!its.is_weighted && !its.is_sequence && its.mode != max && its.position_weights.empty())
          its.is_weighted = true;
      }
    }
    return matrices;
  }

  /// A companion's name continues that of a table's tensor, or of its module.
  void refuse_if_companion(const std::string& key) const {
    const auto refuse = [&, this](const std::string& table) {
      fail(errc::unsupported, "table '", table, "': '", key, "' of '", path_,
           "' seems to remap, scale or weigh its rows, and embshard does not apply it", ignoring_hint);
    };
    if (const auto table = unapplied_.find(key); table != unapplied_.end()) refuse(table->second);
    const std::string path = "." + key;
    for (std::size_t end = 0; end != std::string::npos; end = path.find_first_of("._", end + 1)) {
      const auto table = companion_prefixes_.find(path.substr(0, end + 1));
      const std::string_view rest = std::string_view(path).substr(end + 1);
      if (table != companion_prefixes_.end() && changes_rows(rest.substr(0, rest.find('.')))) refuse(table->second);
    }
  }

  void check_is_not_rotated(const std::string& tensor) {
    const std::string folder = system::directory_of(files_.tensors().at(tensor));
    const std::optional<std::string> matrix =
        rotations_.try_emplace(folder, folder).first->second.matrix_of(module_of(tensor));
    if (matrix && !accounted_.contains(*matrix) && !accounted_.contains(module_name_of(*matrix)))
      fail(errc::unsupported, "'", tensor, "' of '", path_, "' is rotated at run time by '", *matrix,
           "', as config.json says, and embshard does not apply that", ignoring_hint);
  }

  /// Notes that `tensor` holds rows of `table`.
  void account_for(const std::string& table, const std::string& tensor, bool applies_companions) {
    const std::vector<std::string> beside = files_.companions(tensor);
    if (is_parametrized(tensor) && beside.empty() && !accounted_.contains(tensor))
      fail(errc::unsupported, "'", tensor, "' of '", path_,
           "' is only the input of a parametrization, which embshard does not apply", ignoring_hint);
    if (!applies_companions) check_is_not_rotated(tensor);
    accounted_.insert(tensor);
    for (const std::string& companion : beside) {
      if (applies_companions) {
        accounted_.insert(companion);
      } else {
        unapplied_.emplace(companion, table);
      }
    }
    if (info_of(tensor).dtype == "U8") accounted_.insert({tensor + "_qscale", tensor + "_qbias"});
    const std::string path = "." + weight_of(tensor);
    companion_prefixes_.emplace(path + "_", table);
    // PEFT moves a module's weight into its base_layer.
    for (const std::string_view ending : {".weight", ".base_layer.weight"}) {
      if (path.ends_with(ending)) companion_prefixes_.emplace(path.substr(0, path.size() - ending.size() + 1), table);
    }
  }

  static std::vector<std::string> features_of(const table_config& table) {
    return table.use.features.empty() ? std::vector{table.source.name} : table.use.features;
  }

  [[noreturn]] void refuse_missing(const std::string& what, const std::string& like) const {
    std::map<std::string, std::uint64_t> names;
    for (const auto& [key, file] : files_.tensors()) names[key] = 0;
    fail(errc::not_found, "'", path_, "' has no key such as 'embedding_bags.NAME.weight' for ", what,
         ": name its tensor in a configuration. It has ", names_like(like, names));
  }

  [[nodiscard]] std::vector<tensor_piece> pieces_of(const json_field& entry) const {
    if (entry.has("tensor") && entry.has("shards")) entry.refuse("has both 'tensor' and 'shards'");
    if (entry.has("tensor")) return {{entry["tensor"].text()}};
    std::vector<tensor_piece> pieces;
    if (entry.has("shards")) {
      pieces = entry["shards"].each([](const json_field& piece) {
        piece.expect_keys({"tensor", "shard_offsets"});
        const std::vector<std::uint64_t> offsets = piece["shard_offsets"].each(&json_field::count);
        if (offsets.size() != 2) piece["shard_offsets"].refuse("must be a row and a column");
        return tensor_piece{piece["tensor"].text(), offsets[0], offsets[1]};
      });
      if (pieces.empty()) entry["shards"].refuse("is empty");
      std::sort(pieces.begin(), pieces.end(), [](const auto& a, const auto& b) { return a.first_row < b.first_row; });
      return pieces;
    }
    const std::string name = entry["name"].text();
    for (auto [key, end] = keys_by_table_.equal_range(name); key != end; ++key) pieces.push_back({key->second});
    if (pieces.empty()) refuse_missing("it", name);
    if (pieces.size() > 1)
      fail(errc::invalid_argument, "both '", pieces[0].tensor, "' and '", pieces[1].tensor,
           "' have its name: give each a name and a tensor in a configuration");
    return pieces;
  }

  /// A tensor that is not U8 says what it is, whatever the table was configured as.
  tensor_rows rows_of(const json_field& entry, const std::string& tensor) {
    constexpr std::string_view types[] = {"FP32", "FP16", "BF16", "INT8", "INT4", "INT2"},
                               precisions[] = {"fp32", "fp16", "bf16", "int8_half", "int4", "int2"},
                               positions[] = {"FRONT", "BACK"};
    const tensor_info info = info_of(tensor);
    const bool is_packed = info.dtype == "U8";
    packed_layout layout = is_packed ? packed_ : packed_layout();
    if (exports_.contains(files_.tensors().at(tensor))) layout.position = scale_bias_position::front;
    if (entry.has("data_type")) layout.precision = precisions[entry["data_type"].one_of(types)];
    if (entry.has("scale_bias_position"))
      layout.position = static_cast<scale_bias_position>(entry["scale_bias_position"].one_of(positions));

    std::vector<std::uint64_t> columns = {0, 0};
    if (entry.has("virtual_table_dim_offsets")) {
      columns = entry["virtual_table_dim_offsets"].each(&json_field::count);
      if (columns.size() != 2 || columns[0] > max_dim || columns[0] >= columns[1])
        entry["virtual_table_dim_offsets"].refuse("must be a first and an end column");
      layout.dim = columns[1] - columns[0];
    }
    if (entry.has("embedding_dim")) check_dim(layout.dim = entry["embedding_dim"].count());
    if (is_packed && layout.precision.empty() && !tensor_rows(files_, layout).applies_companions(tensor))
      fail(errc::invalid_argument, "'", tensor, "' is U8, so it needs its data_type and embedding_dim in a ",
           "configuration, which embshard-export writes");

    if (entry.has("scale_bias_type")) {
      const bool is_fp32 = entry["scale_bias_type"].one_of(std::span(types).first(2)) == 0;
      if (layout.precision.starts_with("int8")) layout.precision = is_fp32 ? "int8" : "int8_half";
      if (is_fp32 && layout.precision != "int8") entry["scale_bias_type"].refuse("can be FP32 only for INT8");
    } else if (entry.has("data_type") && layout.precision == "int8_half" &&
               layout.position == scale_bias_position::back && !files_.tensors().contains(tensor + "_qscale") &&
               (layout.dim == 0 || info.shape.empty() || info.shape.back() != columns[0] + layout.dim + 4)) {
      layout.precision = "int8";  // As PyTorch's prepack, unless the width is that of FBGEMM's.
    }
    const std::string scale = entry.has("scale") ? entry["scale"].text() : "";
    if (!scale.empty() && !is_code_dtype(info.dtype)) entry["scale"].refuse("is only for FP8 and I8 tensors");
    if (!scale.empty() && scale != no_scale && entry.has("shards"))
      entry["scale"].refuse("cannot serve several shards");
    const bool seems_packed = entry.has("scale_bias_position") || entry.has("scale_bias_type") ||
                              layout.precision == "int4" || layout.precision == "int2" || !packed_.precision.empty();
    if (info.dtype == "I8" && seems_packed && layout.dim == 0 && scale.empty() && files_.companions(tensor).empty())
      fail(errc::unsupported, "'", tensor, "' is I8, but packed rows are U8. Save it as that or, if it holds whole ",
           R"(numbers, give "none" as its scale in a configuration)");
    accounted_.insert(scale);
    return {files_, std::move(layout), columns[0], scale};
  }

  table_config table_of(const json_field& entry, bool is_version_1) {
    constexpr std::string_view poolings[] = {"SUM", "MEAN", "MAX", "NONE"};
    const std::vector<tensor_piece> pieces = pieces_of(entry);
    const tensor_rows rows = rows_of(entry, pieces[0].tensor);
    table_config table{rows.joined(entry["name"].text(), pieces)};
    for (const tensor_piece& piece : pieces)
      account_for(table.source.name, piece.tensor, rows.applies_companions(piece.tensor));
    for (const std::string& companion : rows.companions_of(pieces, table.source.rows))
      unapplied_.emplace(companion, table.source.name);
    if (entry.has("pooling")) {
      const std::size_t mode = entry["pooling"].one_of(poolings);
      if (poolings[mode] != "NONE") table.use.mode = static_cast<pooling>(mode);
      // Programs of version 1 could sum a plain nn.Embedding beside their bags. Only TorchRec's tables have shards.
      table.use.is_sequence = poolings[mode] == "NONE" && (!is_version_1 || entry.has("shards"));
    } else if (is_of_sequence_collection(pieces[0].tensor) &&
               !exports_.contains(files_.tensors().at(pieces[0].tensor))) {  // `lost_settings` has those.
      summed_sequences_.push_back(pieces[0].tensor);
    }
    if (entry.has("feature_names")) table.use.features = entry["feature_names"].each(&json_field::text);
    if (entry.has("padding_idx")) table.use.rules.padding_idx = entry["padding_idx"].integer();
    read_weights(entry, pieces[0].tensor, table);
    const bool is_virtual = entry.has("use_virtual_table") ? entry["use_virtual_table"].flag()
                                                           : files_.tensors().contains(pieces[0].tensor + "_id");
    if (is_virtual) {
      table.source = with_ids(std::move(table.source), entry, pieces);
    } else if (entry.has("num_embeddings") && entry["num_embeddings"].count() != table.source.rows) {
      fail(errc::size_mismatch, "num_embeddings is ", entry["num_embeddings"].count(), ", but '", path_, "' has ",
           table.source.rows, " rows of it");
    }
    if (entry.has("managed_collision")) {
      if (is_virtual) entry.refuse("is both virtual and of managed collision");
      if (const std::optional<std::string> doubt = managed_tensors(files_, entry).apply_to(table))
        doubtful_settings_.push_back(*doubt);
    }
    return table;
  }

  std::vector<float> floats(const std::string& tensor) {
    accounted_.insert(tensor);
    return files_.floats(tensor);
  }

  void read_weights(const json_field& entry, const std::string& tensor, table_config& table) {
    const auto read = [this](const json_field& name) { return floats(name.text()); };
    if (entry.has("position_weights")) {
      table.use.position_weights = entry["position_weights"].each_by_key(read);
    } else {
      find_position_weights(tensor, table);
    }
    if (entry.has("is_weighted")) table.use.is_weighted = entry["is_weighted"].flag();
  }

  /// A `FeatureProcessedEmbeddingBagCollection` keeps its processors beside its tables. A feature whose processor is
  /// not found there needs the weights that this would have computed.
  void find_position_weights(const std::string& tensor, table_config& table) {
    const std::optional<std::string> processors = processors_of(tensor, files_.tensors());
    if (!processors) return;
    for (const std::string& key : features_of(table)) {
      if (const std::optional<std::string> name = position_weights_in(*processors, key, files_.tensors())) {
        table.use.position_weights[key] = floats(*name);
      } else {
        table.use.is_weighted = true;
      }
    }
  }

  matrix_source with_ids(matrix_source rows, const json_field& entry, const std::vector<tensor_piece>& pieces) {
    if (!entry.has("num_embeddings"))
      fail(errc::invalid_argument, "it is virtual, so it needs its num_embeddings in a configuration");
    const auto append = [&, this](std::vector<std::int64_t>& all, const std::string& tensor) {
      accounted_.insert(tensor);
      const std::vector<std::int64_t> more = files_.integers(tensor);
      all.insert(all.end(), more.begin(), more.end());
    };
    std::vector<std::int64_t> ids, counts;
    for (const tensor_piece& piece : pieces) {
      append(ids, piece.tensor + "_id");
      const std::string bucket = piece.tensor.substr(0, piece.tensor.rfind('.') + 1) + "bucket";
      entry.has("total_num_buckets") ? void(accounted_.insert(bucket)) : append(counts, bucket);
    }
    const std::uint64_t id_count = entry["num_embeddings"].count();
    if (entry.has("total_num_buckets")) {
      const std::uint64_t buckets = entry["total_num_buckets"].count();
      if (buckets == 0 || buckets > std::min<std::uint64_t>(id_count, 1 << 20))
        entry["total_num_buckets"].refuse("must be 1 to 2^20, and at most num_embeddings");
      counts.resize(buckets);
      for (const std::int64_t id : ids)
        ++counts[std::min(static_cast<std::uint64_t>(id) / (id_count / buckets), buckets - 1)];
    }
    return virtual_matrix(std::move(rows), ids, counts, id_count);
  }

  static constexpr const char* ignoring_hint =
      R"(. If you apply it yourself, list it or its module under "ignored_tensors" in a configuration)";

  std::string path_;
  checkpoint files_;
  packed_layout packed_;
  model_revision revision_;  ///< Of the export, if there is just one.
  std::multimap<std::string, std::string> keys_by_table_;
  std::map<std::string, std::string> exports_;             ///< The configuration that the export script left, by file.
  std::set<std::string> accounted_;                        ///< The tensors that were used, or are to be ignored.
  std::map<std::string, std::string> companion_prefixes_;  ///< Each with a leading dot, and its table.
  std::map<std::string, std::string> unapplied_;         ///< The table of each companion that the checkpoint has found.
  std::map<std::string, run_time_rotations> rotations_;  ///< By folder.
  std::vector<std::string> summed_sequences_;   ///< Tensors of an `EmbeddingCollection` that were given no pooling.
  std::vector<std::string> doubtful_settings_;  ///< Warnings of managed tables.
};

}  // namespace embshard::detail
