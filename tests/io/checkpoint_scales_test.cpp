// FP8 and I8 codes, and the tensors that scale them.
#include <numeric>

#include "embshard/io/state_dict.hpp"
#include "io/model_folder.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(io_checkpoint_scales)
using namespace testing;
using namespace testing::checkpoints;

BOOST_FIXTURE_TEST_CASE(fp8_takes_a_scale_for_the_table_a_piece_a_row_or_a_block, model_folder) {
  const std::string codes = "\x38\x40\xb8\x7e";
  save("codes.safetensors", {{"g.shard_0.weight", "F8_E4M3", {1, 2}, codes.substr(0, 2)},
                             {"g.shard_1.weight", "F8_E4M3", {1, 2}, codes.substr(2)},
                             {"rows", "F8_E4M3", {2, 2}, codes},
                             {"blocks", "F8_E4M3", {2, 20}, std::string(40, '\x38')}});
  CHECK_FAILS(es::checkpoint(path()).matrix("g.shard_{}.weight"), not_found, "no scale", "g.shard_0.weight_scale");
  save("scales.safetensors", {{"g.weight_scale", "BF16", {}, "\x80\x3e"},
                              {"own0", "F32", {1}, raw(floats{2})},
                              {"own1", "F32", {1}, raw(floats{4})},
                              {"rows_scale_inv", "F32", {2, 1}, raw(floats{1, 0.5})},
                              {"blocks_scale", "F32", {2, 2}, raw(floats{1, 1, 0.5, 4})}});
  es::checkpoint model(path());
  CHECK_BITS(gathered(model.matrix("g.shard_{}.weight"), {0, 1}), {0.25, 0.5, -0.25, 112});
  CHECK_BITS(values_of(model.matrix("g.shard_{}.weight", "own{}")), {2, 4, -4, 1792});
  CHECK_BITS(gathered(model.matrix("rows"), {1, 0}), {-0.5, 224, 1, 2});
  CHECK_BITS(gathered(model.matrix("rows", "own0"), {0, 1}), {2, 4, -2, 896});
  floats expected(20, 0.5);
  std::fill(expected.begin() + 16, expected.end(), 4);
  CHECK_BITS(gathered(model.matrix<es::fp8_e4m3<float, 16>>("blocks"), {1}), expected);
  CHECK_FAILS(model.matrix("blocks"), size_mismatch, "blocks_scale", "[2, 2]");
  CHECK_FAILS((model.matrix<es::fp8_e4m3<es::float16, 1>>("rows")), size_mismatch, "F32", "F16");
  CHECK_FAILS(model.matrix("rows_scale_inv", "own0"), unsupported, "only F8_E4M3");
}

BOOST_FIXTURE_TEST_CASE(signed_bytes_are_read_with_or_without_scales, model_folder) {
  const tensor codes{"e.weight", "I8", {2, 2}, "\x80\x7f\xff\x02"};
  const auto opened = [&, this](std::vector<tensor> more) {
    more.push_back(codes);
    return values_of(only(more).matrix("e.weight"));
  };
  CHECK_BITS(opened({}), {-128, 127, -1, 2});
  CHECK_BITS(opened({f32("e.weight_scale", {}, {0.1F})}), {-128 * 0.1F, 127 * 0.1F, -0.1F, 2 * 0.1F});
  CHECK_BITS(opened({f32("e.scales", {2}, {1, 3})}), {-128, 127, -3, 6});
  CHECK_BITS(opened({f32("e.SCB", {2}, {127, 254})}), {-128, 127, -2, 4});
  CHECK_BITS(opened({f32("e.weight_scale", {1, 2}, {1, 3})}), {-128, 381, -1, 6});
  CHECK_BITS(opened({f32("e.weight_scale", {2, 1}, {1, 3}), {"e.weight_zero_point", "I8", {2, 1}, "\x01\xfe"}}),
             {-129, 126, 3, 12});
  CHECK_FAILS(opened({{"e.scale", "F8_E8M0", {2, 1}, "\x7f\x7f"}}), unsupported, "F8_E8M0");
  CHECK_FAILS(opened({f32("e.scale", {}, {1}), f32("e.weight_scale", {}, {2})}), invalid_argument, "both");
}

