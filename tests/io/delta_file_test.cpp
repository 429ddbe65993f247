// Delta files on a live model: what they change, which one is the next, and what is refused.
#include <future>
#include <iomanip>
#include <sstream>

#include "embshard/io/delta_file.hpp"
#include "embshard/io/live_collection_file.hpp"
#include "io/model_folder.hpp"
#include "live/live_folder.hpp"
#include "support/any_ids.hpp"

BOOST_AUTO_TEST_SUITE(io_delta_file)
using namespace testing;
using checkpoints::f32;
using checkpoints::tensor;
using live_models::live;

struct with_deltas : checkpoints::model_folder {
  floats rows = checkpoints::four_rows();
  es::live_options options{.directory = *this / "updates"};
  int files = 0;

  /// An id that the managed table lacks reads row `id % 4`.
  [[nodiscard]] std::vector<es::table_config> tables(const es::model_revision& revision = {"run", 0, 1}) const {
    return {{.source = es::matrix("plain", rows, 2), .revision = revision},
            {.source = es::virtual_matrix(es::matrix("t", rows, 2), ids{-5, 6, 7, 8}), .revision = revision},
            {.source = managed_matrix(es::matrix("managed", rows, 2), {11, 10, -1, 12}), .revision = revision}};
  }

  static tensor i64(const std::string& name, const ids& values) { return {name, "I64", {values.size()}, raw(values)}; }

  /// Version `v` has the mark `v + 1`, unless `changes` to the metadata say otherwise.
  std::string delta(std::uint64_t follows, std::uint64_t makes, const std::vector<tensor>& tensors = {},
                    const std::map<std::string, std::string>& changes = {}) {
    nlohmann::json metadata = {{"embshard.delta", "1"},
                               {"embshard.model_id", "run"},
                               {"embshard.follows_version", std::to_string(follows)},
                               {"embshard.follows_mark", mark(follows + 1)},
                               {"embshard.version", std::to_string(makes)},
                               {"embshard.mark", mark(makes + 1)}};
    for (const auto& [key, text] : changes) metadata["embshard." + key] = text;
    const std::string name = std::to_string(files++) + ".delta";
    save(name, tensors, metadata);
    return *this / name;
  }

  static std::string mark(std::uint64_t number) {
    std::ostringstream text;
    text << std::hex << std::setw(16) << std::setfill('0') << number;
    return text.str();
  }

  static std::string outcome(es::live_model& model, const std::string& path) {
    try {
      return std::to_string(es::apply_delta(model, path));
    } catch (const es::delta_error& refusal) {
      return std::string(name_of(refusal.reason()));
    }
  }

  static floats read(const es::live_model& model, const std::string& table, const ids& listed) {
    floats out(2 * listed.size(), NAN);
    model.table_reader(table).gather(listed, out);
    return out;
  }
};

// The safetensors package wrote it. Its id is the hash of these tables, as Python computed it.
BOOST_FIXTURE_TEST_CASE(a_stored_delta_of_version_1_has_every_kind_of_change, with_deltas) {
  live model(es::detail::identified(tables({})));
  BOOST_TEST(es::apply_delta(model, EMBSHARD_TEST_DATA "/version1.delta") == 7U);
  CHECK_BITS(read(model, "plain", {0, 1, 2, 3}), {1, 10, -1, 0.5, 3, 30, 5, 6});
  CHECK_BITS(read(model, "t", {-5, 6, 7, INT64_MIN}), {0, 0, 2, 20, 1, 3, 9, 8});
  CHECK_BITS(read(model, "managed", {10, 11, 12, 13, 18}), {7, 70, 4, 40, 2, 20, 4, 40, 7, 70});
}

