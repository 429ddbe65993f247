// Tables that were saved in numbered pieces, or by several ranks.
#include <numeric>
#include <optional>

#include "embshard/io/state_dict.hpp"
#include "io/model_folder.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(io_checkpoint_pieces)
using namespace testing;
using namespace testing::checkpoints;

BOOST_FIXTURE_TEST_CASE(a_table_in_pieces_is_served_from_read_only_files, model_folder) {
  save("a.safetensors", {{"t.0", "F32", {1, 2}, raw(floats{1, 10})}, {"t.2", "F32", {1, 2}, raw(floats{4, 40})}});
  save("b.safetensors", {{"odd", "U8", {1}, "x"}, {"t.1", "F32", {2, 2}, raw(floats{2, 20, 3, 30})}});
  for (const bool has_index : {false, true}) {
    index["weight_map"]["elsewhere"] = "not-downloaded.safetensors";
    if (has_index) save_index("\xef\xbb\xbf");
    const std::vector<std::string> before = files_in(path());
    es::reader reader =
        es::table<es::fp32, es::table_wise, es::ssd<es::in_place>>(es::checkpoint(path()).matrix("t.{}")).reader();
    CHECK_BITS(result_of(on_reader(reader), 2, es::bag_batch::fixed(ids{3, 1}, 1), {}), {4, 40, 2, 20});
    BOOST_TEST(files_in(path()) == before);
  }
  CHECK_FAILS(es::checkpoint(*this / "model.safetensors.index.json").matrix("elsewhere"), not_found, "not-downloaded");
}

BOOST_FIXTURE_TEST_CASE(pieces_go_in_numeric_order_and_none_may_be_missing, model_folder) {
  std::vector<tensor> pieces(12);
  for (std::size_t piece = 0; piece < 12; ++piece)
    pieces[piece] = {"e.shard_" + std::to_string(piece) + ".weight",
                     "F32",
                     {1, 3},
                     raw(numbered{3}.rows({static_cast<std::int64_t>(piece)}))};
  const auto opened = [&] {
    save("m.safetensors", pieces);
    return es::checkpoint(*this / "m.safetensors").matrix("e.shard_{}.weight");
  };
  CHECK_BITS(values_of(opened(), 1), numbered{3}.rows(run_of(1, 11)));
  CHECK_BITS(gathered(opened(), {10, 2, 11}), numbered{3}.rows({10, 2, 11}));
  pieces[11].name = "e.shard_03.weight";
  CHECK_FAILS(opened(), bad_file, "piece 3 twice");
  pieces[11] = {"e.shard_11.weight", "F32", {3, 1}, raw(floats(3))};
  CHECK_FAILS(opened(), size_mismatch, "e.shard_11.weight", "dim 1");
  pieces.erase(pieces.begin());
  CHECK_FAILS(opened(), not_found, "no piece 0");
  CHECK_FAILS(es::checkpoint(path()).matrix("x.{}"), not_found, "e.shard_1.weight");
}

BOOST_FIXTURE_TEST_CASE(one_scale_tensor_for_several_pieces_is_shared_out_among_them, model_folder) {
  save("m.safetensors", {{"p0", "F8_E4M3", {2, 1}, "88"},
                         {"p1", "F8_E4M3", {2, 1}, "88"},  // '8' is 1.0.
                         {"by_piece", "F32", {2}, raw(floats{1, 2})},
                         {"by_row", "F32", {4, 1}, raw(floats{1, 2, 3, 4})},
                         {"wrong", "F32", {3}, raw(floats(3))}});
  es::checkpoint model(path());
  CHECK_BITS(gathered(model.matrix("p{}", "by_piece"), {0, 1, 2, 3}), {1, 1, 2, 2});
  CHECK_BITS(gathered(model.matrix("p{}", "by_row"), {0, 1, 2, 3}), {1, 2, 3, 4});
  CHECK_FAILS(model.matrix("p{}", "wrong"), size_mismatch, "[3]", "4 rows");
}