BOOST_FIXTURE_TEST_CASE(fp8_blocks_are_served_in_place_and_their_edges_may_be_ragged, model_folder) {
  // Every code is 1.0, and the scales count up from 1.
  const auto check = [this](std::size_t rows, std::size_t dim, std::size_t height, std::size_t width,
                            const std::string& precision) {
    const std::size_t down = (rows + height - 1) / height, across = (dim + width - 1) / width;
    floats scales(down * across), expected;
    std::iota(scales.begin(), scales.end(), 1.0F);
    for (std::size_t i = 0; i < rows * dim; ++i)
      expected.push_back(scales[i / dim / height * across + i % dim / width]);
    const std::vector<es::bfloat16> halves(scales.begin(), scales.end());
    for (const tensor& scale :
         {f32("w_scale_inv", {down, across}, scales), tensor{"w_scale_inv", "BF16", {down, across}, raw(halves)},
          f32("w_scale", {down, 1, across, 1}, scales)}) {
      es::checkpoint model = only({{"w", "F8_E4M3", {rows, dim}, std::string(rows * dim, '8')}, scale});
      const es::matrix_source source = model.matrix("w");
      BOOST_TEST(model.tables() == std::vector<std::string>{"w"});
      BOOST_TEST(source.format.name.starts_with(precision), source.format.name);
      CHECK_BITS(values_of(source, 1), floats(expected.begin() + static_cast<std::ptrdiff_t>(dim), expected.end()));
      if (precision != "fp32") CHECK_BITS(gathered(source, run_of(0, rows)), expected);
    }
  };
  check(2, 256, 1, 128, "fp8_e4m3_fp32_128");
  check(300, 200, 128, 128, "fp8_e4m3_fp32_128");
  check(130, 100, 128, 128, "fp8_e4m3_");
  check(3, 700, 4, 256, "fp8_e4m3_fp32_128");
  check(5, 131, 2, 64, "fp8_e4m3_fp32_32");
  check(4, 8, 2, 4, "fp32");
  CHECK_FAILS(check(6, 48, 4, 32, ""), size_mismatch, "weight_block_size");
  write_file(*this / "config.json", R"({"quantization_config": {"weight_block_size": [4, 96]}})");
  check(6, 192, 4, 96, "fp8_e4m3_fp32_32");
}

BOOST_FIXTURE_TEST_CASE(fp8_without_a_scale_must_be_said_to_have_none, model_folder) {
  es::checkpoint model = only({{"w", "F8_E4M3", {2, 1}, "\x38\xc0"}});
  CHECK_FAILS(model.matrix("w"), not_found, "--scale none");
  CHECK_BITS(gathered(model.matrix("w", es::no_scale), {1, 0}), {-2, 1});
  CHECK_BITS(gathered(model.matrix<es::fp8_e4m3<es::ue8m0, 32>>("w", es::no_scale), {1, 0}), {-2, 1});
}

BOOST_FIXTURE_TEST_CASE(codes_are_not_read_without_a_scale_that_is_in_another_file, model_folder) {
  save("model-00001-of-00002.safetensors", {{"w", "I8", {1, 1}, "\x03"}});
  save("model-00002-of-00002.safetensors", {f32("w_scale", {1}, {2})});
  CHECK_FAILS(es::checkpoint(*this / "model-00001-of-00002.safetensors").matrix("w"), not_found, "folder");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("w")), {6});
}

