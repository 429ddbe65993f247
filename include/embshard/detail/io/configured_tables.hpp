// Makes the tables that a state dict's configuration lists. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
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
#include "embshard/detail/io/state_dict_keys.hpp"
#include "embshard/detail/io/tensor_accounts.hpp"
#include "embshard/detail/io/tensor_rows.hpp"
#include "embshard/serving/virtual_table.hpp"

namespace embshard::detail {

class configured_tables {
 public:
  /// `packed` describes U8 tensors, as far as a configuration does not.
  configured_tables(std::string path, checkpoint& files, tensor_accounts& accounts, packed_layout packed)
      : path_(std::move(path)), files_(files), accounts_(accounts), packed_(std::move(packed)) {
    for (const auto& [key, file] : files_.tensors()) {
      if (const std::optional<std::string> name = table_in_key(key)) keys_by_table_.emplace(*name, key);
    }
  }

  /// Notes what the configuration that the export script left in `file` says of each tensor.
  void note_export(const std::string& text, const std::string& file) {
    try {
      const nlohmann::json own = parse_json(text, file);
      const auto pieces =
          json_field(own, file)["tables"].each([this](const json_field& entry) { return pieces_of(entry); });
      for (std::size_t i = 0; i < pieces.size(); ++i) {
        const auto entry = std::make_shared<const nlohmann::json>(own["tables"][i]);
        for (const tensor_piece& piece : pieces[i]) exported_.emplace(piece.tensor, entry);
        if (entry->contains("name")) exported_names_.insert(entry->at("name").dump());
      }
    } catch (const error&) {
      return;  // A configuration is also the way round one that cannot be read.
    }
  }

  /// The export's entry for the table that has this tensor, or null.
  [[nodiscard]] const nlohmann::json* exported(const std::string& tensor) const {
    const auto found = exported_.find(tensor);
    return found == exported_.end() ? nullptr : found->second.get();
  }

  [[nodiscard]] bool is_exported_name(const nlohmann::json& name) const {
    return exported_names_.contains(name.dump());
  }