BOOST_FIXTURE_TEST_CASE(the_rows_that_ranks_saved_are_joined_and_one_piece_is_refused, model_folder) {
  const std::string name = "embedding_bags.t.weight";
  save_piece("rank0", f32(name, {2, 2}, {1, 10, 2, 20}), {0, 0});
  save_piece("rank1", f32(name, {2, 2}, {3, 30, 4, 40}), {2, 0});
  save_piece("rank2", f32(name, {0, 2}, {}), {4, 0});
  es::checkpoint model(path());
  CHECK_BITS(gathered(model.matrix(name), {0, 3}), {1, 10, 4, 40});
  CHECK_BITS(model.floats(name), four_rows());
  BOOST_TEST(model.tensor(name).shape[0] == 4U);
  CHECK_BITS(values_of(es::open_state_dict(path())[0].source), four_rows());
  CHECK_FAILS(model.file_of(name).floats(name), unsupported, "piece");
  for (const char* file : {"rank0.safetensors", "rank1.safetensors"}) {
    CHECK_FAILS(es::checkpoint(*this / file).matrix(name), unsupported, "piece", "DCP_SHARDING_INFO");
    CHECK_FAILS(es::safetensors_file(*this / file).matrix(name), unsupported, "piece");
    CHECK_FAILS(es::safetensors_file(*this / file).matrix<es::fp32>(name, 2), unsupported, "piece");
    CHECK_FAILS(es::safetensors_file(*this / file).read(name), unsupported, "piece");
    CHECK_FAILS(es::open_state_dict(*this / file), unsupported, "piece");
  }
  index["weight_map"][name] = "rank0.safetensors";
  save_index();
  CHECK_FAILS(es::checkpoint(path()).matrix(name), unsupported, "piece");
}

BOOST_FIXTURE_TEST_CASE(the_pieces_of_ranks_must_fill_their_tensor_once, model_folder) {
  const auto opened = [this] { return values_of(es::checkpoint(path()).matrix("t")); };
  save_piece("b", f32("t", {2, 2}, {3, 30, 4, 40}), {2, 0});
  CHECK_FAILS(opened(), not_found, "gap", "[4, 2]");
  save_piece("a", f32("t", {3, 2}, {1, 10, 2, 20, 3, 30}), {0, 0});
  CHECK_FAILS(opened(), bad_file, "overlap", "a.safetensors", "b.safetensors");
  save_piece("a", {"t", "F16", {2, 2}, "12345678"}, {0, 0});
  CHECK_FAILS(opened(), bad_file, "differ", "F16");
  save_piece("a", f32("t", {2, 2}, {1, 10, 2, 20}), {0});
  CHECK_FAILS(opened(), bad_file, "saved_offsets");
  save_piece("a", f32("t", {2, 1}, {1, 2}), {0, 0});
  CHECK_FAILS(opened(), not_found, "gap");
  save_piece("c", f32("t", {2, 1}, {10, 20}), {0, 1});
  CHECK_BITS(opened(), four_rows());
  save_piece("d", f32("t", {2, 1}, {10, 20}), {0, 1});
  CHECK_BITS(opened(), four_rows());
  save_piece("d", f32("t", {2, 1}, {10, 21}), {0, 1});
  CHECK_FAILS(opened(), bad_file, "different values");
}

BOOST_FIXTURE_TEST_CASE(ranks_may_cut_every_axis, model_folder) {
  // Each element of the [4, 4, 6] tensor is its own position.
  for (std::size_t rank = 0; rank < 8; ++rank) {
    const std::vector<std::size_t> start{rank % 2 * 2, rank / 2 % 2 * 2, rank / 4 * 3};
    floats values;
    for (std::size_t i = 0; i < 12; ++i) {
      const std::size_t position = (start[0] + i / 6) * 24 + (start[1] + i / 3 % 2) * 6 + start[2] + i % 3;
      values.push_back(static_cast<float>(position));
    }
    save_piece("rank" + std::to_string(rank), f32("t", {2, 2, 3}, values), start);
  }
  floats expected(72);
  std::iota(expected.begin(), expected.end(), 24.0F);
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("t"), 1), expected);
}