BOOST_FIXTURE_TEST_CASE(signed_bytes_heed_scales_and_shifts_under_other_names, model_folder) {
  const tensor codes{"e.weight", "I8", {2, 1}, "\x01\x02"};
  const auto beside = [](const char* name) { return f32(name, {2}, {3, 4}); };
  for (const char* name : {"e.step", "e.weight_s", "e_row_scale", "scales", "e.weight_quantizer._amax"})
    CHECK_FAILS(only({codes, beside(name)}).matrix("e.weight"), invalid_argument, name);
  CHECK_BITS(values_of(only({codes, beside("e.bias"), beside("e_norm.scale"), beside("f.step")}).matrix("e.weight")),
             {1, 2});
  for (const char* name : {"e.bias", "e.zero", "e.shift"})
    CHECK_FAILS(only({codes, beside("e.scale"), beside(name)}).matrix("e.weight"), unsupported, name);
  CHECK_BITS(values_of(only({codes, beside("e.weight_scale"), beside("e.bias")}).matrix("e.weight")), {3, 8});
  CHECK_BITS(values_of(only({codes, beside("e._w_scale"), beside("e._w_zero_point")}).matrix("e.weight", "e._w_scale")),
             {-6, -8});
}

BOOST_FIXTURE_TEST_CASE(blocks_within_layers_or_rows_follow_the_same_rules, model_folder) {
  const auto ones = [](const std::vector<std::size_t>& shape) {
    return tensor{"w", "F8_E4M3", shape, std::string(384, '8')};
  };
  const auto runs_of = [](std::size_t length) {
    floats values;
    for (const float scale : {1.0F, 2.0F, 3.0F, 4.0F}) values.insert(values.end(), length, scale);
    return values;
  };
  // Two blocks of FP8 in 192 columns are 128 and 64 wide, unless the configuration says otherwise.
  es::checkpoint layered = only({ones({1, 2, 192}), f32("w_scale", {1, 2, 2}, {1, 2, 3, 4})});
  CHECK_FAILS(layered.matrix("w"), size_mismatch, "blocks of 128", "layer of 192");
  write_file(*this / "config.json", R"({"quantization_config": {"weight_block_size": [128, 96]}})");
  CHECK_BITS(values_of(layered.matrix("w")), runs_of(96));
  CHECK_BITS(values_of(only({ones({2, 192}), f32("w_scale", {2, 2}, {1, 2, 3, 4})}).matrix("w")), runs_of(96));

  es::checkpoint ragged =
      only({{"w", "F8_E4M3", {1, 2, 200}, std::string(400, '8')}, f32("w_scale", {1, 2, 2}, {1, 2, 3, 4})});
  CHECK_FAILS((ragged.matrix<es::fp8_e4m3<float, 128>>("w")), size_mismatch, "layer of 200");
  // These blocks are not the configuration's, so it says nothing of their width.
  CHECK_FAILS(only({{"w", "I8", {4, 192}, std::string(768, '8')}, f32("w_scale", {2, 2}, {1, 2, 3, 4})}).matrix("w"),
              size_mismatch, "weight_block_size");
}

BOOST_FIXTURE_TEST_CASE(a_state_dict_applies_the_scales_of_its_tables, model_folder) {
  only({{"embedding_bags.t.weight", "I8", {2, 1}, "\x01\xfe"}, f32("embedding_bags.t.weight_scale", {2, 1}, {3, 4})});
  CHECK_BITS(values_of(es::open_state_dict(path())[0].source), {3, -8});
}

BOOST_FIXTURE_TEST_CASE(blocks_are_heeded_however_the_configuration_states_them, model_folder) {
  for (const char* config :
       {R"({"compression_config": {"config_groups": {"g": {"weights": {"group_size": 3}}}}})",
        R"({"quantization_config": {"config_groups": {"g": {"weights": {"block_structure": "2x3"}}}}})"}) {
    write_file(*this / "config.json", config);
    CHECK_BITS(values_of(only({{"w", "F8_E4M3", {1, 4}, "8888"}, f32("w_scale", {1, 2}, {1, 2})}).matrix("w")),
               {1, 1, 1, 2});
  }
}

