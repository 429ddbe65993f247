// Folders, indexes, tied names, dtypes and shapes.
#include <chrono>

#include "embshard/io/state_dict.hpp"
#include "io/model_folder.hpp"

BOOST_AUTO_TEST_SUITE(io_checkpoint)
using namespace testing;
using namespace testing::checkpoints;

BOOST_FIXTURE_TEST_CASE(a_bad_folder_or_index_is_explained, model_folder) {
  CHECK_FAILS(es::checkpoint(path()), not_found, "no *.safetensors");
  save("a.safetensors", {{"t", "F32", {1, 1}, raw(floats{1})}});
  save("b.safetensors", {{"t", "F32", {1, 1}, raw(floats{2})}});
  CHECK_FAILS(es::checkpoint(path()), bad_file, "a.safetensors", "b.safetensors", "'t'");
  save_index("note\n");
  CHECK_FAILS(es::checkpoint(path()), bad_file, "not JSON", "line 1");
  for (const char* outside : {"../a.safetensors", "/a.safetensors", ""}) {
    index["weight_map"]["t"] = outside;
    save_index();
    CHECK_FAILS(es::checkpoint(path()), bad_file, "own folder", "'t'");
  }
  index = {1, 2};
  save_index();
  CHECK_FAILS(es::checkpoint(path()), bad_file, "no weight_map");
}

BOOST_FIXTURE_TEST_CASE(a_tied_name_stands_for_the_tensor_that_was_saved, model_folder) {
  const std::string first = "embedding_bags.a.weight", second = "embedding_bags.b.weight";
  es::checkpoint model = only({f32(first, {4, 2}, four_rows())}, {{second, first}, {"note", "text"}});
  CHECK_BITS(values_of(model.matrix(second)), four_rows());
  CHECK_BITS(values_of(model.file_of(second).matrix(second)), four_rows());
  BOOST_TEST(model.tables() == std::vector{first});
  BOOST_TEST(es::open_state_dict(path()).size() == 2U);
  CHECK_FAILS(model.matrix("note"), not_found, "no tensor");

  only({{"a.weight", "I8", {1, 1}, "\x03"}, f32("a.weight_scale", {}, {2})});
  index = {{"weight_map", {{"a.weight", "model.safetensors"}, {"a.weight_scale", "model.safetensors"}}},
           {"metadata", {{"b.weight", "a.weight"}}}};
  save_index();
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("b.weight")), {6});
}

BOOST_FIXTURE_TEST_CASE(tie_word_embeddings_ties_the_head_to_the_tokens, model_folder) {
  const std::string tokens = "model.embed_tokens.weight", head = "lm_head.weight";
  write_file(*this / "config.json", R"({"tie_word_embeddings": false})");
  CHECK_FAILS(only({f32(tokens, {4, 2}, four_rows())}).matrix(head), not_found, tokens);
  write_file(*this / "config.json", R"({"limit": Infinity, "text_config": {"tie_word_embeddings": true}})");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix(head)), four_rows());
  CHECK_FAILS(es::checkpoint(path()).matrix("vision.embed_tokens.weight"), not_found, tokens);
  CHECK_BITS(values_of(only({f32(head, {4, 2}, four_rows())}).matrix(tokens)), four_rows());
  CHECK_BITS(values_of(only({f32(head, {1, 1}, {7}), f32(tokens, {1, 1}, {8})}).matrix(head)), {7});
  CHECK_FAILS(only({f32(tokens, {1, 1}, {7}), f32(head + "._data", {1, 1}, {8})}).matrix(head), not_found, "_data");
  const tensor trained = f32("model.embed_tokens.modules_to_save.default.weight", {1, 1}, {8});
  CHECK_FAILS(only({f32(head, {1, 1}, {7}), trained}).matrix(tokens), not_found, trained.name);
  save("adapter_model.safetensors", {f32(head, {1, 1}, {7})});
  CHECK_FAILS(es::checkpoint(*this / "adapter_model.safetensors").matrix(tokens), not_found, tokens);
  std::filesystem::remove(*this / "adapter_model.safetensors");

  only({f32(head, {1, 1}, {7})});
  const std::string second = *this / "model-00002-of-00002.safetensors";
  std::filesystem::rename(*this / "model.safetensors", second);
  CHECK_FAILS(es::checkpoint(second).matrix(tokens), not_found, tokens, "open the folder");
}