BOOST_FIXTURE_TEST_CASE(a_directory_does_not_override_another_export_of_the_same_rows, with_deltas) {
  {
    live model(tables(), options);
    BOOST_TEST(outcome(model, delta(0, 1)) == "1");
  }
  CHECK_FAILS(live(tables({"rerun", 0, 1}), options), invalid_argument, "'rerun'", "'run'", "empty directory");
  CHECK_FAILS(live(tables({"run", 2, 3}), options), invalid_argument, "version 2", "end at 1");
  CHECK_FAILS(live(tables({"run", 1, 9}), options), invalid_argument, "another export");
  BOOST_TEST(live(tables({"run", 1, 2}), options).version() == 1U);
  BOOST_TEST(live(tables(), options).version() == 1U);
}

BOOST_FIXTURE_TEST_CASE(a_follower_agrees_with_a_map_across_restarts_and_saves, with_deltas) {
  dice random(21);
  const ids pool = scattered_ids(40, random);
  std::map<std::int64_t, float> truth;
  options.journal_bytes = 1000;
  std::vector<es::table_config> sources = tables();
  std::optional<live> model(std::in_place, sources, options);
  std::optional<es::prefetched> keeps_updates_pending;
  for (std::uint64_t version = 0; version < 60; ++version) {
    ids set, erased;
    floats values, expected;
    for (const std::int64_t id : pool) {
      if (random.one_in(6)) {
        set.push_back(id);
        values.insert(values.end(), 2, truth[id] = static_cast<float>(1 + random.below(999)));
      } else if (random.one_in(6)) {
        erased.push_back(id), truth.erase(id);
      }
      expected.insert(expected.end(), 2, truth.contains(id) ? truth[id] : 0);
    }
    const std::string path = delta(
        version, version + 1, {i64("t/ids", set), f32("t/values", {set.size(), 2}, values), i64("t/erased", erased)});
    BOOST_TEST(es::apply_delta(*model, path) == version + 1);
    if (random.one_in(4)) keeps_updates_pending = model->table_reader("t").prefetch(pool);
    if (version == 30) {
      es::save_collection(*model, *this / "saved");
      sources = es::open_collection(*this / "saved"), options.directory += "-afresh";
    }
    if (version == 30 || random.one_in(6))
      keeps_updates_pending.reset(), model.reset(), model.emplace(sources, options);
    BOOST_TEST(outcome(*model, path) == "already_applied");
    CHECK_BITS(read(*model, "t", pool), expected);
  }
}

BOOST_FIXTURE_TEST_CASE(row_numbers_are_not_taken_for_the_ids_of_a_pruned_table, with_deltas) {
  std::vector<es::table_config> pruned = tables();
  const std::vector<std::int32_t> map = {-1, 0, 1, 2, 3};
  pruned[0].use.rules.pruning = map;
  live model(pruned);
  const std::string path = delta(0, 1, {i64("plain/ids", {1}), checkpoints::f32("plain/values", {1, 2}, {7, 7})});
  CHECK_FAILS(es::apply_delta(model, path), unsupported, "'plain'", "pruned");
}

BOOST_FIXTURE_TEST_CASE(only_the_next_delta_is_taken, with_deltas) {
  live model(tables());
  const std::pair<std::string, const char*> steps[] = {{delta(5, 10), "gap"},
                                                       {delta(0, 5, {}, {{"model_id", "another run"}}), "other_model"},
                                                       {delta(0, 5, {}, {{"follows_mark", mark(99)}}), "diverged"},
                                                       {delta(0, 5), "5"},
                                                       {delta(0, 5), "already_applied"},
                                                       {delta(0, 5, {}, {{"mark", mark(99)}}), "diverged"},
                                                       {delta(5, 10, {}, {{"follows_mark", mark(99)}}), "diverged"},
                                                       {delta(0, 8), "diverged"},
                                                       {delta(5, 10), "10"},
                                                       {delta(0, 5), "already_applied"},
                                                       {delta(0, 5, {}, {{"model_id", "another run"}}), "other_model"}};
  for (const auto& [path, expected] : steps) BOOST_TEST(outcome(model, path) == expected);
  CHECK_FAILS(es::apply_delta(model, steps[0].first), invalid_argument, steps[0].first, "already applied", "10");
}

