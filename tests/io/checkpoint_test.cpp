#include <chrono>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "common/temporary_directory.hpp"
#include "embshard/detail/load/file_read.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/checkpoint.hpp"
#include "embshard/io/state_dict.hpp"
#include "support/numbered_rows.hpp"
#include "support/sources.hpp"

BOOST_AUTO_TEST_SUITE(io_checkpoint)
using namespace testing;

struct tensor {
  std::string name, dtype;
  std::vector<std::size_t> shape;
  std::string data;
};

struct model_folder : es::tools::temporary_directory {
  nlohmann::json index;

  void save(const std::string& file, const std::vector<tensor>& tensors, const nlohmann::json& metadata = {}) {
    nlohmann::json header;
    if (!metadata.is_null()) header["__metadata__"] = metadata;
    std::string data;
    for (const tensor& each : tensors) {
      header[each.name] = {{"dtype", each.dtype},
                           {"shape", each.shape},
                           {"data_offsets", {data.size(), data.size() + each.data.size()}}};
      data += each.data;
      index["weight_map"][each.name] = file;
    }
    std::filesystem::remove(*this / file);
    write_file(*this / file, safetensors_bytes(header.dump(), data));
    std::filesystem::permissions(*this / file, std::filesystem::perms::owner_read);
  }

  /// As torch.distributed.checkpoint saves one rank's piece.
  void save_piece(const std::string& file, const tensor& piece, const std::vector<std::size_t>& start) {
    nlohmann::json sharding;
    sharding[piece.name]["saved_offsets"] = start;
    save(file + ".safetensors", {piece}, {{"DCP_SHARDING_INFO", sharding.dump()}});
  }

  /// Replaces the model by one file.
  es::checkpoint only(const std::vector<tensor>& tensors, const nlohmann::json& metadata = {}) {
    save("model.safetensors", tensors, metadata);
    return es::checkpoint(path());
  }

  void save_index(const std::string& start = {}) const {
    write_file(*this / "model.safetensors.index.json", start + index.dump(2));
  }
};

/// The rows as each of the two tiers reads them in place, still encoded, and then decoded.
floats gathered(const es::matrix_source& source, const ids& listed) {
  const es::row_size size = source.format.size(source.dim);
  es::shard_info info{source.name, source.format.name, source.dim, {0, source.rows}, {0, source.dim}, size};
  info.stored = source.stored;
  const es::in_place file({}, info);
  const es::mapped::shard pages({}, info);
  es::read_context context;
  bytes rows[2];
  for (const bool is_mapped : {false, true}) {
    bytes& out = rows[is_mapped ? 1 : 0] = bytes(listed.size() * size.total());
    std::vector<es::row_request> requests;
    for (const std::int64_t id : listed)
      requests.push_back({static_cast<std::uint64_t>(id), &out[requests.size() * size.total()]});
    const auto session = is_mapped ? pages.open(context) : es::detail::open_any_session(file, context);
    session->submit(requests);
    while (!session->advance(es::no_deadline)) continue;
  }
  BOOST_TEST((rows[0] == rows[1]));
  if (const auto dense = pages.open(context)->dense_view_for(listed)) {
    for (std::size_t i = 0; i < listed.size(); ++i)
      es::detail::copy_row((*dense)[static_cast<std::uint64_t>(listed[i])], size, &rows[0][i * size.total()],
                           &rows[0][i * size.total()] + size.codes);
    BOOST_TEST((rows[0] == rows[1]));
  }
  return values_of(
      {"", listed.size(), source.dim, source.format, [&](std::uint64_t /*first*/, std::span<std::byte> out) {
         std::copy(rows[0].begin(), rows[0].end(), out.begin());
       }});
}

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

floats four_rows() { return {1, 10, 2, 20, 3, 30, 4, 40}; }

tensor f32(const std::string& name, const std::vector<std::size_t>& shape, const floats& values) {
  return {name, "F32", shape, raw(values)};
}

