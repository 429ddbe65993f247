// Worked cases of managed collision. tests/torchrec/managed_test.py compares many more with TorchRec.
#include "embshard/io/collection_file.hpp"
#include "embshard/io/state_dict.hpp"
#include "embshard/open.hpp"
#include "io/model_folder.hpp"

BOOST_AUTO_TEST_SUITE(io_managed)
using namespace testing;
using namespace testing::checkpoints;

constexpr std::int64_t padding = INT64_MAX;

/// Each of the eight rows is its number.
es::matrix_source eight_rows() {
  static const floats values = {0, 1, 2, 3, 4, 5, 6, 7};
  return es::matrix("t", values, 1);
}

/// The first value of each id's row.
floats rows_read(es::reader reader, const ids& asked, std::size_t dim = 1) {
  floats rows(asked.size() * dim, NAN), firsts;
  BOOST_TEST(reader.gather(asked, rows, {}, {.absent = es::on_miss::raise}).missing == 0U);
  for (std::size_t i = 0; i < asked.size(); ++i) firsts.push_back(rows[i * dim]);
  return firsts;
}

es::reader reader_of(const es::matrix_source& source) {
  return es::collection<es::fp32>({{source}}).tables()[0].table.reader();
}

BOOST_AUTO_TEST_CASE(a_miss_reads_the_last_row_of_the_sorted_shard_of_its_id) {
  // 700 is in the wrong shard, and 2^63 - 1 is odd, so it goes to the second and matches its first padding.
  const ids sorted = {10, 11, 700, padding, -5, 601, padding, padding}, rows = {1, 2, 0, 3, 5, 6, 4, 7};
  const ids segments = {0, 4, 8, -1, -1};
  const es::matrix_source source = es::managed_matrix(eight_rows(), es::sorted_collision{sorted, rows, segments, 1000});
  CHECK_BITS(rows_read(reader_of(source), {10, 11, 601, -5, 12, 499, 500, 700, 1000, 1001, -2, -1, padding}),
             {1, 2, 6, 5, 3, 3, 7, 7, 3, 7, 3, 7, 4});

  const auto make = [&](const ids& its_rows, const ids& its_segments, std::uint64_t hash_size = 1000) {
    return es::managed_matrix(eight_rows(), es::sorted_collision{sorted, its_rows, its_segments, hash_size});
  };
  CHECK_FAILS(make(rows, {}), invalid_argument, "'t'", "not sorted at slot 4", "output_segments");
  CHECK_FAILS(make(rows, {0, 4}), size_mismatch, "from 0 to its 8 rows");
  CHECK_FAILS(make(rows, {0, 9, 8}), invalid_argument, "shard 1 has no rows");
  CHECK_FAILS(make({1, 2}, segments), size_mismatch, "2 entries");
  CHECK_FAILS(make({1, 2, 0, 3, 5, 6, 4, 8}, segments), bad_id, "slot 7 is mapped to row 8");
  CHECK_FAILS(make({1, 1, 0, 3, 5, 6, 4, 7}, segments), invalid_argument, "both id 10 and id 11");
  CHECK_FAILS(make(rows, segments, UINT64_MAX), invalid_argument, "2^63 - 1");
}

BOOST_AUTO_TEST_CASE(a_hashed_id_is_found_only_within_its_probes) {
  BOOST_TEST(es::detail::murmur_of_key(0) == 0xffd8b21eb0d00460);
  BOOST_TEST(es::detail::murmur_of_key(42) == 0x4b5c06ecca824928U);
  // The searches for 0 and 42 begin at slot 0, that for -1 at slot 1, and that for 7 at slot 4.
  const ids slots = {7, 42, 42, -1, -1, -1, 0, -1};
  const auto rows_with = [&](std::uint64_t max_probe) {
    const es::hashed_collision state{.identities = slots, .max_probe = max_probe};
    return rows_read(reader_of(es::managed_matrix(eight_rows(), state)), {42, -1, 7, 0});
  };
  CHECK_BITS(rows_with(1), {0, 1, 4, 0});
  CHECK_BITS(rows_with(4), {1, 3, 4, 0});
  CHECK_BITS(rows_with(5), {1, 3, 0, 0});
  CHECK_BITS(rows_with(UINT64_MAX), {1, 3, 0, 6});

  const auto make = [&](es::hashed_collision state) {
    state.identities = slots;
    return es::managed_matrix(eight_rows(), state);
  };
  floats means(2);
  reader_of(make({.identities = {}, .disable_fallback = true})).pool({ids{0, 5, 5}, ids{0, 2, 3}}, es::mean, means);
  CHECK_BITS(means, {3, 0});
  CHECK_FAILS(rows_read(reader_of(make({{}, 2, 99})), {99, 100}), bad_id, "id 100 at position 1", "[0, 100)");
  CHECK_FAILS(make({{}, 3}), size_mismatch, "3 equal buckets");
  CHECK_FAILS(make({{}, 0}), size_mismatch, "0 equal buckets");
  CHECK_FAILS(make({{}, 2, 0, 128, 4}), invalid_argument, "reserves 4 slots");
}