  /// If it `replaces_export`, it still takes the layout of a tensor's bytes from that, as far as it states none.
  std::vector<table_config> read(const nlohmann::json& json, const std::string& place, bool replaces_export = false) {
    replaces_export_ = replaces_export;
    const json_field top(json, place);
    top.expect_keys({"version", "tables", "ignored_tensors"});
    if (top.has("version")) top.expect_version(3);
    const bool is_version_1 = top.has("version") && top["version"].count() == 1;
    if (top["tables"].is_list() && json["tables"].empty()) top["tables"].refuse("is empty");
    if (top.has("ignored_tensors")) {
      for (const std::string& name : top["ignored_tensors"].each(&json_field::text)) accounts_.add_module(name);
    }
    top["tables"].each([this](const json_field& entry) {
      if (entry.has("managed_collision")) accounts_.add_module(managed_module_of(entry, files_.tensors()));
      return true;
    });
    accounts_.refuse_id_maps();
    return top["tables"].each([&, this](const json_field& entry) {
      entry.expect_keys({"name", "tensor", "shards", "data_type", "embedding_dim", "scale_bias_position",
                         "scale_bias_type", "num_embeddings", "feature_names", "pooling", "padding_idx",
                         "use_virtual_table", "total_num_buckets", "virtual_table_dim_offsets", "is_weighted",
                         "position_weights", "scale", "managed_collision"});
      return naming_table(entry["name"].text(), [&, this] { return table_of(entry, is_version_1); });
    });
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

  static std::vector<std::string> features_of(const table_config& table) {
    return table.use.features.empty() ? std::vector{table.source.name} : table.use.features;
  }

  [[noreturn]] void refuse_missing(const std::string& what, const std::string& like) const {
    std::map<std::string, std::uint64_t> names;
    for (const auto& [key, file] : files_.tensors()) names[key] = 0;
    fail(errc::not_found, "'", path_, "' has no key such as 'embedding_bags.NAME.weight' for ", what,
         ": name its tensor in a configuration. It has ", names_like(like, names));
  }

  /// The first tensor of each table that was read.
  [[nodiscard]] const std::map<std::string, std::string>& first_tensors() const { return first_tensors_; }
  /// The tensors of an `EmbeddingCollection` that were given no pooling.
  [[nodiscard]] const std::vector<std::string>& summed_sequences() const { return summed_sequences_; }
  /// The warnings of managed and feature-processed tables.
  [[nodiscard]] const std::vector<std::string>& doubtful_settings() const { return doubtful_settings_; }

 private:
  /// A tensor that is not U8 says what it is, whatever the table was configured as.
  tensor_rows rows_of(const json_field& entry, const std::string& tensor) {
    constexpr std::string_view types[] = {"FP32", "FP16", "BF16", "INT8", "INT4", "INT2"},
                               precisions[] = {"fp32", "fp16", "bf16", "int8_half", "int4", "int2"},
                               positions[] = {"FRONT", "BACK"};
    const tensor_info info = files_.tensor(tensor);
    const bool is_packed = info.dtype == "U8";
    packed_layout layout = is_packed ? packed_ : packed_layout();
    const nlohmann::json* const saved = exported(tensor);
    const auto stated = [&, this](const char* key) -> std::optional<json_field> {
      if (entry.has(key)) return entry[key];
      if (saved == nullptr || !replaces_export_ || !json_field(*saved, path_).has(key)) return std::nullopt;
      return json_field(*saved, path_)[key];
    };
    const std::optional<json_field> position = stated("scale_bias_position"), type = stated("scale_bias_type"),
                                    offsets = stated("virtual_table_dim_offsets"), scales = stated("scale");
    if (saved != nullptr) layout.position = scale_bias_position::front;
    if (entry.has("data_type")) layout.precision = precisions[entry["data_type"].one_of(types)];
    if (position) layout.position = static_cast<scale_bias_position>(position->one_of(positions));

    std::vector<std::uint64_t> columns = {0, 0};
    if (offsets) {
      columns = offsets->each(&json_field::count);
      if (columns.size() != 2 || columns[0] > max_dim || columns[0] >= columns[1])
        offsets->refuse("must be a first and an end column");
      layout.dim = columns[1] - columns[0];
    }
    if (entry.has("embedding_dim")) check_dim(layout.dim = entry["embedding_dim"].count());
    if (is_packed && layout.precision.empty() && !tensor_rows(files_, layout).applies_companions(tensor))
      fail(errc::invalid_argument, "'", tensor, "' is U8, so it needs its data_type and embedding_dim in a ",
           "configuration, which embshard-export writes");

    if (type) {
      const bool is_fp32 = type->one_of(std::span(types).first(2)) == 0;
      if (layout.precision.starts_with("int8")) layout.precision = is_fp32 ? "int8" : "int8_half";
      if (is_fp32 && layout.precision != "int8") type->refuse("can be FP32 only for INT8");
    } else if (entry.has("data_type") && layout.precision == "int8_half" &&
               layout.position == scale_bias_position::back && !files_.tensors().contains(tensor + "_qscale") &&
               (layout.dim == 0 || info.shape.empty() || info.shape.back() != columns[0] + layout.dim + 4)) {
      layout.precision = "int8";  // As PyTorch's prepack, unless the width is that of FBGEMM's.
    }
    const std::string scale = scales ? scales->text() : "";
    if (scales && !scale.empty()) {
      if (!is_code_dtype(info.dtype)) scales->refuse("is only for FP8 and I8 tensors");
      if (scale != no_scale && entry.has("shards")) scales->refuse("cannot serve several shards");
    }
    const bool seems_packed =
        position || type || layout.precision == "int4" || layout.precision == "int2" || !packed_.precision.empty();
    if (info.dtype == "I8" && seems_packed && layout.dim == 0 && scale.empty() && files_.companions(tensor).empty())
      fail(errc::unsupported, "'", tensor, "' is I8, but packed rows are U8. Save it as that or, if it holds whole ",
           R"(numbers, give "none" as its scale in a configuration)");
    accounts_.add(scale);
    return {files_, std::move(layout), columns[0], scale};
  }

  table_config table_of(const json_field& entry, bool is_version_1) {
    constexpr std::string_view poolings[] = {"SUM", "MEAN", "MAX", "NONE"};
    const std::vector<tensor_piece> pieces = pieces_of(entry);
    const tensor_rows rows = rows_of(entry, pieces[0].tensor);
    table_config table{rows.joined(entry["name"].text(), pieces)};
    first_tensors_[table.source.name] = pieces[0].tensor;
    for (const tensor_piece& piece : pieces)
      accounts_.add_rows(table.source.name, piece.tensor, rows.applies_companions(piece.tensor));
    for (const std::string& companion : rows.companions_of(pieces, table.source.rows))
      accounts_.add_unapplied(companion, table.source.name);
    if (entry.has("pooling")) {
      const std::size_t mode = entry["pooling"].one_of(poolings);
      if (poolings[mode] != "NONE") table.use.mode = static_cast<pooling>(mode);
      // Programs of version 1 could sum a plain nn.Embedding beside their bags. Only TorchRec's tables have shards.
      table.use.is_sequence = poolings[mode] == "NONE" && (!is_version_1 || entry.has("shards"));
    } else if (is_of_sequence_collection(pieces[0].tensor) &&
               exported(pieces[0].tensor) == nullptr) {  // `lost_settings` has those.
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
    accounts_.add(tensor);
    return files_.floats(tensor);
  }

  void read_weights(const json_field& entry, const std::string& tensor, table_config& table) {
    const auto read = [this](const json_field& name) { return floats(name.text()); };
    if (entry.has("position_weights")) {
      table.use.position_weights = entry["position_weights"].each_by_key(read);
    } else {
      find_position_weights(tensor, table);
    }
    if (entry.has("is_weighted")) {
      table.use.is_weighted = entry["is_weighted"].flag();
    } else if (table.use.is_weighted) {
      doubtful_settings_.push_back(
          concat("'", table.source.name, "' has a feature without position weights, so it takes ",
                 R"(a batch's weights. If its processor gives it none, set "is_weighted": false)"));
    }
  }

  /// A `FeatureProcessedEmbeddingBagCollection` keeps its processors beside its tables. A feature whose processor is
  /// not found there, or is ignored, needs the weights that this would have computed.
  void find_position_weights(const std::string& tensor, table_config& table) {
    const std::optional<std::string> processors = processors_of(tensor, files_.tensors());
    if (!processors) return;
    for (const std::string& key : features_of(table)) {
      const std::optional<std::string> name = position_weights_in(*processors, key, files_.tensors());
      if (name && !accounts_.is_ignored(*name)) {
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
      accounts_.add(tensor);
      const std::vector<std::int64_t> more = files_.integers(tensor);
      all.insert(all.end(), more.begin(), more.end());
    };
    std::vector<std::int64_t> ids, counts;
    for (const tensor_piece& piece : pieces) {
      append(ids, piece.tensor + "_id");
      const std::string bucket = piece.tensor.substr(0, piece.tensor.rfind('.') + 1) + "bucket";
      entry.has("total_num_buckets") ? void(accounts_.add(bucket)) : append(counts, bucket);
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

  std::string path_;
  checkpoint& files_;
  tensor_accounts& accounts_;
  packed_layout packed_;
  std::multimap<std::string, std::string> keys_by_table_;
  std::map<std::string, std::shared_ptr<const nlohmann::json>> exported_;  ///< The shards of a table share its entry.
  std::set<std::string> exported_names_;                                   ///< As JSON.
  bool replaces_export_ = false;
  std::map<std::string, std::string> first_tensors_;
  std::vector<std::string> summed_sequences_, doubtful_settings_;
};

}  // namespace embshard::detail