BOOST_FIXTURE_TEST_CASE(as_many_blocks_as_pieces_are_not_taken_for_the_pieces, model_folder) {
  const auto opened = [this](std::size_t first_rows) {
    return values_of(only({{"e.0.weight", "F8_E4M3", {first_rows, 1}, std::string(first_rows, '8')},
                           {"e.1.weight", "F8_E4M3", {4 - first_rows, 1}, std::string(4 - first_rows, '8')},
                           f32("e.weight_scale", {2, 1}, {1, 2})})
                         .matrix("e.{}.weight"));
  };
  CHECK_BITS(opened(3), {1, 1, 1, 2});
  write_file(*this / "config.json", R"({"quantization_config": {"weight_block_size": [2, 2]}})");
  CHECK_BITS(opened(2), {1, 1, 2, 2});
  CHECK_FAILS(opened(3), size_mismatch, "each piece", "config.json");
}

BOOST_FIXTURE_TEST_CASE(no_zero_point_is_lost_or_misplaced, model_folder) {
  const tensor codes{"e.weight", "I8", {1, 1}, "\x05"};
  const auto beside = [&](const std::string& name) {
    return values_of(only({codes, f32("s_scale", {}, {2}), f32(name, {}, {1})}).matrix("e.weight", "s_scale"));
  };
  CHECK_BITS(beside("s_zero_points"), {8});
  for (const char* name : {"s_biases", "s_qzeros"}) CHECK_FAILS(beside(name), unsupported, name);

  CHECK_FAILS(
      only({{"w", "I8", {1, 2, 2}, "1234"}, f32("w_scale", {1, 2, 1}, {1, 2}), f32("w_zero_point", {1, 1, 2}, {1, 2})})
          .matrix("w"),
      size_mismatch, "w_zero_point");

  const std::string first = "model-00001-of-00002.safetensors", second = "model-00002-of-00002.safetensors";
  save(first, {codes, f32("e.weight_scale", {}, {2})});
  save(second, {f32("e.bias", {1}, {1})});
  CHECK_BITS(values_of(es::checkpoint(*this / first).matrix("e.weight")), {10});
  save(second, {f32("e.weight_zero_point", {}, {1})});
  CHECK_FAILS(es::checkpoint(*this / first).matrix("e.weight"), not_found, "e.weight_zero_point", "open their folder");

  std::filesystem::remove(*this / second);
  const auto configured = [&, this](const char* is_symmetric) {
    write_file(*this / "config.json",
               es::detail::concat(R"({"quantization_config": {"config_groups": {"g": )",
                                  R"({"targets": ["e"], "weights": {"symmetric": )", is_symmetric, "}}}}}"));
    return values_of(es::checkpoint(*this / first).matrix("e.weight"));
  };
  CHECK_BITS(configured("true"), {10});
  CHECK_FAILS(configured("false"), not_found, "no zero point");
  save("codes.safetensors", {{"e.weight", "I8", {1, 1}, "\3"}});
  CHECK_FAILS(es::checkpoint(*this / "codes.safetensors").matrix("e.weight"), not_found, "its scale may be in another");
}

BOOST_FIXTURE_TEST_CASE(a_companion_of_floats_is_found_in_the_next_file, model_folder) {
  const std::string first = "model-00001-of-00002.safetensors";
  const auto beside = [&, this](const std::string& name, const std::string& other) {
    save(first, {f32(name, {2, 2}, {1, 2, 3, 4})});
    save("model-00002-of-00002.safetensors", {f32(other, {2}, {1, 0})});
    return values_of(es::checkpoint(*this / first).matrix(name));
  };
  CHECK_BITS(beside("e.weight", "e.bias"), {1, 2, 3, 4});
  CHECK_BITS(beside("weight", "norm.weight"), {1, 2, 3, 4});
  CHECK_FAILS(beside("e.weight_orig", "e.weight_mask"), unsupported, "e.weight_mask");
  CHECK_FAILS(beside("e.base_layer.weight", "e.lora_embedding_A.default"), unsupported, "lora_embedding_A");
}

