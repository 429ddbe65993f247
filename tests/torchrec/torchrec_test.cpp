// Compares with what make_cases.py had TorchRec and FBGEMM compute, in the folder EMBSHARD_TORCHREC_CASES.
#include <nlohmann/json.hpp>

#include "embshard/embshard.hpp"
#include "embshard/io/safetensors.hpp"
#include "support/checks.hpp"

using namespace testing;
using json = nlohmann::json;

struct cases {
  std::string folder = std::getenv("EMBSHARD_TORCHREC_CASES");
  json all = json::parse(read_file(folder + "/cases.json"));
};

floats floats_of(const es::safetensors_file& file, const std::string& name) {
  const bytes raw = file.tensors().contains(name) ? file.read(name) : bytes();
  floats values(raw.size() / sizeof(float));
  std::copy(raw.begin(), raw.end(), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

/// A few roundings of FP32, on values of about 1.
bool is_close(const floats& ours, const floats& theirs) {
  return !theirs.empty() && std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(),
                                       [](float a, float b) { return std::abs(a - b) <= 1e-5F; });
}

BOOST_FIXTURE_TEST_CASE(lookups_agree, cases) {
  BOOST_TEST(all["lookups"].size() == 13U);
  for (const json& given : all["lookups"]) {
    BOOST_TEST_INFO_SCOPE(given["file"]);
    const es::safetensors_file file(folder + "/" + given["file"].get<std::string>());
    std::vector<es::table_config> tables;
    for (const json& table : given["tables"]) {
      const std::string name = "table." + table["name"].get<std::string>();
      const es::tensor_info& stored = file.tensor(name);
      tables.push_back(
          {stored.dtype == "U8" ? file.matrix<es::int8_half>(name, stored.shape[1] - 4) : file.matrix(name),
           given["precision"],
           {table["pooling"] == "sum" ? es::sum : es::mean, table["features"]},
           es::grid{2, 16}});
      tables.back().source.name = table["name"];
    }
    es::collection_reader reader = es::collection<es::fp32, es::fp16, es::int8_half, es::int4, es::int2>(
                                       tables, es::places<es::cpu>().add<es::cpu>().add<es::cpu>())
                                       .reader();

    const auto integers = [&](const char* name) { return file.tensors().contains(name) ? file.integers(name) : ids(); };
    const std::vector<std::string> keys = given["keys"];
    const ids values = integers("ids"), lengths = integers("lengths"), batch_sizes = integers("batch_sizes"),
              inverse = integers("inverse");
    const floats weights = floats_of(file, "weights");
    const es::keyed_batch batch{keys, values, lengths, {}, weights, batch_sizes, inverse};
    const es::output_layout layout = given["is_pooled"] ? reader.pooled_layout(batch) : reader.sequence_layout(batch);
    floats out(layout.size);
    given["is_pooled"] ? reader.pool(batch, out) : reader.gather(batch, out);

    if (file.tensors().contains("matrix")) BOOST_TEST(is_close(out, floats_of(file, "matrix")));
    BOOST_TEST(layout.blocks.size() == 6U);
    for (const es::output_block& block : layout.blocks) {
      floats own;
      for (std::size_t row = 0; row < block.rows; ++row)
        std::copy_n(&out[block.offset + row * block.stride], block.dim, std::back_inserter(own));
      BOOST_TEST(is_close(own, floats_of(file, "output." + block.name)), block.name);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(int8_torchrec_writes_torchrecs_bytes, cases) {
  BOOST_TEST(all["int8"].size() == 8U);
  for (const json& name : all["int8"]) {
    const es::safetensors_file file(folder + "/" + name.get<std::string>());
    const bytes theirs = file.read("rows");
    for (const es::instruction_set set : {es::instruction_set::portable, es::best_instruction_set()}) {
      bytes ours(theirs.size());
      es::quantize<es::int8_torchrec>(floats_of(file, "values"), file.tensor("values").shape[1], ours, {},
                                      {.instructions = set});
      const auto same = std::mismatch(ours.begin(), ours.end(), theirs.begin()).first - ours.begin();
      BOOST_TEST(same == std::ssize(ours), name << " differs at byte " << same << " on " << name_of(set));
    }
  }
}

BOOST_FIXTURE_TEST_CASE(shard_boundaries_agree, cases) {
  BOOST_TEST(all["boundaries"].size() == 1000U);
  for (const json& given : all["boundaries"]) {
    const std::size_t per_host = given["per_host"], width = given["width"];
    const std::map<std::string, es::any_sharding> strategies = {
        {"row_wise", given["capacities"].empty() ? es::row_wise() : es::row_wise::by_capacity(given["capacities"])},
        {"table_row_wise", es::table_row_wise{0, per_host}},
        {"column_wise", es::column_wise::by_width(width)},
        {"table_column_wise", es::table_column_wise{0, per_host, width}},
        {"grid_shard", es::grid{per_host, width}}};
    json sizes, offsets;
    for (const es::shard& piece :
         strategies.at(given["kind"])
             .cut({given["rows"], given["dim"], 2, per_host * given["hosts"].get<std::size_t>(), given["buckets"]})
             .shards) {
      sizes.push_back({piece.rows.size(), piece.columns.size()});
      offsets.push_back({piece.rows.begin, piece.columns.begin});
    }
    BOOST_TEST((sizes == given["sizes"] && offsets == given["offsets"]), given.dump() + " is not " + sizes.dump());
  }
}

BOOST_FIXTURE_TEST_CASE(bucketize_agrees, cases) {
  BOOST_TEST(all["bucketize"].size() == 100U);
  es::bucketized_batch out;
  for (const json& given : all["bucketize"]) {
    std::vector<es::feature_cuts> features(given["bags"].size());
    for (std::size_t i = 0; i < features.size(); ++i) features[i] = {given["bags"][i], given["starts"][i]};
    es::bucketize(es::bag_batch::from_lengths(given["ids"].get<ids>(), given["lengths"].get<ids>(),
                                              given["weights"].get<floats>()),
                  features, out);
    BOOST_TEST((json{out.lengths, out.ids, out.weights, out.positions, out.inverse} == given["results"]), given.dump());
  }
}