BOOST_FIXTURE_TEST_CASE(a_table_may_be_f64_or_have_three_dimensions, model_folder) {
  es::checkpoint model = only({{"wide", "F64", {2, 1}, raw(std::vector<double>{0.1, -2})},
                               {"huge", "F64", {2, 1}, raw(std::vector<double>{1, 1e300})},
                               f32("deep", {2, 2, 2}, four_rows()),
                               f32("deeper", {2, 2, 2, 1}, four_rows()),
                               {"fp8", "F8_E4M3", {2, 2, 2}, "88888888"},
                               f32("fp8_scale", {2, 2, 1}, {1, 2, 3, 4}),
                               {"e5m2", "F8_E5M2", {1, 2}, "\x3c\xc2"},
                               f32("e5m2_scale", {1}, {2})});
  CHECK_BITS(values_of(model.matrix("wide")), {0.1F, -2});
  CHECK_FAILS(values_of(model.matrix("huge")), bad_value, "row 1");
  CHECK_BITS(gathered(model.matrix("deep"), {1}), {3, 30, 4, 40});
  CHECK_FAILS(model.matrix("deeper"), size_mismatch, "[2, 2, 2, 1]");
  CHECK_BITS(values_of(model.matrix("fp8")), {1, 1, 2, 2, 3, 3, 4, 4});
  CHECK_BITS(values_of(model.matrix("e5m2")), {2, -6});
}

BOOST_FIXTURE_TEST_CASE(an_index_that_no_longer_matches_its_folder_is_not_believed, model_folder) {
  const auto opened = [this](const std::string& name) { return values_of(es::checkpoint(path()).matrix(name)); };
  const std::string shard = "model-00001-of-00001.safetensors", newer = "model-00001-of-00002.safetensors";
  save(shard, {f32("t.0", {1, 1}, {1})});
  write_file(*this / "upper.JSON", index.dump());
  CHECK_BITS(values_of(es::checkpoint(*this / "upper.JSON").matrix("t.0")), {1});
  save_index();
  save(shard, {f32("other", {1, 1}, {1})});
  CHECK_FAILS(opened("t.0"), bad_file, "out of date", "no tensor 't.0'");
  save(shard, {{"t.0", "I8", {1, 1}, "\x01"}, f32("t.0_scale", {}, {2})});
  CHECK_FAILS(opened("t.0"), bad_file, "out of date", "t.0_scale");
  save(shard, {f32("t.0", {1, 1}, {1})});
  save("more.safetensors", {f32("t.1", {1, 1}, {2})});
  CHECK_FAILS(opened("t.{}"), bad_file, "out of date", "'t.1'");

  save(newer, {f32("t.0", {1, 1}, {9})});
  const auto indexed = std::filesystem::last_write_time(*this / "model.safetensors.index.json");
  std::filesystem::last_write_time(*this / newer, indexed + std::chrono::hours(1));
  CHECK_FAILS(opened("t.0"), bad_file, "out of date", newer);
  std::filesystem::last_write_time(*this / newer, indexed - std::chrono::hours(1));
  CHECK_BITS(opened("t.0"), {1});

  save("model.safetensors", {f32("t.0", {1, 1}, {9})});
  CHECK_FAILS(opened("t.0"), bad_file, "out of date", "model.safetensors'");
  std::filesystem::remove(*this / shard);
  CHECK_BITS(opened("t.0"), {9});
}

BOOST_FIXTURE_TEST_CASE(some_of_a_models_files_do_not_pass_for_all, model_folder) {
  const std::string first = "model-00001-of-00002.safetensors";
  save(first,
       {{"q.weight", "I8", {1, 1}, "\x03"}, f32("p.0", {1, 1}, {1}), f32("embedding_bags.a.weight", {1, 1}, {1})});
  const auto is_warned = [](const std::string& model) {
    return es::read_state_dict(model).warnings.at(0).find("only part") != std::string::npos;
  };
  CHECK_FAILS(es::checkpoint(path()).matrix("q.weight"), not_found, "folder");
  CHECK_BITS(values_of(es::checkpoint(*this / first).matrix("p.{}")), {1});
  BOOST_TEST(is_warned(path()));
  save("model-00002-of-00002.safetensors", {f32("p.1", {1, 1}, {2})});
  CHECK_FAILS(es::checkpoint(*this / first).matrix("p.{}"), not_found, "'p.1'", "folder");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("q.weight")), {3});
  BOOST_TEST((is_warned(*this / first) && !is_warned(path())));
}

BOOST_AUTO_TEST_SUITE_END()
