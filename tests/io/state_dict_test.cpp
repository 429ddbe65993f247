// What real TorchRec cannot make on a CPU, and what is refused. tests/torchrec/export_test.py has the real modules.
#include <nlohmann/json.hpp>
#include <random>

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

  /// `config` is a whole configuration, or empty for none.
  es::state_dict read(const std::string& config = {}, const es::packed_layout& packed = {}) {
    write_file(folder / "state", safetensors_bytes(header.dump(), data));
    write_file(folder / "config.json", config);
    return es::read_state_dict(folder / "state", config.empty() ? "" : folder / "config.json", packed);
  }

  void add_table(const std::string& name) { add("embedding_bags." + name + ".weight", "F32", {1, 1}, raw(floats{1})); }

  static std::string names_of(const es::state_dict& found) {
    std::string names;
    for (const es::table_config& table : found.tables) names += (names.empty() ? "" : " ") + table.source.name;
    return names;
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

BOOST_FIXTURE_TEST_CASE(another_configuration_keeps_the_layout_that_the_file_states, state_file) {
  add("rows", "U8", {1, 6}, "\x10\x32" + scale_and_bias);
  add("codes", "I8", {1, 2}, "\x01\x02");
  add("factor", "F32", {1}, raw(floats{3}));
  const std::string packed = int4_table + R"(, "tensor": "rows")", scaled = R"("name": "s", "tensor": "codes")";
  header["__metadata__"]["embshard"] =
      R"({"tables": [{"scale_bias_position": "BACK", )" + packed + R"(}, {"scale": "factor", )" + scaled + "}]}";
  CHECK_BITS(gathered(es::collection<es::int4>(open(packed)), {0}), {-1, 1, 3, 5});
  CHECK_BITS(gathered(es::collection<es::signed_int8<float>>(open(scaled)), {0}), {3, 6});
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
  BOOST_TEST(read(R"({"tables": [{"name": "b"}]})").warnings.at(0).starts_with("'b' has a feature without position"));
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
  const es::table_use own =
      read(R"({"tables": [{"name": "a"}], "ignored_tensors": ["fp._feature_processors"]})").tables[0].use;
  BOOST_TEST((own.position_weights.empty() && own.is_weighted == true));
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

/// Rows as a quantizer leaves them, in both layouts. Every value is exact in any order of operations.
struct packed_rows {
  std::string front, back;
  floats values;

  packed_rows(std::size_t bits, std::size_t dim, std::size_t rows, bool has_fp32_params) {
    std::mt19937 random(static_cast<unsigned>(bits * dim + rows));
    const std::size_t top = (std::size_t{1} << bits) - 1;
    for (std::size_t row = 0; row < rows; ++row) {
      const float scale = static_cast<float>(4 + random() % 4) / static_cast<float>(16 * (top + 1)),
                  bias = -scale * static_cast<float>(top + 1) / 2;
      std::vector<std::uint8_t> codes(dim * bits / 8);
      for (std::size_t column = 0; column < dim; ++column) {
        const std::size_t code = column == row % dim ? 0 : column == (row + 1) % dim ? top : random() & top;
        codes[column * bits / 8] |= static_cast<std::uint8_t>(code << (column * bits % 8));
        values.push_back(scale * static_cast<float>(code) + bias);
      }
      const std::string params =
          has_fp32_params ? raw(floats{scale, bias}) : raw(std::vector{es::float16(scale), es::float16(bias)});
      front += params + raw(codes);
      back += raw(codes) + params;
    }
  }
};

BOOST_AUTO_TEST_CASE(rows_that_end_in_their_scale_and_bias_must_say_so) {
  // Rows of 8 bytes and two floats are as wide as padded rows with two halves in front.
  for (const auto& [type, precision, bits, dim] : {std::tuple<std::string, std::string, int, int>{"INT8", "int8", 8, 8},
                                                   {"INT8", "int8_half", 8, 12},
                                                   {"INT4", "int4", 4, 24},
                                                   {"INT4", "int4", 4, 16},
                                                   {"INT2", "int2", 2, 48}}) {
    for (const std::int64_t rows : {3, 50}) {
      BOOST_TEST_INFO_SCOPE(precision << ", " << rows << " x " << dim);
      const auto columns = static_cast<std::size_t>(dim);
      const packed_rows made(static_cast<std::size_t>(bits), columns, static_cast<std::size_t>(rows),
                             precision == "int8");
      state_file file;
      const ids shape = {rows, std::ssize(made.back) / rows};
      file.add("back", "U8", shape, made.back);
      file.add("front", "U8", shape, made.front);
      const std::string table =
          R"("name": "t", "data_type": ")" + type + R"(", "embedding_dim": )" + std::to_string(dim) + R"(, "tensor": )";
      CHECK_FAILS(file.open(table + R"("back")"), bad_value, "table 't'", "scale_bias_position");
      CHECK_BITS(values_of(file.open(table + R"("back", "scale_bias_position": "BACK")")[0].source), made.values);
      const char* front = precision == "int8" ? R"("front", "scale_bias_type": "FP32")" : R"("front")";
      CHECK_BITS(values_of(file.open(table + front)[0].source), made.values);

      es::checkpoint model(file.folder / "state");
      const es::packed_layout at_back{precision, 0, es::scale_bias_position::back};
      CHECK_BITS(values_of(es::packed_matrix(model, "back", at_back)), made.values);
      CHECK_BITS(values_of(es::packed_matrix(model, "front", {precision, columns})), made.values);
      CHECK_BITS(values_of(file.read(R"({"tables": [{"name": "t", "tensor": "back"}]})", at_back).tables[0].source),
                 made.values);
      if (rows == 50) CHECK_FAILS(es::packed_matrix(model, "front", at_back), bad_value, "negative scale");
    }
  }
}

BOOST_FIXTURE_TEST_CASE(a_constant_table_from_prepack_is_not_taken_for_zeros, state_file) {
  add("t", "U8", {1, 16}, std::string(8, '\0') + raw(floats{0, 1}));
  const std::string table = R"("name": "t", "tensor": "t", "data_type": "INT8", "embedding_dim": 8)";
  CHECK_FAILS(open(table), bad_value, "scale_bias_position");
  CHECK_BITS(values_of(open(table + R"(, "scale_bias_position": "BACK")")[0].source), floats(8, 1));
}

BOOST_FIXTURE_TEST_CASE(a_few_rows_among_zeros_show_the_layout, state_file) {
  const packed_rows made(8, 8, 3, true);
  const std::string before(std::size_t{16} * 70000, '\0'), after(std::size_t{16} * 997, '\0');
  add("back", "U8", {71000, 16}, before + made.back + after);
  add("front", "U8", {71000, 16}, before + made.front + after);
  const std::string table = R"("name": "t", "data_type": "INT8", "embedding_dim": 8, "scale_bias_type": "FP32", )";
  CHECK_FAILS(open(table + R"("tensor": "back")"), bad_value, "scale_bias_position");
  floats rows = values_of(open(table + R"("tensor": "front")")[0].source, 70000);
  rows.resize(made.values.size());
  CHECK_BITS(rows, made.values);
}

BOOST_FIXTURE_TEST_CASE(a_configuration_names_a_scale_or_says_that_there_is_none, state_file) {
  add("embedding_bags.t.weight", "F8_E4M3", {2, 1}, "\x38\xc0");
  CHECK_FAILS(open(), not_found, "none");
  CHECK_BITS(values_of(open(R"("name": "t", "scale": "none")")[0].source), {1, -2});
  add("factors", "F32", {2, 1}, raw(floats{3, 4}));
  CHECK_BITS(values_of(open(R"("name": "t", "scale": "factors")")[0].source), {3, -8});
  CHECK_FAILS(open(R"("name": "t", "tensor": "factors", "scale": "none")"), bad_file, "FP8");
}

BOOST_FIXTURE_TEST_CASE(ramps_from_prepack_are_refused_though_both_ends_could_be_scales, state_file) {
  std::string rows;
  for (int row = 0; row < 50; ++row) {
    rows += std::string("\x00\x10\x11\x21\xed\xee\xfe\xff", 8) +
            raw(std::vector{es::float16(4.2F), es::float16(static_cast<float>(64 * row))});
  }
  add("embedding_bags.t.weight", "U8", {50, 12}, rows);
  CHECK_FAILS(open(R"("name": "t", "data_type": "INT4", "embedding_dim": 16)"), bad_value, "may as well end");
}

BOOST_FIXTURE_TEST_CASE(tables_come_in_the_order_of_their_file, state_file) {
  for (int table = 0; table < 12; ++table) add_table("t" + std::to_string(table));
  const es::state_dict found = read();
  BOOST_TEST(names_of(found) == "t0 t1 t2 t3 t4 t5 t6 t7 t8 t9 t10 t11");
  BOOST_TEST((found.is_order_known && found.warnings.size() == 1));
  BOOST_TEST(found.warnings.at(0).find("does not say how its bags are pooled") != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_sequence_table_is_not_summed_in_silence, state_file) {
  add("model.embeddings.ebc.embedding_bags.t.weight", "F32", {1, 1}, raw(floats{1}));
  add("ec.embeddings.h.weight", "F32", {1, 1}, raw(floats{1}));
  const auto with = [](const std::string& table) { return R"({"tables": [{"name": "t"}, {)" + table + "}]}"; };
  for (const std::string& config :
       {std::string(), with(R"("name": "h")"), with(R"("name": "x", "tensor": "ec.embeddings.h.weight")")}) {
    const es::state_dict found = read(config);
    BOOST_TEST((!found.tables.at(1).use.is_sequence && found.warnings.size() == (config.empty() ? 2U : 1U)));
    BOOST_TEST(found.warnings.at(0).starts_with("the rows of 'ec.embeddings.h.weight' of"));
  }
  for (const std::string pooling : {"SUM", "NONE"})
    BOOST_TEST(read(with(R"("name": "h", "pooling": ")" + pooling + '"')).warnings.empty());
}

BOOST_FIXTURE_TEST_CASE(sorted_names_leave_the_order_unknown, state_file) {
  for (const char* table : {"t1", "t10", "t2"}) add_table(table);
  add("embedding_bags.a.weight", "F16", {1, 1}, raw(std::vector{es::float16(1)}));
  const es::state_dict found = read();
  BOOST_TEST(names_of(found) == "a t1 t10 t2");
  BOOST_TEST((!found.is_order_known && found.warnings.at(0).find("is unknown") != std::string::npos));
  BOOST_TEST(read(R"({"tables": [{"name": "t2"}, {"name": "t1"}]})").is_order_known);
  add_table("z");  // The safetensors package would have kept it with the other F32 tensors.
  BOOST_TEST((read().is_order_known && names_of(read()) == "t1 t10 t2 a z"));
}

BOOST_FIXTURE_TEST_CASE(no_table_is_left_out_in_silence, state_file) {
  add("embedding_bags.wide.weight", "F32", {1, 2, 2}, raw(floats{1, 2, 3, 4}));
  add_table("t");
  add("item_emb.weight", "F32", {1, 1}, raw(floats{1}));
  add("dense.bias", "F32", {1}, raw(floats{1}));
  const es::state_dict found = read();
  BOOST_TEST(names_of(found) == "wide t");
  CHECK_BITS(values_of(found.tables[0].source), {1, 2, 3, 4});
  BOOST_TEST(found.left_out == std::vector<std::string>{"item_emb.weight"});
  BOOST_TEST(found.warnings.at(0).find("'item_emb.weight'") != std::string::npos);
  BOOST_TEST(read(R"({"tables": [{"name": "t"}]})").warnings.at(0).find("wide.weight") != std::string::npos);
  const es::state_dict chosen = read(R"({"tables": [{"name": "t"}], "ignored_tensors": ["embedding_bags.wide"]})");
  BOOST_TEST((chosen.warnings.empty() && chosen.left_out == found.left_out));
}

BOOST_AUTO_TEST_CASE(tensors_that_remap_or_weigh_rows_are_not_passed_over) {
  for (const std::string name : {"mc._managed_collision_modules.t._mch_sorted_raw_ids", "zch._hash_zch_identities",
                                 "embedding_bags.t.index_remapping", "embedding_bags.t.lora_embedding_A.default",
                                 "embedding_bags.t.weight_mask"}) {
    state_file file;
    file.add_table("t");
    file.add(name, "I64", {1}, raw(ids{0}));
    CHECK_FAILS(file.read(), unsupported, name, "ignored_tensors");
    BOOST_TEST(file.read(R"({"tables": [{"name": "t"}], "ignored_tensors": [")" + name + "\"]}").tables.size() == 1U);
  }
  state_file file;
  file.add_table("t");
  file.add("processor.position_weights.t", "F32", {1}, raw(floats{2}));
  BOOST_TEST((file.read().tables[0].use.is_weighted == true));
  file.add("processor.position_weights.f", "F32", {1}, raw(floats{2}));
  CHECK_FAILS(file.read(), unsupported, "the feature 'f'");
  const std::string other = R"({"tables": [{"name": "t", "feature_names": ["g"])";
  BOOST_TEST(file.read(other + "}]}").warnings.at(0).find("the feature 'f'") != std::string::npos);
  BOOST_TEST(file.read(other + R"(, "is_weighted": true}]})").warnings.empty());
}

BOOST_FIXTURE_TEST_CASE(packed_rows_are_not_read_without_their_mapping, state_file) {
  add("bag.weight", "U8", {1, 6}, "\x10\x32" + scale_and_bias);
  add("bag.compressed_indices_mapping", "I32", {2}, raw(std::vector<int>{-1, 0}));
  CHECK_FAILS(open(int4_table + R"(, "tensor": "bag.weight", "scale_bias_position": "BACK")"), unsupported, "mapping");
  es::checkpoint model(folder / "state");
  CHECK_FAILS(es::packed_matrix(model, "bag.weight", {"int4", 4, es::scale_bias_position::back}), unsupported,
              "mapping");
}

BOOST_FIXTURE_TEST_CASE(tables_may_be_tied_wide_or_scaled, state_file) {
  add("embedding_bags.doubles.weight", "F64", {1, 2}, raw(std::vector<double>{1, 10}));
  add("embedding_bags.codes.weight", "F8_E4M3", {2, 1}, "\x38\x40");
  add("embedding_bags.codes.weight_scale", "F32", {2, 1}, raw(floats{3, 5}));
  header["__metadata__"] = {{"embedding_bags.tied.weight", "embedding_bags.doubles.weight"}};
  const es::state_dict found = read();
  BOOST_TEST((names_of(found) == "doubles tied codes" && found.left_out.empty()));
  CHECK_BITS(values_of(found.tables.at(0).source), {1, 10});
  CHECK_BITS(values_of(found.tables.at(1).source), {1, 10});
  CHECK_BITS(values_of(found.tables.at(2).source), {3, 10});
}

BOOST_AUTO_TEST_CASE(the_pieces_that_ranks_saved_are_one_table) {
  const es::tools::temporary_directory folder;
  const std::string plain = "embedding_bags.a.weight", packed = "embedding_bags.t.weight";
  for (const int rank : {0, 1}) {
    state_file file;
    file.add(plain, "F32", {1, 2}, raw(rank == 0 ? floats{1, 10} : floats{2, 20}));
    file.add(packed, "U8", {1, 6}, scale_and_bias + (rank == 0 ? "\x10\x32" : "\xff\x84"));
    const nlohmann::json place = {{"saved_offsets", {rank, 0}}};
    file.header["__metadata__"] = {{"DCP_SHARDING_INFO", nlohmann::json{{plain, place}, {packed, place}}.dump()}};
    write_file(folder / ("shard-0000" + std::to_string(rank + 1) + "-model-00001-of-00001.safetensors"),
               safetensors_bytes(file.header.dump(), file.data));
  }
  const es::state_dict found = es::read_state_dict(folder.path(), {}, {"int4", 4, es::scale_bias_position::front});
  CHECK_BITS(values_of(found.tables.at(0).source), {1, 10, 2, 20});
  CHECK_BITS(values_of(found.tables.at(1).source), {-1, 1, 3, 5, 29, 29, 7, 15});
}

BOOST_AUTO_TEST_CASE(a_processor_is_not_passed_over_for_having_torchrecs_name) {
  for (const std::string processor : {"feature_processor.", "model._feature_processors."}) {
    state_file file;
    file.add("model.ebc.embedding_bags.t.weight", "F32", {1, 1}, raw(floats{1}));
    file.add(processor + "position_weights.t", "F32", {1}, raw(floats{2}));
    BOOST_TEST((file.read().tables[0].use.is_weighted == true));
    file.add(processor + "position_weights.f", "F32", {1}, raw(floats{2}));
    CHECK_FAILS(file.read(), unsupported, "the feature 'f'");
  }
}

BOOST_FIXTURE_TEST_CASE(the_halves_of_an_fp32_bias_are_not_taken_for_a_scale_and_bias, state_file) {
  // These biases are exact in BF16, so their lower halves are 0.
  const packed_rows made(8, 8, 20, true);
  add("t", "U8", {20, 16}, made.back);
  read(R"({"tables": [{"name": "t", "tensor": "t", "data_type": "INT8", "scale_bias_position": "BACK"}]})");
  es::checkpoint model(folder / "state");
  for (const char* precision : {"int8_half", "int4"})
    CHECK_FAILS(es::packed_matrix(model, "t", {precision, 0, es::scale_bias_position::back}), bad_value, "all 0");
}

BOOST_AUTO_TEST_CASE(without_a_dim_the_values_show_the_type_of_a_scale_and_bias) {
  // One column is far above the others, so the last four codes make a small, positive FP32 number.
  const std::string codes("\x00\xff\x10\x20\x11\x12\x13\x14", 8), no_codes(8, '\0');
  const std::string half = codes + std::string("\x00\x20\x00\xb4", 4),
                    half_zeros = no_codes + std::string("\x00\x3c\x00\x00", 4);
  const std::string full = codes + raw(floats{0x1p-7F, -0.3F}), full_zeros = no_codes + raw(floats{0, 0});
  const std::string table = R"("name": "t", "tensor": "half", "data_type": "INT8", "scale_bias_position": "BACK")";
  for (const bool is_sparse : {false, true}) {
    BOOST_TEST_INFO_SCOPE("sparse: " << is_sparse);
    std::string halves, fulls;
    for (int row = 0; row < 100; ++row) {
      halves += is_sparse && row != 1 ? half_zeros : half;
      fulls += is_sparse && row != 1 ? full_zeros : full;
    }
    state_file file;
    file.add("half", "U8", {100, 12}, halves);
    file.add("full", "U8", {100, 16}, fulls);
    CHECK_FAILS(file.open(table), bad_value, "int8_half of 8 columns", "embedding_dim");
    BOOST_TEST(values_of(file.open(table + R"(, "embedding_dim": 8)")[0].source).at(9) == 255.0F / 128 - 0.25F);

    es::checkpoint model(file.folder / "state");
    const auto open = [&](const char* tensor, const char* precision) {
      return es::packed_matrix(model, tensor, {precision, 0, es::scale_bias_position::back});
    };
    BOOST_TEST(open("half", "int8_half").dim == 8U);
    BOOST_TEST(open("full", "int8").dim == 8U);
    CHECK_FAILS(open("half", "int8"), bad_value, "--dim");
    for (const char* precision : {"int8_half", "int4"}) CHECK_FAILS(open("full", precision), bad_value, precision);
  }
}

BOOST_FIXTURE_TEST_CASE(packed_rows_that_were_saved_as_signed_bytes_are_not_whole_numbers, state_file) {
  add("embedding_bags.t.weight", "I8", {1, 6}, "\x10\x32" + scale_and_bias);
  CHECK_FAILS(open(R"("name": "t", "data_type": "INT4")"), unsupported, "I8", "U8");
  CHECK_FAILS(open(R"("name": "t", "data_type": "INT8", "scale_bias_position": "BACK")"), unsupported, "I8", "U8");
  CHECK_FAILS(read({}, {"int4", 4}), unsupported, "I8", "U8");
  CHECK_BITS(values_of(open(R"("name": "t", "data_type": "INT8")")[0].source), {16, 50, 0, 64, 0, -68});
}

BOOST_FIXTURE_TEST_CASE(whole_numbers_may_have_a_point, state_file) {
  add_table("t");
  BOOST_TEST((open(R"("name": "t", "padding_idx": 0.0, "num_embeddings": 1.0)")[0].use.rules.padding_idx == 0));
  BOOST_TEST((open(R"("name": "t", "padding_idx": -1e0)")[0].use.rules.padding_idx == -1));
  CHECK_FAILS(open(R"("name": "t", "padding_idx": 0.5)"), bad_file, "padding_idx", "whole number");
  CHECK_FAILS(open(R"("name": "t", "padding_idx": 9007199254740993.0)"), bad_file, "padding_idx", "whole number");
}

BOOST_AUTO_TEST_SUITE_END()