BOOST_FIXTURE_TEST_CASE(a_first_piece_is_told_from_a_whole_tensor_by_its_name_or_its_index, model_folder) {
  const std::string file = "model-00001-of-00001";
  save_piece(file, f32("t", {4, 2}, four_rows()), {0, 0});
  CHECK_BITS(values_of(es::safetensors_file(*this / (file + ".safetensors")).matrix("t")), four_rows());
  index["metadata"]["total_size"] = 32;
  save_index();
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("t")), four_rows());
  index["metadata"]["total_size"] = 64;
  save_index();
  CHECK_FAILS(es::checkpoint(path()).matrix("t"), bad_file, "save_distributed");
  save_piece("shard-00001-" + file, f32("t", {4, 2}, four_rows()), {0, 0});
  CHECK_FAILS(es::checkpoint(*this / ("shard-00001-" + file + ".safetensors")).matrix("t"), unsupported, "piece");
}

BOOST_FIXTURE_TEST_CASE(a_missing_rank_may_have_had_a_whole_tensor, model_folder) {
  save_piece("shard-00002-model-00001-of-00001", f32("embedding_bags.t.weight", {1, 1}, {3}), {0, 0});
  BOOST_TEST(es::read_state_dict(path()).warnings.at(0).find("only part of a model") != std::string::npos);
  save_piece("shard-00001-model-00001-of-00001", f32("other", {1}, {1}), {0});
  BOOST_TEST(es::read_state_dict(path()).warnings.at(0).find("only part of a model") == std::string::npos);
  save_piece("shard-00002-model-00001-of-00001", {"embedding_bags.t.weight", "I8", {1, 1}, "\x03"}, {0, 0});
  CHECK_FAILS(es::checkpoint(path()).matrix("embedding_bags.t.weight"), not_found, "--scale none");
}

BOOST_FIXTURE_TEST_CASE(the_companions_of_numbered_pieces_are_judged_together, model_folder) {
  const tensor first{"e.0.weight", "I8", {1, 1}, "\x01"}, second{"e.1.weight", "I8", {1, 1}, "\x02"};
  CHECK_BITS(values_of(only({first, second}).matrix("e.{}.weight")), {1, 2});
  CHECK_FAILS(only({first, second, f32("e.0.weight_scale", {}, {3})}).matrix("e.{}.weight"), not_found, "e.1.weight",
              "no scale");
  CHECK_FAILS(
      only({f32("e.p0", {1, 1}, {1}), f32("e.p1", {2, 1}, {2, 3}), f32("e.weights", {3}, {4, 5, 6})}).matrix("e.p{}"),
      unsupported, "e.weights");
}

// Two ranks of PyTorch 2.13 saved arange(30).reshape(5, 6), sharded in each way.
BOOST_AUTO_TEST_CASE(the_files_of_torch_distributed_checkpoint_are_read) {
  floats expected(30);
  std::iota(expected.begin(), expected.end(), 0.0F);
  es::checkpoint model(EMBSHARD_TEST_DATA "/ranks");
  for (const char* name : {"rows", "cols", "copy"}) CHECK_BITS(values_of(model.matrix(name)), expected);
}

BOOST_FIXTURE_TEST_CASE(an_order_that_the_writer_chose_is_not_taken_for_the_models, model_folder) {
  const auto table = [](const std::string& name) { return f32("embedding_bags." + name + ".weight", {1, 1}, {1}); };
  const std::string merged = "model-00001-of-00001.safetensors";
  save(merged, {table("t0"), table("t2"), table("t1")});
  const es::state_dict found = es::read_state_dict(*this / merged);
  BOOST_TEST((!found.is_order_known && found.warnings.at(0).find("is unknown") != std::string::npos));
  BOOST_TEST(found.tables.at(1).source.name == "t1");
  save("sorted", {table("t10"), table("t2"), {"codes", "F4", {2}, "x"}, {"b", "BOOL", {1}, "\x01"}});
  BOOST_TEST(!es::read_state_dict(*this / "sorted").is_order_known);
}

