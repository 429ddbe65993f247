// What real TorchRec cannot make on a CPU, and what is refused. tests/torchrec/export_test.py has the real modules.
#include <nlohmann/json.hpp>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/collection_file.hpp"
#include "embshard/io/state_dict.hpp"
#include "support/sources.hpp"

BOOST_AUTO_TEST_SUITE(io_state_dict)
using namespace testing;

struct state_file {
  es::tools::temporary_directory folder;
  nlohmann::json header;
  std::string data;

  void add(const std::string& name, const char* dtype, const ids& shape, const std::string& contents) {
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {data.size(), data.size() + contents.size()}}};
    data += contents;
  }

  std::vector<es::table_config> open(const std::string& table = {}) {
    write_file(folder / "state", safetensors_bytes(header.dump(), data));
    write_file(folder / "config.json", "\xef\xbb\xbf{\"tables\":\r\n[{" + table + "}]}");
    return es::open_state_dict(folder / "state", table.empty() ? "" : folder / "config.json");
  }

  static floats gathered(const es::collection_lease& tables, const ids& listed) {
    floats out(listed.size() * tables.tables()[0].table.dim(), NAN);
    tables.tables()[0].table.reader().gather(listed, out);
    return out;
  }
};

/// FP16 scale 2 and bias -1.
const std::string scale_and_bias("\x00\x40\x00\xbc", 4);
const std::string int4_table = R"("name": "t", "data_type": "INT4", "embedding_dim": 4)";

BOOST_FIXTURE_TEST_CASE(fused_rows_are_served_where_they_lie, state_file) {
  add("ebc.embedding_bags.t.weight", "U8", {2, 16},
      scale_and_bias + "\x10\x32" + std::string(10, 'x') + scale_and_bias + "\xff\x84" + std::string(10, 'x'));
  std::vector<es::table_config> tables = open(int4_table + R"(, "pooling": "MEAN", "feature_names": ["a", "b"])");
  BOOST_TEST((tables[0].use.mode == es::mean && tables[0].use.features.size() == 2U));
  tables[0].sharding = es::column_wise();
  const auto where = es::places<es::ssd<es::in_place>, es::mapped>().add<es::ssd<es::in_place>>().add<es::mapped>();
  CHECK_BITS(gathered(es::collection<es::int4>(tables, where), {1, 0}), {29, 29, 7, 15, -1, 1, 3, 5});

  CHECK_FAILS(open(), invalid_argument, "table 't'", "needs its data_type and embedding_dim");
  CHECK_FAILS(open(R"("name": "t", "data_type": "INT8", "embedding_dim": 16)"), size_mismatch, "U8 [2, 16]",
              "take 20 bytes");
  CHECK_FAILS(open(int4_table + R"(, "num_embeddings": 3)"), size_mismatch, "has 2 rows");
  CHECK_FAILS(open(int4_table + R"(, "poolling": "SUM")"), bad_file, "'poolling'");
  CHECK_FAILS(open(R"("name": "u")"), not_found, "table 'u'", "'ebc.embedding_bags.t.weight'");
}

BOOST_AUTO_TEST_CASE(the_committed_version_1_export_opens) {
  const std::string path = EMBSHARD_TEST_DATA "/export_version1.safetensors";
  const auto pooled = [&](const std::string& config, const std::vector<std::string>& keys) {
    floats out(8, NAN);
    es::collection<es::int4, es::fp32>(es::open_state_dict(path, config))
        .reader()
        .pool({keys, ids{0, 2, 1, 2}, ids{2, 2}}, out);
    return out;
  };
  // Row r of "users" is (r, r + 15, r + 5, r + 10), and that of "items" is 4r to 4r + 3, with the padding id 1.
  CHECK_BITS(pooled("", {"viewer", "items"}), {1, 16, 6, 11, 8, 9, 10, 11});
  CHECK_BITS(pooled(EMBSHARD_TEST_DATA "/export_config_version1.json", {"users", "shown"}),
             {2, 32, 12, 22, 6, 7, 8, 9});
}

BOOST_AUTO_TEST_CASE(the_committed_version_2_export_and_collection_open) {
  for (const std::vector<es::table_config>& tables :
       {es::open_state_dict(EMBSHARD_TEST_DATA "/export_version2.safetensors"),
        es::open_collection(EMBSHARD_TEST_DATA "/collection_version2")}) {
    // Each table has the rows (1, 10), (2, 20) and (3, 30), and reads the one key. The position weights are 0.5 and
    // 0.25.
    floats pooled(6), sequences(4);
    es::collection<es::fp32>(tables).reader().lookup(
        {std::vector<std::string>{"f"}, ids{0, 2}, ids{2}, {}, floats{5, 7}}, pooled, sequences);
    CHECK_BITS(pooled, {4, 40, 26, 260, 1.25, 12.5});
    CHECK_BITS(sequences, {1, 10, 3, 30});
  }
}

BOOST_FIXTURE_TEST_CASE(only_what_says_so_becomes_a_sequence_table, state_file) {
  add("ec.embeddings.s.weight", "F32", {1, 1}, raw(floats{5}));
  BOOST_TEST(!open()[0].use.is_sequence);
  BOOST_TEST(open(R"("name": "s", "pooling": "NONE")")[0].use.is_sequence);
  const auto is_sequence_in_version_1 = [&](const std::string& rows) {
    write_file(folder / "config.json", R"({"version": 1, "tables": [{"name": "s", "pooling": "NONE", )" + rows + "}]}");
    return es::open_state_dict(folder / "state", folder / "config.json")[0].use.is_sequence;
  };
  BOOST_TEST(is_sequence_in_version_1(R"("shards": [{"tensor": "ec.embeddings.s.weight", "shard_offsets": [0, 0]}])"));
  BOOST_TEST(!is_sequence_in_version_1(R"("tensor": "ec.embeddings.s.weight")"));
}

