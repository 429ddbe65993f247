// Updating the rows of a live model, and the directory that keeps them.
#include <future>
#include <random>

#include "embshard/io/table_file.hpp"
#include "live/live_folder.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(live_updates)
using namespace testing;
using namespace testing::live_models;
using namespace std::chrono_literals;

BOOST_FIXTURE_TEST_CASE(the_last_value_of_an_id_wins, with_folder) {
  live tables({{numbered{2}.source(3)}});
  BOOST_TEST(tables.apply(tables.begin_update().set("t", ids{1, 1, 1}, floats{7, 7, 8, 8, 9, 10})) == 1U);
  CHECK_BITS(gathered(tables, {0, 1, 2}), {0, 1, 9, 10, 4, 5});
  BOOST_TEST(tables.apply(tables.begin_update(), 70) == 70U);
  BOOST_TEST(tables.reader().refresh() == 70U);
}

BOOST_FIXTURE_TEST_CASE(pooled_and_sequence_features_come_from_one_version, with_folder) {
  std::vector<es::table_config> configs = model.tables(es::row_wise::even(2).on_tiers({0, 2}));
  configs[1].use.is_sequence = true;
  live tables(configs, where, options);
  es::collection_reader reader = tables.reader();
  const std::vector<std::string> keys = {"dense", "virtual"};
  const ids own = model.every(7);
  ids listed = own;
  listed.insert(listed.end(), own.begin(), own.end());
  const ids lengths(listed.size(), 1);
  const es::keyed_batch batch{keys, listed, lengths};
  auto trainer = std::async(std::launch::async, [&] {
    for (std::uint64_t version = 1; version <= 40; ++version) tables.apply(model.update(tables, version));
  });
  floats pooled(own.size() * editions::dim), sequences = pooled;
  for (std::uint64_t version = 0, round = 0; version != 40 && round < 100'000; ++round) {
    version = (round % 2 == 0 ? reader.lookup(batch, pooled, sequences)
                              : reader.lookup(reader.prefetch(batch), pooled, sequences))
                  .version;
    BOOST_REQUIRE(same_bits(pooled, model.rows(own, version, false)));
    BOOST_REQUIRE(same_bits(sequences, model.rows(own, version, true)));
  }
  trainer.get();
}

BOOST_FIXTURE_TEST_CASE(every_tier_gives_the_bits_of_a_fresh_load_and_the_checkpoint_stays, with_folder) {
  constexpr std::size_t rows = 700, dim = 12;
  std::mt19937 random(1);
  const auto any_values = [&](std::size_t count) {
    floats values(count * dim);
    for (float& value : values) value = std::normal_distribution<float>()(random);
    return values;
  };
  const floats first = any_values(rows);
  es::save_table<es::int4>(es::matrix("t", first, dim), folder / "t.embshard");
  const std::string checkpoint = read_file(folder / "t.embshard");
  where.add<es::ssd<es::in_place>>().add<es::mapped>();
  std::vector<es::any_sharding> plans = {es::row_wise(), es::column_wise(),
                                         es::plan{{{{0, rows}, {0, dim}, 6, 0, 4 << 10}, {{0, rows}, {0, dim}, 0, 1}}}};
  for (std::size_t tier = 0; tier < 7; ++tier) plans.emplace_back(es::table_wise{tier});

  for (std::size_t index = 0; index < plans.size(); ++index) {
    BOOST_TEST_INFO_SCOPE("plan " << index);
    floats now = first;
    const auto config = [&](std::size_t plan) {
      return std::vector<es::table_config>{
          {es::table_file(folder / "t.embshard").matrix(), {}, {}, plans[plan % plans.size()]}};
    };
    const auto check = [&](const es::live_model& tables) {
      ids listed = run_of(0, rows);
      std::shuffle(listed.begin(), listed.end(), random);
      floats expected(rows / 7 * dim), out = expected;
      es::table<es::int4, es::table_wise, es::cpu>(es::matrix("t", now, dim))
          .reader()
          .pool(es::bag_batch::fixed(listed, 7), es::sum, expected);
      for (const std::size_t replica : {0U, 1U, 0U}) {
        tables.table_reader("t", {.replica = replica}).pool(es::bag_batch::fixed(listed, 7), es::sum, out);
        CHECK_BITS(out, expected);
      }
    };
    options.directory = folder / std::to_string(index);
    options.journal_bytes = 2000;
    std::optional<live> tables(std::in_place, config(index), where, options);
    for (int round = 0; round < 6; ++round) {
      ids listed(60);
      const floats values = any_values(listed.size());
      for (std::size_t i = 0; i < listed.size(); ++i) {
        listed[i] = static_cast<std::int64_t>(random() % rows);
        std::copy_n(&values[i * dim], dim, &now[static_cast<std::size_t>(listed[i]) * dim]);
      }
      tables->apply(tables->begin_update().set("t", listed, values));
      if (round == 4) tables->replan({{"t", plans[(index + 3) % plans.size()]}}, where);
      check(*tables);
    }
    tables.reset();
    check(live(config(index + 1), where, options));
  }
  BOOST_TEST((read_file(folder / "t.embshard") == checkpoint));
}