BOOST_FIXTURE_TEST_CASE(the_rows_that_ranks_saved_are_joined_and_one_piece_is_refused, model_folder) {
  const std::string name = "embedding_bags.t.weight";
  save_piece("rank0", f32(name, {2, 2}, {1, 10, 2, 20}), {0, 0});
  save_piece("rank1", f32(name, {2, 2}, {3, 30, 4, 40}), {2, 0});
  save_piece("rank2", f32(name, {0, 2}, {}), {4, 0});
  es::checkpoint model(path());
  CHECK_BITS(gathered(model.matrix(name), {0, 3}), {1, 10, 4, 40});
  CHECK_BITS(model.floats(name), four_rows());
  BOOST_TEST(model.info(name).shape[0] == 4U);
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
}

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
         {f32("w_scale_inv", {down, across}, scales), tensor{"w_scale_inv", "BF16", {down, across}, raw(halves)}}) {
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

BOOST_FIXTURE_TEST_CASE(codes_are_not_read_without_a_scale_that_is_in_another_file, model_folder) {
  save("model-00001-of-00002.safetensors", {{"w", "I8", {1, 1}, "\x03"}});
  save("model-00002-of-00002.safetensors", {f32("w_scale", {1}, {2})});
  CHECK_FAILS(es::checkpoint(*this / "model-00001-of-00002.safetensors").matrix("w"), not_found, "folder");
  CHECK_BITS(values_of(es::checkpoint(path()).matrix("w")), {6});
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

BOOST_FIXTURE_TEST_CASE(a_missing_rank_may_have_had_a_whole_tensor, model_folder) {
  save_piece("shard-00002-model-00001-of-00001", {"embedding_bags.t.weight", "I8", {1, 1}, "\x03"}, {0, 0});
  BOOST_TEST(es::checkpoint(path()).is_partial());
  save_piece("shard-00001-model-00001-of-00001", f32("other", {1}, {1}), {0});
  BOOST_TEST(!es::checkpoint(path()).is_partial());
  CHECK_FAILS(es::checkpoint(path()).matrix("embedding_bags.t.weight"), not_found, "--scale none");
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

BOOST_FIXTURE_TEST_CASE(the_companions_of_numbered_pieces_are_judged_together, model_folder) {
  const tensor first{"e.0.weight", "I8", {1, 1}, "\x01"}, second{"e.1.weight", "I8", {1, 1}, "\x02"};
  CHECK_BITS(values_of(only({first, second}).matrix("e.{}.weight")), {1, 2});
  CHECK_FAILS(only({first, second, f32("e.0.weight_scale", {}, {3})}).matrix("e.{}.weight"), not_found, "e.1.weight",
              "no scale");
  CHECK_FAILS(
      only({f32("e.p0", {1, 1}, {1}), f32("e.p1", {2, 1}, {2, 3}), f32("e.weights", {3}, {4, 5, 6})}).matrix("e.p{}"),
      unsupported, "e.weights");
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

// Two ranks of PyTorch 2.13 saved arange(30).reshape(5, 6), sharded in each way.
BOOST_AUTO_TEST_CASE(the_files_of_torch_distributed_checkpoint_are_read) {
  floats expected(30);
  std::iota(expected.begin(), expected.end(), 0.0F);
  es::checkpoint model(EMBSHARD_TEST_DATA "/ranks");
  for (const char* name : {"rows", "cols", "copy"}) CHECK_BITS(values_of(model.matrix(name)), expected);
}

BOOST_FIXTURE_TEST_CASE(a_state_dict_applies_the_scales_of_its_tables, model_folder) {
  only({{"embedding_bags.t.weight", "I8", {2, 1}, "\x01\xfe"}, f32("embedding_bags.t.weight_scale", {2, 1}, {3, 4})});
  CHECK_BITS(values_of(es::open_state_dict(path())[0].source), {3, -8});
}

BOOST_AUTO_TEST_SUITE_END()