BOOST_FIXTURE_TEST_CASE(the_files_of_a_file_system_writer_are_those_of_ranks_too, model_folder) {
  const auto save_rank = [this](const std::string& file, const floats& column, std::size_t start) {
    save_piece(file, f32("t", {4, 1}, column), {0, start});
    std::filesystem::rename(*this / (file + ".safetensors"), *this / file);
  };
  save_rank("__0_0.distcp", {1, 2, 3, 4}, 0);
  CHECK_BITS(values_of(es::checkpoint(*this / "__0_0.distcp").matrix("t")), {1, 2, 3, 4});
  save_rank("__1_0.distcp", {10, 20, 30, 40}, 1);
  CHECK_FAILS(es::checkpoint(*this / "__0_0.distcp").matrix("t"), unsupported, "piece");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("t")), four_rows());
  write_file(*this / "__2_0.distcp", "PK, as a pickle starts");
  CHECK_FAILS(es::checkpoint(path()), not_found, "no *.safetensors", "embshard-export FOLDER");

  save_rank("__2_0.distcp", {5, 6, 7, 8}, 2);  // An earlier save by more ranks has left it.
  write_file(*this / ".metadata", "\x8c\x0c__0_0.distcp\x94\x8c\x0c__1_0.distcp\x94");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("t")), four_rows());
  std::filesystem::remove(*this / "__1_0.distcp");
  CHECK_FAILS(es::checkpoint(path()), not_found, "__1_0.distcp", "is missing");
}

BOOST_FIXTURE_TEST_CASE(a_file_that_ranks_overwrote_is_refused_by_its_own_name_too, model_folder) {
  const std::string file = *this / "model-00001-of-00001.safetensors";
  save_piece("model-00001-of-00001", f32("t", {4, 2}, four_rows()), {0, 0});
  index["metadata"]["total_size"] = 32;
  save_index();
  CHECK_BITS(values_of(es::checkpoint(file).matrix("t")), four_rows());
  index["metadata"]["total_size"] = 64;
  save_index();
  CHECK_FAILS(es::checkpoint(file).matrix("t"), unsupported, "piece");
  CHECK_FAILS(es::safetensors_file(file).matrix("t"), unsupported, "piece");
}

BOOST_FIXTURE_TEST_CASE(the_companions_of_the_whole_table_count_for_its_pieces, model_folder) {
  const auto opened = [&](std::vector<tensor> tensors) {
    tensors.push_back({"e.shards.0.weight", "I8", {1, 1}, "\3"});
    tensors.push_back({"e.shards.1.weight", "I8", {1, 1}, "\5"});
    return values_of(only(tensors).matrix("e.shards.{}.weight"));
  };
  const tensor first = f32("e.shards.0.weight_scale", {1}, {2}), second = f32("e.shards.1.weight_scale", {1}, {3});
  for (const std::string module : {"e.", "e.shards."}) {
    CHECK_BITS(opened({f32(module + "weight_scale", {2}, {2, 3})}), {6, 15});
    CHECK_BITS(opened({first, second, {module + "weight_zero_point", "I8", {1}, "\1"}}), {4, 12});
    CHECK_FAILS(opened({first, second, {module + "mapping", "I64", {2}, raw(ids{1, 0})}}), unsupported, "mapping");
  }
  CHECK_BITS(opened({f32("e.weight", {2, 1}, {0, 0}), f32("e.weight_scale", {2}, {2, 3})}), {3, 5});
}

BOOST_FIXTURE_TEST_CASE(an_adapter_of_the_whole_table_is_refused_for_its_pieces, model_folder) {
  const auto opened = [this](const std::string& start, const char* other) {
    return values_of(
        only({f32(start + "0.weight", {1, 1}, {1}), f32(start + "1.weight", {1, 1}, {2}), f32(other, {1, 2}, {3, 4})})
            .matrix(start + "{}.weight"));
  };
  for (const char* start : {"e.shard_", "e.shards.", "e.base_layer.shards."}) {
    CHECK_FAILS(opened(start, "e.lora_embedding_A.default"), unsupported, "e.lora_embedding_A");
    CHECK_BITS(opened(start, "dense.lora_A"), {1, 2});
  }
}

