// Tensors other than scales that change a table's rows.
#include <set>

#include "embshard/detail/load/file_read.hpp"
#include "embshard/io/state_dict.hpp"
#include "io/model_folder.hpp"

BOOST_AUTO_TEST_SUITE(io_checkpoint_companions)
using namespace testing;
using namespace testing::checkpoints;

BOOST_FIXTURE_TEST_CASE(the_weights_and_the_mapping_of_model2vec_are_applied, model_folder) {
  const tensor table = f32("embeddings", {4, 2}, four_rows()),
               weights{"weights", "F64", {4}, raw(std::vector<double>{2, 1, 1, 0.5})};
  const auto mapping = [](const ids& rows) { return tensor{"mapping", "I64", {rows.size()}, raw(rows)}; };
  es::checkpoint model = only({table, weights});
  BOOST_TEST(model.tables() == std::vector<std::string>{"embeddings"});
  CHECK_BITS(values_of(model.matrix("embeddings")), {2, 20, 2, 20, 3, 30, 2, 20});
  CHECK_BITS(values_of(model.file_of("embeddings").matrix("embeddings"), 2), {3, 30, 2, 20});
  CHECK_BITS(values_of(model.matrix("embeddings", es::no_scale)), four_rows());
  CHECK_FAILS(model.matrix<es::fp32>("embeddings", 2), unsupported, "'weights'");
  CHECK_BITS(values_of(only({table, mapping({3, 3, 0, 1, 2})}).matrix("embeddings"), 1), {4, 40, 1, 10, 2, 20, 3, 30});
  CHECK_BITS(values_of(only({table, weights, mapping({3, 0, 0, 1})}).matrix("embeddings")),
             {8, 80, 1, 10, 1, 10, 1, 10});
  CHECK_FAILS(only({table, mapping({4})}).matrix("embeddings"), bad_value, "row 4");
  CHECK_FAILS(only({table, weights, mapping({0})}).matrix("embeddings"), size_mismatch, "'weights'");
}

BOOST_FIXTURE_TEST_CASE(a_companion_that_cannot_be_applied_is_refused, model_folder) {
  const tensor plain = f32("e.weight", {2, 1}, {1, 2}), codes{"e.weight", "I8", {2, 1}, "\x01\x02"};
  for (const char* name : {"e.weight_scale", "e.scales", "e.weights", "e.weight.absmax"}) {
    CHECK_FAILS(only({plain, f32(name, {2}, {3, 4})}).matrix("e.weight"), unsupported, name, "--scale none");
    CHECK_BITS(values_of(es::checkpoint(path()).matrix("e.weight", "none")), {1, 2});
  }
  for (const char* name : {"e.zeros", "e.absmax", "e.biases", "e.weight_scale_2"})
    CHECK_FAILS(only({codes, f32("e.scales", {}, {2}), f32(name, {2}, {3, 4})}).matrix("e.weight"), unsupported, name);
  CHECK_FAILS(only({plain, {"e.mapping", "I64", {1}, raw(ids{1})}}).matrix("e.weight"), unsupported, "e.mapping");
  CHECK_BITS(values_of(es::safetensors_file(*this / "model.safetensors").matrix("e.weight")), {1, 2});
  CHECK_FAILS(only({codes, f32("e.row_scale", {2}, {3, 4})}).matrix("e.weight"), invalid_argument, "e.row_scale");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("e.weight", "e.row_scale")), {3, 8});
  CHECK_FAILS(only({f32("e.base_layer.weight", {1, 1}, {1}), f32("e.lora_embedding_A", {1, 1}, {1})})
                  .matrix("e.base_layer.weight"),
              unsupported, "lora_embedding_A");
  // These are about something else.
  CHECK_BITS(values_of(only({plain, f32("e.bias", {2}, {3, 4}), f32("e.input_scale", {}, {3}), f32("scale", {}, {3})})
                           .matrix("e.weight")),
             {1, 2});
}

