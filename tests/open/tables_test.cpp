#include "embshard/io/collection_file.hpp"
#include "embshard/open.hpp"
#include "io/model_folder.hpp"
#include "support/gguf_writer.hpp"

BOOST_AUTO_TEST_SUITE(open_tables)
using namespace testing;
using namespace testing::checkpoints;

using table_names = std::vector<std::string>;

table_names names_in(const es::model& opened) {
  table_names names;
  for (const es::model_table& table : opened.tables()) names.push_back(table.name());
  return names;
}

floats rows_in(const es::model_table& table, const ids& listed) {
  floats out(listed.size() * table.dim(), NAN);
  table.reader().gather(listed, out);
  return out;
}

tensor four(const std::string& name) { return f32(name, {4, 2}, four_rows()); }

BOOST_FIXTURE_TEST_CASE(every_container_opens_in_memory_and_in_place, model_folder) {
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (4, 2), }\n";
  write_file(*this / "t.npy", std::string("\x93NUMPY\1\0", 8) +
                                  gguf_writer::number(static_cast<std::uint16_t>(header.size())) + header +
                                  raw(four_rows()));
  write_file(*this / "t.gguf", gguf_writer{{{"t", 0, {4, 2}, raw(four_rows())}}}.contents());
  save("t.safetensors", {four("t")});
  save_index();
  es::save_table<es::fp32>(es::matrix("t", four_rows(), 2), *this / "t.embshard");
  es::save_collection({{es::matrix("t", four_rows(), 2)}}, *this / "saved");
  for (const char* name :
       {"t.npy", "t.gguf", "t.safetensors", "model.safetensors.index.json", "", "t.embshard", "saved"}) {
    BOOST_TEST_INFO_SCOPE(name);
    CHECK_BITS(rows_in(es::open(*this / name)["t"], {3, 0}), {4, 40, 1, 10});
    CHECK_BITS(rows_in(es::open(*this / name, {.ram = 0}).table(), {3, 0}), {4, 40, 1, 10});
    BOOST_TEST(es::open(*this / name, {.precision = "fp16"}).table().format().name == "fp16");
    CHECK_FAILS(es::open(*this / name, {.tensors = {"u"}}), not_found, "'t'");
  }
  CHECK_FAILS(es::open(*this / "missing"), not_found, "missing");
  CHECK_FAILS(es::open(*this / "t.npy", {.scale = "s"}), invalid_argument, "`scale`");
  CHECK_FAILS(es::open(*this / "t.gguf", {.config = "c"}), invalid_argument, "`config`");
}

BOOST_FIXTURE_TEST_CASE(dense_layers_are_left_out_unless_they_are_named, model_folder) {
  save("model.safetensors",
       {four("wte.weight"), four("items"), four("layers.3.ngram_table.weight"), four("h.0.attn.c_attn.weight"),
        four("lm_head.weight"), four("top.0.weight"), f32("top.0.bias", {4}, {1, 2, 3, 4})});
  const es::model opened = es::open(path());
  BOOST_TEST(names_in(opened) == (table_names{"items", "layers.3.ngram_table.weight", "wte.weight"}));
  CHECK_FAILS(opened["lm_head.weight"], not_found, "dense layer", "`tensors`");
  CHECK_FAILS(opened["wte"], not_found, "'wte.weight'");
  CHECK_FAILS(opened.table(), not_found, "3 tables");
  BOOST_TEST(names_in(es::open(path(), {.tensors = {"wte.weight", "lm_head.weight"}})) ==
             (table_names{"wte.weight", "lm_head.weight"}));
}

BOOST_FIXTURE_TEST_CASE(plain_matrices_have_no_known_order_until_they_are_named, model_folder) {
  for (const table_names& names : {table_names{"emb_l.2.weight", "emb_l.10.weight"},
                                   table_names{"query.embedding_bags.a.weight", "item.embedding_bags.a.weight"}}) {
    save("model.safetensors", {four(names[0]), four(names[1])});
    BOOST_TEST(es::open(path(), {.prints_warnings = false}).warnings().at(0).find("order") != std::string::npos);
    const es::model named = es::open(path(), {.tensors = names, .prints_warnings = false});
    BOOST_TEST(named.warnings().size() == (names[0].starts_with("query") ? 1U : 0U));  // Of their pooling.
  }
  save("model.safetensors", {four("wte.weight"), four("wpe.weight")});
  BOOST_TEST(es::open(path()).warnings().empty());
}

BOOST_FIXTURE_TEST_CASE(a_matrix_that_cannot_be_served_says_why_and_spares_the_others, model_folder) {
  save("model.safetensors", {four("items"), {"bytes", "U8", {4, 2}, "12345678"}});
  const es::model opened = es::open(path(), {.prints_warnings = false});
  BOOST_TEST(names_in(opened) == table_names{"items"});
  BOOST_TEST(opened.warnings().size() == 1U);
  CHECK_FAILS(opened["bytes"], not_found, "`packed`");
  save("model.safetensors", {{"bytes", "U8", {4, 2}, "12345678"}});
  CHECK_FAILS(es::open(path()), unsupported, "`packed`");
}