BOOST_FIXTURE_TEST_CASE(a_piece_that_is_opened_alone_keeps_the_shared_companions, model_folder) {
  for (const std::string start : {"e.shard_", "e.shards.", "e."}) {
    const auto second = [&](std::vector<tensor> tensors) {
      tensors.push_back({start + "0.weight", "I8", {2, 1}, "\1\2"});
      tensors.push_back({start + "1.weight", "I8", {2, 1}, "\3\5"});
      return values_of(only(tensors).matrix(start + "1.weight"));
    };
    const tensor zero{"e.weight_zero_point", "I8", {1}, "\1"};
    CHECK_BITS(second({f32("e.weight_scale", {1}, {2})}), {6, 10});
    CHECK_BITS(second({f32("e.weight_scale", {1}, {2}), zero}), {4, 8});
    CHECK_BITS(second({f32(start + "1.weight_scale", {1}, {3}), f32("e.weight_scale", {2}, {7, 7}), zero}), {6, 12});
    CHECK_FAILS(second({f32("e.weight_scale", {2}, {2, 3})}), unsupported, "e.weight_scale", "{}.weight");
    CHECK_FAILS(second({f32("e.weight_scale", {4, 1}, {2, 3, 4, 5})}), unsupported, "e.weight_scale");
    CHECK_FAILS(only({f32(start + "0.weight", {1, 1}, {1}), f32(start + "1.weight", {1, 1}, {2}),
                      f32("e.weights", {2}, {3, 4})})
                    .matrix(start + "0.weight"),
                unsupported, "e.weights");
  }
  CHECK_FAILS(
      only({{"e.p0", "I8", {2, 1}, "12"}, {"e.p1", "I8", {2, 1}, "34"}, f32("e.scale", {2}, {2, 3})}).matrix("e.p0"),
      unsupported, "e.p{}");
  const tensor first{"e.shard_0.weight", "I8", {1, 1}, "\1"}, scale = f32("e.shard_0.weight_scale", {1}, {2});
  CHECK_FAILS(only({first, scale, {"e.shard_1.weight", "I8", {1, 1}, "\1"}}).matrix("e.shard_1.weight"), not_found,
              "no scale");
  std::filesystem::remove(*this / "model.safetensors");
  save("model-00001-of-00002.safetensors", {first, scale});
  save("model-00002-of-00002.safetensors", {{"e.weight_zero_point", "I8", {1}, "\1"}});
  CHECK_FAILS(es::checkpoint(*this / "model-00001-of-00002.safetensors").matrix(first.name), not_found, "zero_point");
}

BOOST_FIXTURE_TEST_CASE(a_number_in_its_name_does_not_make_a_table_a_piece, model_folder) {
  const tensor first = f32("m.emb1.weight", {2, 1}, {1, 2}), second = f32("m.emb2.weight", {2, 1}, {3, 4});
  CHECK_BITS(values_of(only({first,
                             second,
                             f32("m.weights", {2}, {5, 6}),
                             f32("m.scale", {1}, {7}),
                             f32("m.weight_scale", {1}, {7}),
                             f32("m.lora_A", {1, 1}, {8}),
                             {"m.mapping", "I64", {2}, raw(ids{1, 0})}})
                           .matrix(first.name)),
             {1, 2});
  const tensor codes{"m.emb1.weight", "I8", {1, 1}, "\3"};
  CHECK_BITS(
      values_of(only({codes, {"m.weight", "I8", {1, 1}, "\1"}, f32("m.weight_scale", {1}, {7})}).matrix(codes.name)),
      {3});
  CHECK_FAILS(only({codes, f32("m.scale", {1}, {7})}).matrix(codes.name), unsupported, "m.scale");

  only({f32("e.shard_0.weight", {1, 1}, {1})});
  index["weight_map"]["e.shard_1.weight"] = "not-downloaded.safetensors";
  save_index();
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("e.shard_0.weight")), {1});
}