BOOST_FIXTURE_TEST_CASE(no_delta_follows_a_local_update_even_after_a_restart_or_a_save, with_deltas) {
  {
    live model(tables(), options);
    es::apply_delta(model, delta(0, 1));
    model.apply(model.begin_update().set("plain", ids{0}, floats{5, 5}));
    BOOST_TEST(outcome(model, delta(1, 2)) == "diverged");
    es::save_collection(model, *this / "saved");
  }
  live restarted(tables(), options), saved(es::detail::identified(es::open_collection(*this / "saved")));
  for (live* model : {&restarted, &saved}) {
    BOOST_TEST(outcome(*model, delta(1, 2)) == "diverged");
    BOOST_TEST(outcome(*model, delta(2, 3)) == "diverged");
  }
}

BOOST_FIXTURE_TEST_CASE(a_replacement_brings_its_revision_or_ends_the_deltas, with_deltas) {
  const auto where = es::places<es::cpu>().add<es::cpu>();
  live(tables(), options).replace(tables({"run", 20, 21}), where);
  live model(tables(), options);
  BOOST_TEST(outcome(model, delta(20, 21)) == "21");
  model.replace(tables({"run", 21, 22}), where);
  BOOST_TEST(outcome(model, delta(21, 22)) == "22");
  model.replace(tables({"run", 20, 21}), where);
  CHECK_FAILS(es::apply_delta(model, delta(23, 24)), invalid_argument, "no identity");
}

BOOST_FIXTURE_TEST_CASE(of_two_deltas_that_race_one_is_applied, with_deltas) {
  live model(tables());
  for (std::uint64_t version = 0; version < 20; ++version) {
    const std::vector<tensor> many = {i64("t/erased", run_of(100, 2000))};
    const std::string mine = delta(version, version + 1, many), theirs = delta(version, version + 1, many);
    auto other = std::async(std::launch::async, [&] { return outcome(model, theirs); });
    const std::set<std::string> both = {outcome(model, mine), other.get()};
    BOOST_TEST((both == std::set<std::string>{std::to_string(version + 1), "already_applied"}));
  }
}

BOOST_FIXTURE_TEST_CASE(the_hash_tells_apart_tables_that_differ_in_one_value_or_id, with_deltas) {
  const auto hash = [](const std::vector<es::table_config>& model) {
    return es::detail::identified(model)[0].revision.mark;
  };
  std::vector<es::table_config> other_ids = tables({});
  other_ids[1].source = es::virtual_matrix(es::matrix("t", rows, 2), ids{6, -5, 7, 8});
  std::set<std::uint64_t> hashes = {hash(tables({})), hash(other_ids)};
  rows[7] += 1;
  hashes.insert(hash(tables({})));
  for (const float weight : {1.0F, 2.0F}) {
    std::vector<es::table_config> weighted = tables({});
    weighted[0].use.position_weights = {{"plain", {1, weight}}};
    hashes.insert(hash(weighted));
  }
  BOOST_TEST(hashes.size() == 5U);
}