BOOST_FIXTURE_TEST_CASE(a_state_dict_has_its_tables_names_and_warnings, model_folder) {
  save("model.safetensors", {four("ebc.embedding_bags.a.weight"), four("ebc.embedding_bags.b.weight")});
  const es::model opened = es::open(path(), {.prints_warnings = false});
  BOOST_TEST(names_in(opened) == (table_names{"a", "b"}));
  BOOST_TEST(opened.warnings().at(0).find("order") != std::string::npos);
  const es::model ordered = es::open(path(), {.tensors = {"b", "a"}, .prints_warnings = false});
  BOOST_TEST((ordered.warnings().size() == 1U && ordered.warnings()[0].find("are summed") != std::string::npos));
  floats out(4);
  ordered.reader().pool({table_names{"a", "b"}, ids{0, 1, 2}, ids{1, 2}}, out);
  CHECK_BITS(out, {5, 50, 1, 10});
}

BOOST_FIXTURE_TEST_CASE(a_table_that_is_opened_by_its_key_is_not_summed_in_silence, model_folder) {
  const table_names keys = {"ebc.embedding_bags.a.weight", "ec.embeddings.b.weight",
                            "embeddings.word_embeddings.weight"};
  save("model.safetensors", {four(keys[0]), four(keys[1]), four(keys[2])});
  for (const std::string& key : keys) {
    const es::model opened = es::open(path(), {.tensors = {key}, .prints_warnings = false});
    BOOST_TEST(opened.warnings().size() == (key == keys[2] ? 0U : 1U));
  }
}

BOOST_FIXTURE_TEST_CASE(the_rows_of_an_adapter_are_not_taken_for_a_table, model_folder) {
  save("model.safetensors", {four("embed_tokens.token_adapter.trainable_tokens_delta")});
  CHECK_FAILS(es::open(path()), not_found, "name one");
}

BOOST_FIXTURE_TEST_CASE(the_rows_of_a_managed_collision_table_are_not_taken_for_its_ids, model_folder) {
  const std::string table = "zch._embedding_module.embedding_bags.a.weight";
  save("model.safetensors", {four(table),
                             {"zch._managed_collision_collection._managed_collision_modules.a._mch_sorted_raw_ids",
                              "I64",
                              {4},
                              raw(ids(4))}});
  for (const table_names& named : {table_names{}, table_names{"a"}, table_names{table}})
    CHECK_FAILS(es::open(path(), {.tensors = named}), unsupported, "_mch_sorted_raw_ids");
}

BOOST_FIXTURE_TEST_CASE(a_tables_reader_has_its_rules, model_folder) {
  es::table_config padded{es::matrix("padded", four_rows(), 2)};
  padded.use.rules = {.padding_idx = 1, .bad_ids = es::on_bad_id::skip, .wraps_negative = true};
  es::table_config sparse{es::virtual_matrix(es::matrix("sparse", four_rows(), 2), ids{1, 5, 70, 90}, ids{4}, 100)};
  sparse.use.default_row = {7, 8};
  es::save_collection({padded, sparse}, path());
  for (const auto& live : {std::optional<es::live_options>(), std::optional(es::live_options{})}) {
    const es::model opened = es::open(path(), {.live = live});
    es::reader reader = opened["padded"].reader();
    const ids listed = {0, 1, -1, 99};
    const es::bag_batch bag = es::bag_batch::fixed(listed, 4);
    floats out(2);
    BOOST_TEST(reader.pool(bag, es::sum, out).bad_ids == 1U);
    CHECK_BITS(out, {5, 50});
    reader.pool(reader.prefetch(bag), es::sum, out);
    CHECK_BITS(out, {5, 50});
    reader.pool(bag, es::sum, out, {.padding_idx = 0});
    CHECK_BITS(out, {6, 60});
    BOOST_TEST(opened["sparse"].id_count() == 100U);
    CHECK_BITS(rows_in(opened["sparse"], {70, 2}), {3, 30, 7, 8});
  }
}

#ifndef EMBSHARD_WITH_HIREDIS
BOOST_AUTO_TEST_CASE(without_hiredis_an_address_is_refused_by_name) {
  // It has no host, so nothing is contacted even if the check fails.
  CHECK_FAILS(es::open("redis://user:word@/m"), unsupported, "needs hiredis");
  CHECK_FAILS(es::publish("model", "redis://user:word@/m"), unsupported, "needs hiredis");
}
#endif

BOOST_AUTO_TEST_SUITE_END()