BOOST_FIXTURE_TEST_CASE(the_shards_of_a_configuration_keep_their_shared_companions, model_folder) {
  const auto opened = [this](const std::string& first, const std::string& second, bool has_codes,
                             const tensor& shared) {
    only({has_codes ? tensor{first, "I8", {1, 1}, "\3"} : f32(first, {1, 1}, {3}),
          has_codes ? tensor{second, "I8", {1, 1}, "\5"} : f32(second, {1, 1}, {5}), shared});
    nlohmann::json config;
    config["tables"][0] = {
        {"name", "t"},
        {"shards", {{{"tensor", first}, {"shard_offsets", {0, 0}}}, {{"tensor", second}, {"shard_offsets", {1, 0}}}}}};
    write_file(*this / "tables.json", config.dump());
    return values_of(es::read_state_dict(path(), *this / "tables.json").tables.at(0).source);
  };
  const tensor scale = f32("e.weight_scale", {1}, {2});
  CHECK_BITS(opened("e.shard_0.weight", "e.shard_1.weight", true, scale), {6, 10});
  CHECK_FAILS(opened("e.low.weight", "e.high.weight", true, scale), unsupported, "e.weight_scale");
  CHECK_FAILS(opened("e.low.weight", "e.high.weight", true, f32("e.low.weight_scale", {1}, {2})), size_mismatch,
              "int8");
  for (const tensor& shared : {f32("e.weights", {2}, {2, 3}), tensor{"e.mapping", "I64", {2}, raw(ids{1, 0})}}) {
    CHECK_FAILS(opened("e.shard_0.weight", "e.shard_1.weight", false, shared), unsupported, shared.name);
    CHECK_FAILS(opened("e.low.weight", "e.high.weight", false, shared), unsupported, shared.name);
  }
  CHECK_BITS(opened("e.low.weight", "e.high.weight", false, f32("e.logit_scale", {1}, {2})), {3, 5});
}

/// Two pieces of three rows, and the same rows in one tensor.
struct pieces_and_whole : model_folder {
  static std::optional<floats> unless_refused(es::checkpoint& model, const std::string& name) {
    try {
      return values_of(model.matrix(name));
    } catch (const es::error&) {
      return std::nullopt;
    }
  }

  /// `beside` is for the pieces and `joined` for the whole. Counts the tables in pieces that were served.
  void compare(const std::string& owner, bool has_codes, std::vector<tensor> beside, std::vector<tensor> joined) {
    const auto rows = [&](const std::string& name, std::size_t first, std::size_t count) {
      std::vector<std::int8_t> codes(count * 2);
      std::iota(codes.begin(), codes.end(), static_cast<std::int8_t>(first * 2 + 1));
      return has_codes ? tensor{name, "I8", {count, 2}, raw(codes)}
                       : f32(name, {count, 2}, floats(codes.begin(), codes.end()));
    };
    joined.push_back(rows(owner + "weight", 0, 6));
    es::checkpoint whole = only(joined);
    const std::optional<floats> expected = unless_refused(whole, owner + "weight");
    for (const std::string& start : {owner + "shard_", owner + "shards."}) {
      BOOST_TEST_CONTEXT(start << " beside " << beside[0].name << " of " << beside[0].data.size() << " bytes") {
        beside.push_back(rows(start + "0.weight", 0, 3));
        beside.push_back(rows(start + "1.weight", 3, 3));
        es::checkpoint model = only(beside);
        beside.resize(beside.size() - 2);
        const std::optional<floats> all = unless_refused(model, start + "{}.weight"),
                                    last = unless_refused(model, start + "1.weight");
        BOOST_TEST((!all || all == expected));
        BOOST_TEST((!last || (expected && *last == floats(expected->begin() + 6, expected->end()))));
        if (all) ++served;
      }
    }
  }

  std::size_t served = 0;
};

