#include <nlohmann/json.hpp>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/checkpoint.hpp"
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

  void save(const std::string& file, const std::vector<tensor>& tensors) {
    nlohmann::json header;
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

BOOST_AUTO_TEST_SUITE_END()
