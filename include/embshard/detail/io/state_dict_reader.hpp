// Finds the tables of a state dict, by a configuration or by their keys. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/json_fields.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/tensor_rows.hpp"
#include "embshard/precision/builtin.hpp"
#include "embshard/serving/table_config.hpp"
#include "embshard/serving/virtual_table.hpp"

namespace embshard::detail {

/// The table's name, for a key such as `sparse.ebc.embedding_bags.NAME.weight`.
inline std::optional<std::string> table_in_key(const std::string& key) {
  constexpr std::string_view ending = ".weight";
  if (!key.ends_with(ending)) return std::nullopt;
  for (const std::string_view module : {".embedding_bags.", ".embeddings."}) {
    const std::string path = "." + key.substr(0, key.size() - ending.size());
    if (const std::size_t found = path.rfind(module); found != std::string::npos)
      return path.substr(found + module.size());
  }
  return std::nullopt;
}

class state_dict_reader {
 public:
  explicit state_dict_reader(const std::string& path) : path_(path), files_(path) {
    for (const auto& [key, file] : files_.tensors()) {
      if (key.find("_managed_collision_") != std::string::npos || key.find("_itep_module") != std::string::npos)
        fail(errc::unsupported, "'", path, "' has a managed-collision or ITEP module, '", key,
             "', whose mapping of ids embshard does not apply");
    }
  }

  /// What the export script has left in the file, or nothing.
  [[nodiscard]] std::optional<std::string> own_config() {
    if (files_.tensors().empty()) return std::nullopt;
    const auto& metadata = files_.file_of(files_.tensors().begin()->first).metadata();
    return metadata.contains("embshard") ? std::optional(metadata.at("embshard")) : std::nullopt;
  }

  std::vector<table_config> configured(const nlohmann::json& json, const std::string& place) {
    const json_field top(json, place);
    top.expect_keys({"version", "tables"});
    if (top.has("version")) top.expect_version(2);
    const bool is_version_1 = top.has("version") && top["version"].count() == 1;
    if (top["tables"].is_list() && json["tables"].empty()) top["tables"].refuse("is empty");
    return top["tables"].each([&, this](const json_field& entry) {
      entry.expect_keys({"name", "tensor", "shards", "data_type", "embedding_dim", "num_embeddings", "feature_names",
                         "pooling", "padding_idx", "use_virtual_table", "total_num_buckets",
                         "virtual_table_dim_offsets", "is_weighted", "position_weights"});
      return naming_table(entry["name"].text(), [&, this] { return table_of(entry, is_version_1); });
    });
  }

  std::vector<table_config> guessed() {
    nlohmann::json tables = nlohmann::json::array();
    for (const auto& [key, file] : files_.tensors()) {
      const std::optional<std::string> name = table_in_key(key);
      if (name && files_.file_of(key).tensor(key).shape.size() == 2) tables.push_back({{"name", *name}});
    }
    if (tables.empty()) refuse_missing("any table", "weight");
    return configured({{"tables", tables}}, path_);
  }

 private:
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
    for (const auto& [key, file] : files_.tensors()) {
      if (table_in_key(key) == name) pieces.push_back({key});
    }
    if (pieces.empty()) refuse_missing("it", name);
    if (pieces.size() > 1)
      fail(errc::invalid_argument, "both '", pieces[0].tensor, "' and '", pieces[1].tensor,
           "' have its name: give each a name and a tensor in a configuration");
    return pieces;
  }