BOOST_FIXTURE_TEST_CASE(blocks_are_not_inferred_from_some_of_the_pieces, model_folder) {
  const auto piece = [](const char* name) { return tensor{name, "F8_E4M3", {3, 1}, "888"}; };
  save("model-00001-of-00002.safetensors",
       {piece("e.0.weight"), piece("e.1.weight"), f32("e.weight_scale", {3, 1}, {1, 2, 3})});
  CHECK_FAILS(es::checkpoint(path()).matrix("e.{}.weight"), not_found, "may be in other files");
  save("model-00002-of-00002.safetensors", {tensor{"e.2.weight", "F8_E4M3", {6, 1}, "888888"}});
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("e.{}.weight")), {1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3, 3});
}

BOOST_FIXTURE_TEST_CASE(the_scales_of_rows_are_not_taken_for_blocks_of_columns, model_folder) {
  const tensor codes{"w", "F8_E4M3", {4, 8}, std::string(32, '8')};
  CHECK_FAILS(only({codes, f32("w_scale", {1, 4}, {1, 2, 3, 4})}).matrix("w"), size_mismatch, "shape [4, 1]");
}

BOOST_FIXTURE_TEST_CASE(tied_codes_have_their_scale_under_either_name, model_folder) {
  es::checkpoint model = only({{"head.weight", "I8", {2, 1}, "\x01\x02"}, f32("e.weight_scale", {2, 1}, {3, 4})},
                              {{"e.weight", "head.weight"}});
  for (const char* name : {"e.weight", "head.weight"}) CHECK_BITS(values_of(model.matrix(name)), {3, 8});
  BOOST_TEST(model.tables() == std::vector<std::string>{"head.weight"});
}

BOOST_FIXTURE_TEST_CASE(a_link_has_the_configuration_of_its_target, model_folder) {
  std::filesystem::create_directory(*this / "v3");
  save("v3/model.safetensors", {{"w", "F8_E4M3", {4, 1}, "8888"}, f32("w_scale", {2, 1}, {1, 2})});
  write_file(*this / "v3/config.json", R"({"quantization_config": {"weight_block_size": [3, 3]}})");
  std::filesystem::create_symlink("v3/model.safetensors", *this / "current.safetensors");
  CHECK_BITS(values_of(es::checkpoint(*this / "current.safetensors").matrix("w")), {1, 1, 1, 2});
  save("v3/model.safetensors", {{"w", "I8", {1, 1}, "\3"}, {"w_scale", "BF16", {1, 1}, "\x81\x3f"}});
  write_file(*this / "v3/config.json", R"({"quantization_config": {"quant_method": "compressed-tensors"}})");
  // 3 * 129 / 128, rounded to BF16.
  CHECK_BITS(values_of(es::checkpoint(*this / "current.safetensors").matrix("w")), {3.03125F});
}

BOOST_FIXTURE_TEST_CASE(codes_are_not_taken_for_values_beside_a_module_or_list_of_scales, model_folder) {
  const std::pair<const char*, const char*> names[] = {
      {"e.weight", "e_scale.weight"},        {"e.weight", "e.scale.weight"}, {"m.e_q.weight", "m.e_scale.weight"},
      {"e.codes.weight", "e.scales.weight"}, {"e.shards.0", "e.scales.0"},   {"codes.users", "scales.users"}};
  for (const auto& both : names) {
    const char *name = both.first, *scale = both.second;
    const tensor codes{name, "I8", {2, 1}, "\3\5"};
    es::checkpoint model = only({codes, f32(scale, {2, 1}, {2, 3})});
    CHECK_FAILS(model.matrix(name), invalid_argument, scale, "may be its scale");
    CHECK_BITS(values_of(model.matrix(name, scale)), {6, 15});
  }
  CHECK_BITS(
      values_of(only({{"e.weight", "I8", {2, 1}, "\3\5"}, f32("scale.weight", {3}, floats(3))}).matrix("e.weight")),
      {3, 5});
}