BOOST_FIXTURE_TEST_CASE(a_faulty_delta_is_refused_whole, with_deltas) {
  options.max_pending_bytes = 10'000;
  live model(tables(), options);
  const auto apply = [&](std::vector<tensor> tensors, const std::map<std::string, std::string>& changes = {}) {
    tensors.push_back(i64("managed/erased", {10}));
    return es::apply_delta(model, delta(0, 1, tensors, changes));
  };
  const tensor id = i64("t/ids", {6}), row = f32("t/values", {1, 2}, {1, 2});
  const tensor packed{"t/values", "U8", {1, 10}, "ab" + raw(floats{NAN, 0})};
  CHECK_FAILS(apply({i64("t/counts", {1})}), bad_file, ".delta", "unknown tensor 't/counts'");
  CHECK_FAILS(apply({i64("ids", {1})}), bad_file, "unknown tensor 'ids'");
  CHECK_FAILS(apply({i64("u/ids", {})}), not_found, "no table 'u'");
  CHECK_FAILS(apply({f32("t/ids", {1}, {6}), row}), bad_file, "I64");
  CHECK_FAILS(apply({id, f32("t/values", {2}, {1, 2})}), bad_file, "rows of F32");
  CHECK_FAILS(apply({id, f32("t/values", {1, 1}, {1})}), size_mismatch, "table 't'", "dim 1");
  CHECK_FAILS(apply({id}), size_mismatch, "0 rows of values for 1 ids");
  CHECK_FAILS(apply({row}), size_mismatch, "1 rows of values for 0 ids");
  CHECK_FAILS(apply({i64("t/ids", {6, 6}), f32("t/values", {2, 2}, floats(4))}), bad_file, "id 6 is twice");
  CHECK_FAILS(apply({id, row, i64("t/erased", {6})}), bad_file, "id 6 is twice");
  CHECK_FAILS(apply({i64("managed/assigned_ids", {1, 2}), i64("managed/assigned_rows", {3, 3})}), bad_file, "row 3");
  CHECK_FAILS(apply({i64("managed/rows", {3, 3}), f32("managed/values", {2, 2}, floats(4))}), bad_file, "row 3");
  CHECK_FAILS(apply({i64("managed/assigned_ids", {1})}), size_mismatch, "0 rows for 1 ids");
  CHECK_FAILS(apply({i64("managed/ids", {1}), f32("managed/values", {1, 2}, {1, 2})}), unsupported, "managed");
  CHECK_FAILS(apply({i64("t/rows", {1}), row}), unsupported, "no managed-collision table");
  CHECK_FAILS(apply({i64("plain/erased", {1})}), unsupported, "not virtual");
  CHECK_FAILS(apply({i64("plain/ids", {4}), f32("plain/values", {1, 2}, {1, 2})}), bad_id, "id 4");
  CHECK_FAILS(apply({i64("t/ids", run_of(0, 2000)), f32("t/values", {2000, 2}, floats(4000))}), invalid_argument,
              "max_pending_bytes", "fold");
  CHECK_FAILS(apply({id, packed}), bad_file, "embshard.precision/t");
  CHECK_FAILS(apply({id, packed}, {{"precision/t", "int3"}}), unsupported, "int3");
  CHECK_FAILS(apply({id, packed}, {{"precision/t", "int4"}}), size_mismatch, "10 bytes");
  CHECK_FAILS(apply({id, packed}, {{"precision/t", "int8"}}), bad_value, "not finite");
  CHECK_FAILS(apply({id, row}, {{"precision/t", "int8"}}), bad_file, "no U8 values");
  CHECK_FAILS(apply({}, {{"delta", "2"}}), unsupported, "format version 2");
  CHECK_FAILS(apply({}, {{"scale", "2"}}), bad_file, "unknown key 'embshard.scale'");
  CHECK_FAILS(apply({}, {{"model_id", ""}}), bad_file, "embshard.model_id");
  CHECK_FAILS(apply({}, {{"version", "0"}}), bad_file, "does not come after");
  CHECK_FAILS(apply({}, {{"version", "1.5"}}), bad_file, "'1.5'");
  CHECK_FAILS(apply({}, {{"mark", mark(0)}}), bad_file, "hexadecimal");
  CHECK_FAILS(apply({}, {{"mark", "2"}}), bad_file, "hexadecimal");
  const std::string whole = read_file(delta(0, 1, {id, row}));
  for (std::size_t size = 0; size < whole.size(); size += 7) {
    write_file(*this / "cut", whole.substr(0, size));
    CHECK_FAILS(es::apply_delta(model, *this / "cut"), bad_file, "cut");
  }
  CHECK_BITS(read(model, "managed", {10}), {2, 20});
  BOOST_TEST(apply({id, row}) == 1U);
}

BOOST_AUTO_TEST_SUITE_END()