BOOST_FIXTURE_TEST_CASE(the_raw_weight_of_a_wrapped_module_is_refused, model_folder) {
  const auto check_refused = [this](const char* name, const char* other) {
    CHECK_FAILS(only({f32(name, {1, 1}, {1}), f32(other, {1}, {1})}).matrix(name), unsupported, other);
  };
  check_refused("e.base_layer.weight", "e.trainable_tokens_delta.default");
  check_refused("weight_orig", "weight_u");
  check_refused("parametrizations.weight.original", "parametrizations.weight.0._u");
}

BOOST_FIXTURE_TEST_CASE(one_table_heeds_the_companions_that_a_state_dict_does, model_folder) {
  const std::string module = "embedding_bags.t.";
  const tensor table = f32(module + "weight", {2, 1}, {1, 2});
  for (const tensor& other : {f32(module + "lora_A", {1, 2}, {3, 4}), f32(module + "lora_embedding_B.x", {1, 1}, {3}),
                              f32(module + "trainable_tokens_delta.x", {1, 1}, {3}),
                              f32(module + "mask", {2, 1}, {0, 1}), f32(module + "row_scale", {2}, {3, 4}),
                              tensor{module + "index_remappings_array", "I64", {3}, raw(ids{1, -1, 0})}}) {
    CHECK_FAILS(only({table, other}).matrix(table.name), unsupported, other.name);
    CHECK_FAILS(es::read_state_dict(path()), unsupported, other.name);
    CHECK_BITS(values_of(es::checkpoint(path()).matrix(table.name, es::no_scale)), {1, 2});
  }
  CHECK_BITS(values_of(only({table, f32(module + "mask_token", {1}, {3})}).matrix(table.name)), {1, 2});
  const tensor bare = f32("weight", {2, 1}, {1, 2});
  CHECK_FAILS(only({bare, f32("lora_A", {1, 2}, {3, 4})}).matrix("weight"), unsupported, "lora_A");
  CHECK_BITS(values_of(only({bare, f32("per_sample_weights", {2}, {3, 4})}).matrix("weight")), {1, 2});
}

// Stored shards are reused while the files that their source names are unchanged.
BOOST_FIXTURE_TEST_CASE(a_source_names_the_files_of_its_companions, model_folder) {
  save("codes.safetensors", {{"fp8", "F8_E4M3", {2, 1}, "88"},
                             {"i8", "I8", {2, 1}, "88"},
                             {"e5m2", "F8_E5M2", {2, 1}, "88"},
                             f32("embeddings", {1, 1}, {1})});
  save("more.safetensors",
       {f32("fp8_scale", {}, {2}), f32("i8_scale", {}, {2}), f32("e5m2_scale", {}, {2}), f32("weights", {1}, {2})});
  for (const char* name : {"fp8", "i8", "e5m2", "embeddings"}) {
    const es::matrix_source source = es::checkpoint(path()).matrix(name);
    const auto* read = source.read.target<es::detail::file_read>();
    BOOST_REQUIRE(read != nullptr);
    std::set<std::string> paths;
    for (const auto& file : read->files) paths.insert(file->path());
    BOOST_TEST((paths == std::set<std::string>{*this / "codes.safetensors", *this / "more.safetensors"}), name);
  }
}

BOOST_FIXTURE_TEST_CASE(float_weights_that_are_fake_quantized_are_refused, model_folder) {
  for (const char* member : {"weight_fake_quant.scale", "weight_quantizer._amax"}) {
    for (const char* module : {"", "embedding_bags.t."}) {
      const tensor table = f32(es::detail::concat(module, "weight"), {2, 1}, {1, 2}),
                   scale = f32(es::detail::concat(module, member), {1}, {3});
      CHECK_FAILS(only({table, scale}).matrix(table.name), unsupported, member);
      CHECK_BITS(values_of(es::checkpoint(path()).matrix(table.name, es::no_scale)), {1, 2});
    }
    CHECK_FAILS(es::read_state_dict(path()), unsupported, member);
  }
  const tensor table = f32("e.weight", {2, 1}, {1, 2});
  for (const char* other : {"dense.weight_fake_quant.scale", "e.weight_quantized"})
    CHECK_BITS(values_of(only({table, f32(other, {2, 1}, {3, 4})}).matrix(table.name)), {1, 2});
}