BOOST_FIXTURE_TEST_CASE(codes_are_not_taken_for_values_beside_a_name_that_starts_with_scale, model_folder) {
  for (const std::string module : {"e.", ""}) {
    const tensor codes{module + "weight", "I8", {2, 1}, "\1\2"};
    for (const char* member : {"scale_weight", "scale_factor", "scaler", "scale_bias"}) {
      const tensor scale = f32(module + member, {2}, {3, 4});
      CHECK_FAILS(only({codes, scale}).matrix(codes.name), invalid_argument, scale.name, "may be its scale");
      CHECK_BITS(values_of(es::checkpoint(path()).matrix(codes.name, scale.name)), {3, 8});
    }
    CHECK_BITS(values_of(only({codes, f32(module + "scale_input", {}, {3})}).matrix(codes.name)), {1, 2});
  }
}

BOOST_FIXTURE_TEST_CASE(fp8_codes_beside_a_bias_need_their_scale_named, model_folder) {
  const tensor codes{"e.weight", "F8_E4M3", {2, 1}, "88"}, bias = f32("e.bias", {2}, {5, 6});
  CHECK_FAILS(only({codes, f32("e.scale", {2}, {3, 4}), bias}).matrix("e.weight"), unsupported, "e.bias");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("e.weight", "e.scale")), {3, 4});
  CHECK_BITS(values_of(only({codes, f32("e.weight_scale", {2}, {3, 4}), bias}).matrix("e.weight")), {3, 4});
}

BOOST_FIXTURE_TEST_CASE(signed_bytes_that_hold_two_codes_each_are_refused, model_folder) {
  const auto opened = [this](const std::string& settings, int width) {
    write_file(*this / "config.json",
               es::detail::concat(R"({"hidden_size": )", width, R"(, "quantization_config": )", settings, "}"));
    return values_of(only({{"e.weight", "I8", {1, 2}, "\1\2"}, f32("e.weight_scale", {}, {3})}).matrix("e.weight"));
  };
  for (const char* settings : {R"({"bits": 4})", R"({"config_groups": {"g": {"weights": {"num_bits": 4}}}})",
                               R"(null, "quantization_bit": 4)"}) {
    CHECK_FAILS(opened(settings, 4), unsupported, "several codes");
    CHECK_BITS(opened(settings, 2), {3, 6});
  }
  CHECK_BITS(opened(R"({"bits": 8})", 4), {3, 6});
}

BOOST_FIXTURE_TEST_CASE(swizzled_mx_scales_are_refused, model_folder) {
  const auto opened = [this](std::size_t rows, std::size_t down, std::size_t across) {
    return only({{"w", "F8_E4M3", {rows, 256}, std::string(rows * 256, '8')},
                 {"w_scale", "F8_E8M0", {down, across}, std::string(down * across, '\x7f')}})
        .matrix("w");
  };
  CHECK_FAILS(opened(256, 64, 32), size_mismatch, "w_scale", "swizzled");
  CHECK_FAILS(opened(32, 32, 32), size_mismatch, "w_scale", "swizzled");
  CHECK_BITS(gathered(opened(32, 32, 8), {31}), floats(256, 1));
}

BOOST_FIXTURE_TEST_CASE(codes_that_are_saved_in_tiles_are_refused, model_folder) {
  const auto opened = [this](char format, const std::string& scale) {
    return values_of(only({{"e.weight", "I8", {2, 1}, "\x01\x02"},
                           f32("e.SCB", {2}, {127, 254}),
                           {"e.weight_format", "U8", {}, std::string(1, format)}})
                         .matrix("e.weight", scale));
  };
  CHECK_BITS(opened(0, ""), {1, 4});
  CHECK_FAILS(opened(2, ""), unsupported, "e.weight_format", "tiles");
  CHECK_FAILS(opened(3, "e.SCB"), unsupported, "e.weight_format", "tiles");
  CHECK_BITS(opened(3, es::no_scale), {1, 2});
}

