// Saving a live model while it serves, and going on from the save.
#include <future>

#include "embshard/io/live_collection_file.hpp"
#include "live/live_folder.hpp"
#include "support/churn.hpp"
#include "support/paced_storage.hpp"

BOOST_AUTO_TEST_SUITE(live_saving)
using namespace testing;
using namespace testing::live_models;
using namespace std::chrono_literals;

struct with_save : with_folder {
  std::string saved = folder / "saved";

  [[nodiscard]] std::vector<es::table_config> at(const es::model_revision& revision) const {
    std::vector<es::table_config> tables = model.tables({}, revision.version);
    for (es::table_config& table : tables) table.revision = revision;
    return tables;
  }
};

BOOST_FIXTURE_TEST_CASE(a_replica_starts_at_the_saved_version_and_takes_the_next_update, with_save) {
  std::vector<es::table_config> sources = at({"ranker \"7\"", 256});
  sources[0].sharding = es::table_wise{4}, sources[0].use.mode = es::mean, sources[1].sharding = es::row_wise();
  live tables(sources, where, options);
  const es::prefetched keeps_updates_pending = tables.table_reader("dense").prefetch(ids{1});
  for (std::uint64_t version = 257; version <= 259; ++version) tables.apply(model.update(tables, version));
  BOOST_TEST(es::save_collection(tables, saved) == 259U);
  BOOST_TEST((es::open_collection(saved)[0].use.mode == es::mean));
  for (std::uint64_t version = 259; version < 262; ++version) {
    live replica(es::open_collection(saved), {.directory = folder / "replica"});
    BOOST_TEST((replica.revision() == es::model_revision{"ranker \"7\"", version}));
    BOOST_TEST(model.version_in(replica) == version);
    BOOST_TEST(replica.apply(model.update(replica, version + 1)) == version + 1);
  }
  BOOST_TEST(es::saved_model_in(folder / "replica").value_or(es::saved_model{}).version == 262U);
}

BOOST_FIXTURE_TEST_CASE(ids_that_came_and_went_are_saved_from_any_tier, with_save) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    churn truth(seed, 30, seed % 2 != 0);
    options.directory = folder / std::to_string(seed);
    live tables(truth.tables(es::table_wise{seed / 2}), where, options);
    for (int step = 0; step < 6; ++step) tables.apply(truth.update(tables));
    const es::prefetched keeps_updates_pending = tables.table_reader("t").prefetch(truth.pool);
    for (int step = 0; step < 2; ++step) tables.apply(truth.update(tables));
    BOOST_TEST(es::save_collection(tables, saved) == 8U);
    live replica(es::open_collection(saved));
    CHECK_BITS(gathered(replica, truth.pool), truth.expected());
    BOOST_TEST(replica.apply(truth.update(replica)) == 9U);
    CHECK_BITS(gathered(replica, truth.pool), truth.expected());
  }
}

BOOST_FIXTURE_TEST_CASE(a_table_that_has_lost_all_its_ids_is_saved_empty, with_save) {
  live tables(model.tables({}));
  tables.apply(tables.begin_update().erase("virtual", model.every(1)));
  es::save_collection(tables, saved);
  live replica(es::open_collection(saved));
  replica.apply(replica.begin_update().set("virtual", ids{5}, floats(editions::dim, 1)));
  floats out(1200 * editions::dim);
  BOOST_TEST(replica.table_reader("virtual").gather(model.every(1), out).missing == 1199U);
}

/// Runs `during` once, when the first rows are read from the first place.
struct with_interrupted_save : with_save {
  using paced = es::ssd<paced_storage>;
  std::function<void()> during;
  pace script{.rows_a_step = 1200, .before_step = [this] {
                if (during) std::exchange(during, nullptr)();
              }};
  es::places<paced, es::cpu> tiers = es::places<paced, es::cpu>().add<paced>({&script}).add<es::cpu>();
};

BOOST_FIXTURE_TEST_CASE(no_later_update_move_or_replacement_is_in_a_save, with_interrupted_save) {
  options.patience = 1ms, options.journal_bytes = 0;
  live tables(model.tables(es::row_wise()), tiers, options);
  tables.apply(model.update(tables, 1));
  during = [&] {
    for (std::uint64_t version = 2; version < 8; ++version) tables.apply(model.update(tables, version));
    tables.replan({{"virtual", es::table_wise{1}}}, tiers);
    tables.apply(tables.begin_update().erase("virtual", model.every(2)));
    tables.replace(at({"next", 256}), tiers);
  };
  BOOST_TEST(es::save_collection(tables, saved) == 1U);
  BOOST_TEST((model.version_in(live(es::open_collection(saved))) == 1 && model.version_in(tables) == 256));
}

BOOST_FIXTURE_TEST_CASE(an_update_without_room_waits_for_a_save_beyond_its_patience, with_interrupted_save) {
  options.patience = 0ms, options.max_pending_bytes = 16 << 10;
  live tables(model.tables({}), tiers, options);
  std::future<std::uint64_t> second;
  during = [&] {
    tables.apply(model.update(tables, 1));
    second = std::async(std::launch::async, [&] { return tables.apply(model.update(tables, 2)); });
    BOOST_TEST((second.wait_for(50ms) == std::future_status::timeout));
  };
  BOOST_TEST(es::save_collection(tables, saved) == 0U);
  BOOST_TEST((second.get() == 2U && model.version_in(live(es::open_collection(saved))) == 0));
}

BOOST_FIXTURE_TEST_CASE(a_save_leaves_the_sources_of_a_directory_alone, with_save) {
  es::save_collection(at({"ranker", 256}), saved);
  live durable(es::open_collection(saved), options), passing(es::open_collection(saved));
  CHECK_FAILS(es::save_collection(durable, saved + "/."), invalid_argument, "another folder");
  passing.apply(model.update(passing, 257));
  BOOST_TEST(es::save_collection(passing, saved) == 257U);
}

BOOST_FIXTURE_TEST_CASE(a_model_has_its_id_only_under_its_own_version_numbers, with_save) {
  std::vector<es::table_config> mixed = at({"a", 256});
  mixed[1].revision.model_id = "b";
  BOOST_TEST((live(mixed).revision() == es::model_revision{}));

  std::optional<live> tables(std::in_place, at({"a", 256}), options);
  const std::pair<es::model_revision, es::model_revision> steps[] = {
      {{"a", 256}, {"a", 256}}, {{"b", 512}, {"b", 512}}, {{"c", 512}, {"", 513}}, {{"b", 256}, {"", 514}}};
  for (const auto& [given, expected] : steps) {
    BOOST_TEST(tables->replace(at(given), where, options.tag) == expected.version);
    BOOST_TEST((tables->revision() == expected));
    tables.emplace(at(given), options);
    BOOST_TEST((tables->revision() == expected));
  }
}

BOOST_AUTO_TEST_SUITE_END()