  /// A float tensor says what it is, whatever the table was configured as.
  tensor_rows layout_of(const json_field& entry, const std::string& tensor) {
    constexpr std::string_view types[] = {"FP32", "FP16", "BF16", "INT8", "INT4", "INT2"},
                               dtypes[] = {"F32", "F16", "BF16"};
    using stored_as = precision_list<fp32, fp16, bf16, int8_half, int4, int2>;  // For each of `types`.
    const tensor_info& info = files_.file_of(tensor).tensor(tensor);
    auto type = static_cast<std::size_t>(std::find(std::begin(dtypes), std::end(dtypes), info.dtype) - dtypes);
    const bool is_raw = type == std::size(dtypes);
    if (is_raw && (!entry.has("data_type") || !entry.has("embedding_dim")))
      fail(errc::invalid_argument, "'", tensor, "' is ", info.dtype,
           ", so it needs its data_type and embedding_dim in a configuration, which embshard-export writes");
    if (const std::size_t named = entry.has("data_type") ? entry["data_type"].one_of(types) : 0; is_raw) type = named;

    std::vector<std::uint64_t> columns = {0, info.shape.empty() ? 0 : info.shape.back()};
    if (entry.has("virtual_table_dim_offsets")) columns = entry["virtual_table_dim_offsets"].each(&json_field::count);
    if (columns.size() != 2 || columns[0] > max_dim)
      entry["virtual_table_dim_offsets"].refuse("must be a first and an end column");
    const std::size_t dim = entry.has("embedding_dim") ? entry["embedding_dim"].count() : columns[1] - columns[0];
    check_dim(dim);
    return {files_, formats_of(stored_as{})[type], dim, columns[0]};
  }

  table_config table_of(const json_field& entry, bool is_version_1) {
    constexpr std::string_view poolings[] = {"SUM", "MEAN", "MAX", "NONE"};
    const std::vector<tensor_piece> pieces = pieces_of(entry);
    table_config table{layout_of(entry, pieces[0].tensor).joined(entry["name"].text(), pieces)};
    if (entry.has("pooling")) {
      const std::size_t mode = entry["pooling"].one_of(poolings);
      if (poolings[mode] != "NONE") table.use.mode = static_cast<pooling>(mode);
      // Programs of version 1 could sum a plain nn.Embedding beside their bags. Only TorchRec's tables have shards.
      table.use.is_sequence = poolings[mode] == "NONE" && (!is_version_1 || entry.has("shards"));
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
    return table;
  }

  void read_weights(const json_field& entry, const std::string& tensor, table_config& table) {
    const auto read = [&, this](const json_field& name) { return files_.file_of(name.text()).floats(name.text()); };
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
    const std::size_t inner = tensor.rfind("_embedding_bag_collection.embedding_bags.");
    const std::string processors = inner != std::string::npos
                                       ? tensor.substr(0, inner) + "_feature_processors."
                                       : tensor.substr(0, tensor.rfind("embedding_bags.")) + "feature_processor.";
    // The name that a quantized collection gives them is also one that any model might use.
    const std::string start = inner != std::string::npos ? processors : processors + "position_weights.";
    const auto next = files_.tensors().lower_bound(start);
    if (next == files_.tensors().end() || !next->first.starts_with(start)) return;
    for (const std::string& key : table.use.features.empty() ? std::vector{table.source.name} : table.use.features) {
      for (const std::string& name :
           {concat(processors, "position_weights.", key), concat(processors, key, ".position_weight")}) {
        if (files_.tensors().contains(name)) table.use.position_weights[key] = files_.file_of(name).floats(name);
      }
      if (!table.use.position_weights.contains(key)) table.use.is_weighted = true;
    }
  }

  matrix_source with_ids(matrix_source rows, const json_field& entry, const std::vector<tensor_piece>& pieces) {
    if (!entry.has("num_embeddings"))
      fail(errc::invalid_argument, "it is virtual, so it needs its num_embeddings in a configuration");
    const auto append = [&, this](std::vector<std::int64_t>& all, const std::string& tensor) {
      const std::vector<std::int64_t> more = files_.file_of(tensor).integers(tensor);
      all.insert(all.end(), more.begin(), more.end());
    };
    std::vector<std::int64_t> ids, counts;
    for (const tensor_piece& piece : pieces) {
      append(ids, piece.tensor + "_id");
      if (!entry.has("total_num_buckets"))
        append(counts, piece.tensor.substr(0, piece.tensor.rfind('.') + 1) + "bucket");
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
  checkpoint files_;
};

}  // namespace embshard::detail