BOOST_FIXTURE_TEST_CASE(pieces_give_the_rows_of_the_joined_table_or_are_refused, pieces_and_whole) {
  const floats by_row{2, 3, 4, 5, 6, 7};
  const std::pair<tensor, tensor> shapes[] = {{f32("", {1}, {2}), f32("", {1}, {2})},
                                              {f32("", {2}, {2, 3}), f32("", {6}, {2, 2, 2, 3, 3, 3})},
                                              {f32("", {6}, by_row), f32("", {6}, by_row)},
                                              {f32("", {6, 2}, floats(12, 3)), f32("", {6, 2}, floats(12, 3))}};
  const auto as = [](tensor each, const std::string& name) {
    each.name = name;
    return each;
  };
  for (const std::string owner : {"", "n."}) {
    const std::string outside = owner.empty() ? "SCB" : "n_scale";
    for (const std::string& name :
         {owner + "weight_scale", owner + "weight_scale_inv", owner + "weight.scale", owner + "scale", owner + "scales",
          owner + "row_scale", owner + "weight_scaler", outside}) {
      for (const auto& both : shapes) compare(owner, true, {as(both.first, name)}, {as(both.second, name)});
      compare(owner, false, {f32(name, {6}, by_row)}, {f32(name, {6}, by_row)});
    }
    for (const std::string stem : {"weight_", ""}) {
      const std::string scale = owner + stem + "scale", zero = owner + stem + "zero_point";
      for (const auto& both : shapes) {
        const std::size_t before = served;
        compare(owner, true, {as(both.first, scale), as(both.first, zero)},
                {as(both.second, scale), as(both.second, zero)});
        BOOST_TEST(served == before + 2);
      }
    }
    for (const char* name : {"weights", "mask", "step"}) {
      const tensor each_row = f32(owner + name, {6}, by_row);
      for (const bool has_codes : {false, true}) compare(owner, has_codes, {each_row}, {each_row});
    }
  }
}

BOOST_FIXTURE_TEST_CASE(a_companion_is_shared_even_if_the_pieces_have_others_of_their_own, model_folder) {
  const auto opened = [this](std::vector<tensor> tensors) {
    for (const char* name : {"n.shard_0.weight", "n.shard_1.weight"}) tensors.push_back({name, "I8", {2, 1}, "\5\5"});
    return values_of(only(tensors).matrix("n.shard_{}.weight"));
  };
  const auto two = [](const char* name) { return f32(name, {2, 1}, {1, 2}); };
  const tensor shared = two("n.weight_scale"), zero = f32("n.shard_0.weight_zero_point", {1}, {1});
  CHECK_BITS(opened({shared, f32("n.shard_0.weight_scale", {1}, {3})}), {15, 15, 10, 10});
  CHECK_BITS(opened({shared, zero, f32("n.shard_1.weight_zero_point", {1}, {2})}), {4, 4, 6, 6});
  CHECK_BITS(opened({two("n.shard_0_scale"), two("n.shard_1_scale")}), {5, 10, 5, 10});
  CHECK_FAILS(opened({shared, zero, two("n.shard_1.weight_zero_point")}), size_mismatch, "share only one");
  CHECK_FAILS(opened({two("n.shard_0.weight_scale"), two("n.shard_1.weight_scale"), two("n.weight_zero_point")}),
              size_mismatch, "share only one");
}

BOOST_FIXTURE_TEST_CASE(a_list_of_layers_is_read_beside_unrelated_tensors, model_folder) {
  for (const std::string owner : {"", "m."}) {
    for (const tensor& layer : {f32("", {2, 1}, {1, 2}), tensor{"", "I8", {2, 1}, "\1\2"}}) {
      std::vector<tensor> tensors{layer, layer, f32(owner + "logit_scale", {1}, {7}), f32(owner + "mask", {2}, {0, 1}),
                                  f32(owner + "head.scale", {4}, floats(4))};
      tensors[0].name = owner + "layers.0.weight";
      tensors[1].name = owner + "layers.1.weight";
      if (owner.empty()) tensors.push_back({"mapping", "I64", {2}, raw(ids{1, 0})});
      if (owner.empty() && layer.dtype == "F32") tensors.push_back(f32("scale", {2}, {3, 4}));
      es::checkpoint model = only(tensors);
      CHECK_BITS(values_of(model.matrix(owner + "layers.{}.weight")), {1, 2, 1, 2});
      CHECK_BITS(values_of(model.matrix(owner + "layers.0.weight")), {1, 2});
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