BOOST_FIXTURE_TEST_CASE(a_table_takes_the_groups_of_its_own_module, model_folder) {
  const auto configure = [this](const char* first, const char* second, int size = 80) {
    nlohmann::json groups;
    groups["group_0"] = {{"targets", {first}}, {"weights", {{"group_size", 128}}}};
    groups["group_1"] = {{"targets", {second}}, {"weights", {{"group_size", size}}}};
    write_file(*this / "config.json", R"({"quantization_config": {"config_groups": )" + groups.dump() + "}}");
  };
  const auto cut_at = [](std::size_t column) {
    floats values(column, 1);
    values.resize(160, 2);
    return values;
  };
  for (const tensor& codes : {tensor{"emb.weight", "I8", {1, 160}, std::string(160, '\1')},
                              tensor{"emb.weight", "F8_E4M3", {1, 160}, std::string(160, '8')}}) {
    es::checkpoint model = only({codes, f32("emb.weight_scale", {1, 2}, {1, 2})}, {{"head.weight", "emb.weight"}});
    configure("Linear", "emb");
    for (const char* name : {"emb.weight", "head.weight"}) CHECK_BITS(values_of(model.matrix(name)), cut_at(80));
    configure("lin", "Embedding");
    CHECK_BITS(values_of(model.matrix("emb.weight")), cut_at(80));
    configure("re:e.*", "Linear");
    CHECK_BITS(values_of(model.matrix("emb.weight")), cut_at(128));
    configure("Linear", "Embedding");
    CHECK_FAILS(model.matrix("emb.weight"), size_mismatch, "others fit too", "'emb'");
    configure("lin", "model.emb");
    CHECK_FAILS(model.matrix("emb.weight"), size_mismatch, "others fit too");
    configure("Linear", "emb", 32);
    CHECK_FAILS(model.matrix("emb.weight"), size_mismatch, "blocks of 1 by 32");
  }
  const auto in_128 = [this] { return es::checkpoint(path()).matrix<es::fp8_e4m3<float, 128>>("emb.weight"); };
  configure("Linear", "emb");
  CHECK_FAILS(in_128(), size_mismatch, "other groups");
  write_file(*this / "config.json", "not JSON");
  CHECK_BITS(values_of(in_128()), cut_at(128));

  configure("Linear", "emb");
  es::checkpoint pieces = only({{"emb.shard_0.weight", "I8", {1, 160}, std::string(160, '\1')},
                                f32("emb.shard_0.weight_scale", {1, 2}, {1, 2})});
  for (const char* name : {"emb.shard_{}.weight", "emb.shard_0.weight"})
    CHECK_BITS(values_of(pieces.matrix(name)), cut_at(80));
}

BOOST_FIXTURE_TEST_CASE(scales_that_contradict_the_stated_blocks_are_refused, model_folder) {
  write_file(*this / "config.json", R"({"quantization_config": {"weight_block_size": [4, 4]}})");
  const auto opened = [this](std::size_t rows, std::size_t down, std::size_t across) {
    return values_of(only({{"w", "F8_E4M3", {rows, 8}, std::string(rows * 8, '8')},
                           f32("w_scale_inv", {down, across}, floats(down * across, 2))})
                         .matrix("w"));
  };
  for (const std::size_t rows : {8U, 16U}) {
    CHECK_FAILS(opened(rows, 2, 4), size_mismatch, "w_scale_inv", "4 by 4");
    for (const floats& values : {opened(rows, rows / 4, 2), opened(rows, rows, 1), opened(rows, 1, 1)})
      CHECK_BITS(values, floats(rows * 8, 2));
  }
}

BOOST_AUTO_TEST_SUITE_END()