BOOST_FIXTURE_TEST_CASE(a_norm_within_the_tables_module_is_refused, model_folder) {
  const tensor table = f32("emb.weight", {1, 2}, {1, 2});
  for (const char* name : {"emb.norm.weight", "emb.embed_norm.weight", "emb.eoi_embedding"})
    CHECK_FAILS(only({table, f32(name, {2}, {1, 1})}).matrix(table.name), unsupported, name);
  CHECK_FAILS(only({f32("weight", {1, 2}, {1, 2}), f32("norm.weight", {2}, {1, 1})}).matrix("weight"), unsupported,
              "norm");
  CHECK_BITS(values_of(only({table, f32("emb.bias", {2}, {1, 1})}).matrix(table.name)), {1, 2});
  CHECK_BITS(values_of(only({table, f32("norm.weight", {2}, {1, 1})}).matrix(table.name)), {1, 2});
}

BOOST_FIXTURE_TEST_CASE(codes_of_rotated_or_partial_rows_are_refused, model_folder) {
  const tensor codes{"e.weight", "I8", {2, 1}, "\3\5"}, scale = f32("e.weight_scale", {}, {2});
  const auto mark = [](const std::string& text) { return tensor{"e.comfy_quant", "U8", {text.size()}, text}; };
  const auto layers = [](const std::string& name) {
    return nlohmann::json{{"_quantization_metadata", R"({"layers": {")" + name + R"(": {"format": "mxfp8"}}})"}};
  };
  CHECK_BITS(values_of(only({codes, scale, mark(R"({"format": "int8_tensorwise", "convrot": false})")}, layers("other"))
                           .matrix(codes.name)),
             {6, 10});
  CHECK_FAILS(
      only({codes, scale, mark(R"({"format": "int8_tensorwise", "params": {"convrot": true}})")}).matrix(codes.name),
      unsupported, "'e.comfy_quant' says");
  CHECK_FAILS(only({codes, scale}, layers("e")).matrix(codes.name), unsupported, "metadata says");
  CHECK_FAILS(only({codes, scale, f32("e.svd_up", {2, 1}, {1, 1})}).matrix(codes.name), unsupported, "e.svd_up");
  write_file(*this / "config.json", R"({"quantization_config": {"modules": {"e": {"use_hadamard": true}}}})");
  CHECK_FAILS(only({codes, scale}).matrix(codes.name), unsupported, "config.json says");
  BOOST_TEST(only({{"e.weight", "U8", {2}, "ab"}, f32("e.scale", {2, 1}, {1, 1})}).tables() == std::vector{codes.name});
}

BOOST_FIXTURE_TEST_CASE(the_scales_of_nncf_and_keras_are_neither_lost_nor_misapplied, model_folder) {
  const std::string hook = "__nncf_hooks.post_hooks.m:e:weight__0.0._scale", keras = "e/embeddings";
  es::checkpoint hooked = only({{"m.e.weight", "I8", {1, 1}, "\3"}, f32(hook, {1, 1}, {2})});
  CHECK_FAILS(hooked.matrix("m.e.weight"), unsupported, hook);
  CHECK_BITS(values_of(hooked.matrix("m.e.weight", hook)), {6});
  CHECK_FAILS(only({{"a.m.e.weight", "I8", {1, 1}, "\3"}, f32("a." + hook, {1, 1}, {2})}).matrix("a.m.e.weight"),
              unsupported, hook);
  CHECK_FAILS(only({{"head.weight", "I8", {1, 1}, "\3"}, f32(hook, {1, 1}, {2})}, {{"m.e.weight", "head.weight"}})
                  .matrix("head.weight"),
              unsupported, hook);
  CHECK_FAILS(only({{keras, "I8", {1, 1}, "\3"}, f32(keras + "_scale", {1}, {2})}).matrix(keras), unsupported, "Keras");
}