/// TorchRec gave these rows, for a sorted table and for a hashed one with reserved slots and divided keys.
void check_sample(const es::model& opened) {
  const ids asked = {10, 11, -600, 601, 12, -1, -2, INT64_MAX - 1, INT64_MAX, INT64_MIN};
  BOOST_TEST((opened["a"].is_managed() && opened["a"].id_count() == UINT64_MAX));
  CHECK_BITS(rows_read(opened["a"].reader(), asked, 2), {4, 5, 3, 7, 7, 7, 7, 6, 0, 7});
  CHECK_BITS(rows_read(opened["b"].reader(), asked, 2), {2, 8, 0, 6, 5, 7, 1, 5, 11, 5});
}

BOOST_FIXTURE_TEST_CASE(the_committed_samples_open_on_any_budget_and_are_saved_again, model_folder) {
  const std::string exported = EMBSHARD_TEST_DATA "/export_version3.safetensors";
  es::save_collection(es::collection<es::fp32>(es::open_state_dict(exported)), *this / "saved");
  for (const std::string& path : {exported, std::string(EMBSHARD_TEST_DATA "/collection_managed"), *this / "saved"}) {
    BOOST_TEST_INFO_SCOPE(path);
    check_sample(es::open(path));
    check_sample(es::open(path, {.ram = 600}));  // The maps, and only some of the rows.
    check_sample(es::open(path, {.precision = "fp16"}));
  }

  const std::string manifest = read_file(*this / "saved/collection.json");
  nlohmann::json damaged = nlohmann::json::parse(manifest);
  damaged["tables"][1]["virtual"]["collisions"]["segments"] = {0, 6, 13};
  write_file(*this / "saved/collection.json", damaged.dump());
  CHECK_FAILS(es::open(*this / "saved"), bad_file, "collisions does not fit", "12 rows");
}

BOOST_FIXTURE_TEST_CASE(a_bare_state_dict_needs_every_setting, model_folder) {
  const std::string module = "zch._managed_collision_collection._managed_collision_modules.t";
  save("model.safetensors", {f32("zch._embedding_module.embedding_bags.t.weight", {8, 1}, {0, 1, 2, 3, 4, 5, 6, 7}),
                             {module + "._hash_zch_identities", "I64", {8, 1}, raw(ids{7, 42, 0, -1, -1, -1, -1, -1})},
                             {module + "._hash_zch_metadata", "I32", {8, 1}, std::string(32, '\0')},
                             {module + "._hash_zch_bucket", "I64", {1, 1}, raw(ids{1})}});
  const auto read = [this](const nlohmann::json& settings, const char* pooling = "SUM") {
    const nlohmann::json table = {{"name", "t"}, {"pooling", pooling}, {"managed_collision", settings}};
    write_file(*this / "config", nlohmann::json{{"tables", {table}}}.dump());
    return es::read_state_dict(*this / "model.safetensors", *this / "config");
  };
  CHECK_FAILS(read(nullptr), unsupported, module, "\"managed_collision\"", "max_probe", "ignored_tensors");
  const nlohmann::json settings = {{"input_hash_size", 0},
                                   {"max_probe", 5},
                                   {"reserved_slots", 0},
                                   {"disable_fallback", false},
                                   {"inference_dispatch_div_train_world_size", false}};
  const es::state_dict found = read(settings);
  BOOST_TEST((found.warnings.empty() && found.left_out.empty()));
  CHECK_BITS(rows_read(reader_of(found.tables[0].source), {7, 42, 0}), {0, 1, 2});

  const auto with = [&](const std::string& key, const nlohmann::json& value) {
    nlohmann::json changed = settings;
    changed[key] = value;
    return changed;
  };
  for (const auto& each : settings.items()) CHECK_FAILS(read(with(each.key(), nullptr)), bad_file, "lacks", each.key());
  BOOST_TEST(read(with("max_probe", 2)).warnings.at(0).find("never find 2 of the 3 ids") != std::string::npos);
  CHECK_FAILS(read(with("total_num_buckets", 2)), bad_file, "differs from the 1");
  CHECK_FAILS(read(with("module", "zch")), bad_file, "module 'zch', which has no");
  CHECK_FAILS(read(with("disable_fallback", true), "NONE"), unsupported, "shortens a sequence");
}

BOOST_AUTO_TEST_SUITE_END()