BOOST_FIXTURE_TEST_CASE(position_weights_are_found_by_their_keys, state_file) {
  for (const std::string table : {"a", "b"})
    add("fp._embedding_bag_collection.embedding_bags." + table + ".weight", "F32", {1, 1}, raw(floats{1}));
  add("fp._feature_processors.position_weights.a", "F32", {3}, raw(floats{0.5, 0.25, 0.125}));
  add("other.embedding_bags.c.weight", "F32", {1, 1}, raw(floats{1}));
  add("other.feature_processor.bias", "F32", {1}, raw(floats{1}));
  BOOST_TEST(!open()[2].use.is_weighted.has_value());
  es::collection_reader reader = es::collection<es::fp32>(open()).reader();
  const std::vector<std::string> keys = {"a", "b", "c"};
  const ids listed(6), lengths = {3, 1, 2};
  floats pooled(3);
  reader.pool({keys, listed, lengths, {}, floats(6, 7)}, pooled);
  CHECK_BITS(pooled, {0.875, 7, 14});
  // The file does not say how the weights of 'b' are computed.
  CHECK_FAILS(reader.pool({keys, listed, lengths}, pooled), invalid_argument, "'b'", "no weights");

  const std::vector<es::table_config> named = open(
      R"("name": "b", "is_weighted": false, "position_weights": {"b": "fp._feature_processors.position_weights.a"})");
  BOOST_TEST((named[0].use.is_weighted == false && named[0].use.position_weights.at("b") == floats{0.5, 0.25, 0.125}));
  CHECK_FAILS(open(R"("name": "b", "position_weights": {"b": "gone"})"), not_found, "table 'b'", "'gone'");
}

BOOST_FIXTURE_TEST_CASE(float_tables_need_no_configuration, state_file) {
  add("embeddings.商品.weight", "F32", {1, 2}, raw(floats{1, 2}));
  add("bert.embeddings.LayerNorm.weight", "F32", {1}, raw(floats{1}));
  add("dense.weight", "F32", {1, 1}, raw(floats{1}));
  const es::collection<es::fp32> tables(open());
  BOOST_TEST((tables.tables().size() == 1U && tables.table("商品").rows() == 1U));
  CHECK_BITS(gathered(tables, {0}), {1, 2});
  CHECK_FAILS(es::save_collection(std::vector(2, open()[0]), folder / "saved"), invalid_argument, "two tables");
}

BOOST_FIXTURE_TEST_CASE(a_virtual_table_in_shards_keeps_its_ids_through_saving, state_file) {
  // Each row has a header of one column.
  add("tbes.0.t.weight", "F32", {2, 3}, raw(floats{9, 1, 2, 9, 3, 4}));
  add("tbes.0.t.weight_id", "I64", {2, 1}, raw(ids{70, 5}));
  add("tbes.0.t.bucket", "I64", {2, 1}, raw(ids{2, 0}));
  add("tbes.1.t.weight", "F32", {1, 3}, raw(floats{9, 5, 6}));
  add("tbes.1.t.weight_id", "I64", {1, 1}, raw(ids{399}));
  add("tbes.1.t.bucket", "I64", {2, 1}, raw(ids{0, 1}));
  const std::string table = R"("name": "t", "num_embeddings": 400, "virtual_table_dim_offsets": [1, 3], "shards": [
      {"tensor": "tbes.1.t.weight", "shard_offsets": [2, 0]}, {"tensor": "tbes.0.t.weight", "shard_offsets": [0, 0]}])";
  for (const char* more : {"", R"(, "total_num_buckets": 4)"}) {
    es::save_collection(open(table + more), folder / "saved");
    CHECK_BITS(gathered(es::collection<es::fp32>(es::open_collection(folder / "saved")), {399, 6, 5, 70}),
               {5, 6, 0, 0, 3, 4, 1, 2});
  }
}

BOOST_FIXTURE_TEST_CASE(shards_must_fit_together, state_file) {
  add("left", "U8", {1, 5}, scale_and_bias + "\x21");
  add("right", "U8", {1, 5}, scale_and_bias + "\x43");
  add("apart", "U8", {1, 5}, std::string(4, '\0') + "\x43");
  const auto beside_left = [&](const std::string& name, const std::string& offsets) {
    return open(int4_table + R"(, "shards": [{"tensor": "left", "shard_offsets": [0, 0]}, {"tensor": ")" + name +
                R"(", "shard_offsets": )" + offsets + "}]");
  };
  CHECK_BITS(values_of(beside_left("right", "[0, 2]")[0].source), {1, 3, 5, 7});
  CHECK_FAILS(values_of(beside_left("apart", "[0, 2]")[0].source), unsupported, "quantized apart", "row 0");
  CHECK_FAILS(beside_left("right", "[1, 2]"), bad_file, "starts at row 1");
  CHECK_FAILS(beside_left("right", "[0, 1]"), bad_file, "whole bytes");
}

BOOST_AUTO_TEST_SUITE_END()