BOOST_FIXTURE_TEST_CASE(the_masks_and_fake_quantizers_of_other_toolkits_are_refused, model_folder) {
  const tensor table = f32("e.weight", {2, 1}, {1, 2});
  for (const char* name :
       {"__nncf_hooks.post_hooks.e:weight__0.0.binary_mask", "__nncf_hooks.pre_hooks.e/embedding/0__1.0.scale",
        "e.weight_quant.tensor_quant.scaling_impl.value", "e.param_quantizers.weight.min"})
    CHECK_FAILS(only({table, f32(name, {1}, {3})}).matrix(table.name), unsupported, name);
  CHECK_BITS(
      values_of(only({table, f32("__nncf_hooks.post_hooks.fc:e:weight__0.0.scale", {1}, {3})}).matrix(table.name)),
      {1, 2});
}

BOOST_FIXTURE_TEST_CASE(an_adapter_of_any_kind_is_refused, model_folder) {
  const tensor table = f32("embeddings.t.base_layer.weight", {2, 1}, {1, 2});
  for (const char* name :
       {"embeddings.t.hira_embedding_A", "embeddings.t.oft_embedding_R.rotation", "embeddings.t.tinylora_P.default"}) {
    CHECK_FAILS(only({table, f32(name, {1, 1}, {3})}).matrix(table.name), unsupported, name);
    CHECK_FAILS(es::read_state_dict(path()), unsupported, name);
  }
  CHECK_BITS(values_of(only({table, f32("embeddings.t.base_layer.bias", {1}, {3}),
                             f32("embeddings.u.hira_embedding_A", {1, 1}, {3})})
                           .matrix(table.name)),
             {1, 2});
}

// The sparsifiers of torch.ao leave their masks out of the state dict.
BOOST_FIXTURE_TEST_CASE(the_input_of_a_parametrization_is_refused_even_alone, model_folder) {
  const tensor table = f32("e.parametrizations.weight.original", {2, 1}, {1, 2});
  CHECK_FAILS(only({table}).matrix(table.name), unsupported, "remove_parametrizations");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix(table.name, es::no_scale)), {1, 2});
  nlohmann::json config;
  config["tables"][0] = {{"name", "t"}, {"tensor", table.name}};
  write_file(*this / "tables.json", config.dump());
  CHECK_FAILS(es::read_state_dict(path(), *this / "tables.json"), unsupported, "ignored_tensors");
  config["ignored_tensors"][0] = "e.parametrizations";
  write_file(*this / "tables.json", config.dump());
  CHECK_BITS(values_of(es::open_state_dict(path(), *this / "tables.json")[0].source), {1, 2});
}

BOOST_FIXTURE_TEST_CASE(a_saved_rotation_is_refused_for_every_dtype, model_folder) {
  const std::string name = "embeddings.t.weight";
  const tensor rotation = f32("embeddings.t.u_output.weight", {2, 2}, {1, 1, 1, -1}), plain = f32(name, {1, 2}, {1, 2}),
               scale = f32(name + "_scale", {1}, {2});
  for (std::vector<tensor> tensors : {std::vector{plain}, std::vector{tensor{name, "I8", {1, 2}, "88"}, scale},
                                      std::vector{tensor{name, "F8_E4M3", {1, 2}, "88"}, scale}}) {
    tensors.push_back(rotation);
    CHECK_FAILS(only(tensors).matrix(name), unsupported, "u_output");
    write_file(*this / "tables.json", R"({"tables": [{"name": "t"}]})");
    CHECK_FAILS(es::read_state_dict(path(), *this / "tables.json"), unsupported, "u_output");
  }
  CHECK_FAILS(
      only({f32("embeddings.t.shard_0.weight", {1, 2}, {1, 2}), rotation}).matrix("embeddings.t.shard_{}.weight"),
      unsupported, "u_output");
  // These are ordinary layers.
  CHECK_BITS(values_of(only({plain, rotation, f32("embeddings.t.u_output.bias", {2}, {1, 1}),
                             f32("embeddings.t.to_output.weight", {1, 2}, {1, 1}),
                             f32("embeddings.t.mlp.to_output.weight", {2, 2}, {1, 1, 1, 1})})
                           .matrix(name)),
             {1, 2});
}