BOOST_FIXTURE_TEST_CASE(a_virtual_table_gains_ids_up_to_its_limit, with_folder) {
  options.max_new_ids = 2;
  const std::vector<es::table_config> config = {
      {es::virtual_matrix(numbered{2}.source(2), ids{5, 1LL << 61}, ids{2}, 1ULL << 62), {}, {}, es::table_wise{2}}};
  std::optional<live> tables(std::in_place, config, where, options);
  {
    es::reader reader = tables->table_reader("t");
    es::prefetched early = reader.prefetch(ids{77, 5});
    tables->apply(tables->begin_update().set("t", ids{77, 5, 1LL << 50, 77}, floats{1, 1, 6, 6, 7, 7, 8, 8}));
    floats out(4);
    const es::lookup_result before = reader.gather(std::move(early), out);
    BOOST_TEST((before.version == 0U && before.missing == 1U));
    CHECK_BITS(out, {0, 0, 0, 1});
  }
  CHECK_FAILS(tables->apply(tables->begin_update().set("t", ids{5, 78}, floats(4))), out_of_memory, "table 't'",
              "max_new_ids is 2");
  for (int opening = 0; opening < 2; ++opening) {
    CHECK_BITS(gathered(*tables, {77, 5, 1LL << 50, 78, 1LL << 61}), {8, 8, 6, 6, 7, 7, 0, 0, 2, 3});
    tables.emplace(config, where, options);
  }
  tables.reset();
  options.max_new_ids = 1;
  CHECK_FAILS(live(config, where, options), out_of_memory, "max_new_ids is 1");
}

BOOST_FIXTURE_TEST_CASE(a_space_of_keys_takes_updates, with_folder) {
  using tier = es::cached<es::cpu, es::ssd<endless_storage>>;
  const auto keyed = es::places<tier>().add<tier>({4 << 10});
  options.journal_bytes = 0;
  for (const std::int64_t key : {1LL << 55, 3LL, 1LL << 40, 9LL}) {
    live tables({{{"t", 1ULL << 60, 2, es::format_of<es::fp32>()}}}, keyed, options);
    CHECK_BITS(gathered(tables, {key}), {1, 1});
    tables.apply(tables.begin_update().set("t", ids{key}, floats{static_cast<float>(key), 2}));
    tables.replan({{"t", es::row_wise::even(2)}}, keyed);
    CHECK_BITS(gathered(tables, {key, 4, 1LL << 55}), {static_cast<float>(key), 2, 1, 1, 0x1p55F, 2});
  }
}

BOOST_FIXTURE_TEST_CASE(a_pruned_id_is_skipped, with_folder) {
  const ids kept = {-1, 1, -1, 0, 9};
  live tables({{numbered{2}.source(2), {}, {.rules = {.pruning = kept}}}});
  tables.apply(tables.begin_update().set("t", ids{3, 2}, floats{7, 7, 8, 8}));
  CHECK_BITS(gathered(tables, {0, 1}), {7, 7, 2, 3});
  CHECK_FAILS(tables.apply(tables.begin_update().set("t", ids{4}, floats(2))), bad_id, "row 9");
  CHECK_FAILS(tables.route_from("t", {}), unsupported, "pruned");
}