BOOST_FIXTURE_TEST_CASE(a_rotation_is_refused_where_the_configuration_is_sure_of_it, model_folder) {
  const std::string name = "model.embed_tokens.weight";
  es::checkpoint model = only({f32(name, {1, 2}, {1, 2}), f32("lm_head.weight", {1, 2}, {3, 4})});
  const auto configure = [this](const char* target, const char* location, const char* ignored = "lm_head") {
    nlohmann::json config;
    config["quantization_config"]["transform_config"]["config_groups"]["u"]["apply"][0] = {
        {"targets", {target}}, {"location", location}, {"ignore", {ignored}}};
    write_file(*this / "config.json", config.dump());
  };
  nlohmann::json tables;
  tables["tables"][0] = {{"name", "t"}, {"tensor", name}};
  write_file(*this / "tables.json", tables.dump());
  for (const char* target : {"Embedding", "model.embed_tokens", "re:.*tokens$"}) {
    configure(target, "output", "other");
    CHECK_FAILS(model.matrix(name), unsupported, "rotated", "model.embed_tokens.u_output.weight");
    CHECK_FAILS(es::read_state_dict(path(), *this / "tables.json"), unsupported, "rotated");
    CHECK_BITS(values_of(model.matrix(name, es::no_scale)), {1, 2});
    CHECK_BITS(values_of(model.matrix("lm_head.weight")), {3, 4});
  }
  tables["ignored_tensors"][0] = "model.embed_tokens.u_output";
  write_file(*this / "tables.json", tables.dump());
  CHECK_BITS(values_of(es::read_state_dict(path(), *this / "tables.json").tables.at(0).source), {1, 2});

  configure("Embedding", "weight_output");
  CHECK_BITS(values_of(model.matrix(name)), {1, 2});
  configure("Linear", "output");
  CHECK_BITS(values_of(model.matrix(name)), {1, 2});
  configure("Embedding", "output", "re:.*(tokens|head)");
  CHECK_BITS(values_of(model.matrix(name)), {1, 2});
  write_file(*this / "config.json", "transform_config: not JSON");
  CHECK_BITS(values_of(model.matrix(name)), {1, 2});
}

BOOST_FIXTURE_TEST_CASE(a_packed_weight_is_still_the_weight_of_its_module, model_folder) {
  const auto packed = [](const std::string& module) {
    return std::vector<tensor>{{module + "weight_packed", "U8", {1, 16}, std::string(16, '\x22')},
                               {module + "weight_scale", "U8", {1, 1}, "\x80"}};
  };
  only(packed("ec.embeddings.t."));
  BOOST_TEST(es::read_state_dict(path()).warnings.at(0).find("are summed") != std::string::npos);

  std::vector<tensor> tensors = packed("e.");
  tensors.push_back({"e.extra", "F8_E4M3", {1, 1}, "8"});
  CHECK_FAILS(only(tensors).matrix("e.extra"), not_found, "no scale");

  write_file(*this / "config.json", R"({"tie_word_embeddings": true})");
  for (const auto& [quantized, other] :
       {std::pair("model.embed_tokens.", "lm_head.weight"), std::pair("lm_head.", "model.embed_tokens.weight")}) {
    tensors = packed(quantized);
    tensors.push_back(f32(other, {1, 32}, floats(32)));
    const std::string name = std::string(quantized) + "weight";
    CHECK_FAILS(only(tensors).matrix(name), not_found, "weight_packed");
  }
}

BOOST_AUTO_TEST_SUITE_END()