BOOST_FIXTURE_TEST_CASE(a_slow_reader_keeps_its_version_within_bounded_memory, with_folder) {
  options.max_pending_bytes = 100 << 10, options.patience = 1ms, options.journal_bytes = 0;
  std::optional<live> tables(std::in_place, model.tables(es::row_wise()), where, options);
  std::uint64_t version = 0;
  {
    es::reader reader = tables->table_reader("dense");
    es::prefetched early = reader.prefetch(model.every(1));
    const auto update_for_ever = [&] {
      while (true) {
        version = tables->apply(model.update(*tables, version + 1));
        BOOST_TEST_REQUIRE(model.version_in(*tables) == version);
        BOOST_TEST_REQUIRE(held(*tables, es::memory_role::updates) <= 2 * options.max_pending_bytes);
        BOOST_TEST_REQUIRE(version < 200U);
      }
    };
    CHECK_FAILS(update_for_ever(), timed_out, "still holds version 0");
    BOOST_TEST((version > 8U && !tables->settle()));
    floats out(1200 * editions::dim);
    const es::lookup_result seen = reader.gather(std::move(early), out);
    BOOST_TEST(seen.version == 0U);
    CHECK_BITS(out, model.rows(model.every(1), 0, false));
  }
  // None of them has left the journal.
  tables.emplace(model.tables(es::column_wise()), where, options);
  BOOST_TEST(model.version_in(*tables) == version);
  tables->apply(model.update(*tables, version + 1));
  const auto is_pending = [](const es::memory_holder& holder) {
    return holder.role == es::memory_role::updates && holder.tier != "index";
  };
  BOOST_TEST(tables->ledger().snapshot().bytes(is_pending) < 10'000U);
}

BOOST_FIXTURE_TEST_CASE(a_bad_update_changes_nothing, with_folder) {
  live tables({{numbered{2}.source(3), "int4"}}, {.max_pending_bytes = 4096});
  const floats before = gathered(tables, {0, 1, 2});
  es::row_update update = tables.begin_update();
  CHECK_FAILS(update.set("u", ids{0}, floats(2)), not_found, "no table 'u'");
  CHECK_FAILS(update.set("t", ids{0, 3}, floats(4)), bad_id, "table 't'", "id 3 at position 1");
  CHECK_FAILS(update.set("t", ids{-1}, floats(2)), bad_id, "id -1");
  CHECK_FAILS(update.set("t", ids{0}, floats(4)), size_mismatch, "2 rows", "1 ids");
  CHECK_FAILS(update.set("t", ids{0, 1}, floats{1, 2, NAN, 4}), bad_value, "table 't'", "row 1");
  CHECK_FAILS(update.set("t", ids{0}, es::matrix("", floats(2), 2), {1, 3}), invalid_argument, "columns [1, 3)");
  BOOST_TEST(tables.apply(update) == 1U);
  CHECK_FAILS(tables.apply(update, 1), invalid_argument, "version 1 does not come after");
  CHECK_FAILS(tables.apply(update.set("t", ids{2}, es::matrix("", floats(1), 1), {0, 1})), invalid_argument,
              "id 2 lacks column 1");
  CHECK_FAILS(tables.apply(tables.begin_update().set("t", ids(1000), floats(2000))), invalid_argument,
              "max_pending_bytes");
  CHECK_FAILS(tables.apply(live({{numbered{2}.source(3)}}).begin_update()), invalid_argument, "another model");
  CHECK_FAILS(tables.table_reader("u"), not_found, "no table 'u'");
  CHECK_BITS(gathered(tables, {0, 1, 2}), before);

  live on_a_drive({{numbered{2}.source(3), {}, {}, es::table_wise{1}}}, where);
  CHECK_FAILS(on_a_drive.apply(on_a_drive.begin_update().set("t", ids{0}, floats(2))), invalid_argument,
              "need a directory");
  tables.apply(tables.begin_update().set("t", ids{0}, floats(2)));
  CHECK_FAILS(tables.replan({{"t", es::table_wise{1}}}, where), invalid_argument, "need a directory");
}

BOOST_FIXTURE_TEST_CASE(a_directory_is_for_one_model_and_one_user, with_folder) {
  BOOST_TEST(!es::saved_model_in(options.directory));
  const auto config = model.tables({});
  std::optional<es::collection_reader> reader;
  {
    live tables(config, options);
    tables.apply(model.update(tables, 1));
    reader = tables.reader();
  }
  BOOST_TEST((model.read(*reader, model.every(1)) == 1U));
  CHECK_FAILS(live(config, options), busy, "in use");
  reader.reset();
  CHECK_FAILS(live({config[0]}, options), invalid_argument, "'monday'", "2 tables, not 1");
  CHECK_FAILS(live({config[1], config[0]}, options), invalid_argument, "it had 'dense' with 1200 fp32 rows");
  CHECK_FAILS(live(model.tables({}, 20), options), invalid_argument, "the source of 'dense' had other rows");
  CHECK_FAILS(live(config, {options.directory, "tuesday"}), invalid_argument, "'monday'", "'tuesday'");
  const es::saved_model saved = es::saved_model_in(options.directory).value_or(es::saved_model{});
  BOOST_TEST((saved.tag == "monday" && saved.version == 1U));
}

BOOST_FIXTURE_TEST_CASE(a_lost_file_is_refused, with_folder) {
  options.journal_bytes = 0;
  const auto config = model.tables(es::table_wise{1});
  for (live tables(config, where, options); tables.version() != 4;)
    tables.apply(model.update(tables, tables.version() + 1));
  std::filesystem::rename(options.directory + "/journal", folder / "journal");
  CHECK_FAILS(live(config, where, options), bad_file, "journal is missing");
  std::filesystem::rename(folder / "journal", options.directory + "/journal");
  std::filesystem::remove(options.directory + "/" + files_in(options.directory)[0]);
  CHECK_FAILS(live(config, where, options), bad_file, ".rows' was lost");
}

BOOST_FIXTURE_TEST_CASE(updates_stay_in_their_directory_when_a_link_to_it_moves_on, with_folder) {
  namespace fs = std::filesystem;
  const auto config = model.tables({});
  for (const char* release : {"first", "second"}) fs::create_directory(folder / release);
  fs::create_directory_symlink("first", folder / "current");
  options = {.directory = folder / "current/updates", .journal_bytes = 0};
  {
    live draining(config, options);
    fs::remove(folder / "current");
    fs::create_directory_symlink("second", folder / "current");
    live started(config, options);
    started.apply(model.update(started, 1));
    while (draining.version() != 5) draining.apply(model.update(draining, draining.version() + 1));
  }
  BOOST_TEST(model.version_in(live(config, {folder / "first/updates"})) == 5);
  BOOST_TEST(model.version_in(live(config, {folder / "second/updates"})) == 1);
}

BOOST_FIXTURE_TEST_CASE(a_directory_that_was_taken_away_takes_no_more_updates, with_folder) {
  namespace fs = std::filesystem;
  const auto config = model.tables({});
  for (const char* taken : {"", "/lock", "/journal"}) {
    BOOST_TEST_INFO_SCOPE(taken);
    fs::remove_all(options.directory);
    live tables(config, options);
    tables.apply(model.update(tables, 1));
    fs::rename(options.directory + taken, folder / "aside");
    CHECK_FAILS(tables.apply(model.update(tables, 2)), io, options.directory, "removed or replaced");
    BOOST_TEST(model.version_in(tables) == 1);
    fs::rename(folder / "aside", options.directory + taken);
    BOOST_TEST(tables.apply(model.update(tables, 2)) == 2U);
  }
  fs::remove_all(options.directory);
  live draining(config, options);
  fs::remove_all(options.directory);
  {
    live started(config, options);
    started.apply(model.update(started, 1));
    CHECK_FAILS(draining.replace(config, where, "tuesday"), io, "removed or replaced");
    started.apply(model.update(started, 2));
  }
  BOOST_TEST(model.version_in(live(config, options)) == 2);
}

BOOST_AUTO_TEST_CASE(a_route_sends_each_value_once_to_each_owner_and_to_no_other) {
  const es::plan ours{{{{0, 40}, {0, 6}, 0}, {{40, 100}, {0, 2}, 1}, {{40, 100}, {2, 6}, 2}, {{0, 100}, {0, 6}, 3, 1}}};
  const std::vector<std::size_t> hosts = {7, 7, 8, 9};
  const es::plan trainer{{{{0, 100}, {0, 1}}, {{0, 33}, {1, 6}}, {{33, 100}, {1, 6}}, {{0, 100}, {0, 6}, 0, 1}}};
  const es::weight_route route("t", {100, 6}, trainer, ours, hosts);
  std::map<std::size_t, std::vector<int>> arrivals;
  std::size_t from_second_copy = 0;
  for (std::size_t index = 0; index < trainer.shards.size(); ++index) {
    const es::shard& piece = trainer.shards[index];
    const ids listed = run_of(static_cast<std::int64_t>(piece.rows.begin), piece.rows.size());
    floats values;
    for (const std::int64_t id : listed) {
      for (std::size_t column = piece.columns.begin; column < piece.columns.end; ++column)
        values.push_back(numbered{6}.rows({id})[column]);
    }
    route.split(index, listed, values,
                [&](std::size_t owner, std::span<const std::int64_t> own, es::index_range columns,
                    std::span<const float> sent) {
                  arrivals[owner].resize(600);
                  for (std::size_t i = 0; i < sent.size(); ++i) {
                    const std::size_t at =
                        static_cast<std::size_t>(own[i / columns.size()]) * 6 + columns.begin + i % columns.size();
                    arrivals[owner][at] += sent[i] == static_cast<float>(at) ? 1 : 100;
                  }
                  from_second_copy += index == 3 ? sent.size() : 0;
                });
  }
  std::vector<int> once(600, 1);
  BOOST_TEST((arrivals.size() == 3U && arrivals[7] == once && arrivals[9] == once));
  std::fill_n(once.begin(), 240, 0);
  BOOST_TEST((arrivals[8] == once && from_second_copy == (600 + 600 + 360) / 2));
  CHECK_FAILS(route.split(1, ids{33}, floats(5), {}), bad_id, "id 33", "[0, 33)");
  CHECK_FAILS(route.split(1, ids{3}, floats(6), {}), size_mismatch, "5 columns");
  CHECK_FAILS(es::weight_route("t", {101, 6}, trainer, ours, hosts), bad_plan, "table 't'", "gap");
}

BOOST_FIXTURE_TEST_CASE(a_row_from_several_trainer_shards_is_quantized_whole, with_folder) {
  live tables({{numbered{4}.source(10), "int4", {}, es::column_wise::even(2)}}),
      direct({{numbered{4}.source(10), "int4"}});
  const es::weight_route route =
      tables.route_from("t", {{{{0, 10}, {0, 1}}, {{0, 10}, {1, 4}}, {{0, 10}, {0, 4}, 0, 1}}});
  es::row_update update = tables.begin_update().set(route, 0, ids{7}, floats(1));
  tables.apply(update.set(route, 0, ids{2, 7}, floats{-90, 50})
                   .set(route, 1, ids{7}, floats(3))
                   .set(route, 1, ids{7, 2}, floats{1, 2, 3, 4, 5, 6}));
  direct.apply(direct.begin_update().set("t", ids{2, 7}, floats{-90, 4, 5, 6, 50, 1, 2, 3}));
  CHECK_BITS(gathered(tables, run_of(0, 10), 4), gathered(direct, run_of(0, 10), 4));
  BOOST_TEST(gathered(tables, {2}, 4)[0] == -90);
}

BOOST_AUTO_TEST_SUITE_END()
