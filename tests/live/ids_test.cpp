// Ids that come and go in a live model: erasing, growth, expiry, and managed collision.
#include <deque>

#include "embshard/detail/engine/listed_ids.hpp"
#include "live/live_folder.hpp"
#include "support/churn.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(live_ids)
using namespace testing;
using namespace testing::live_models;
using namespace std::chrono_literals;

es::any_sharding any_cut(dice& random, std::uint64_t rows) {
  const std::size_t a = random.below(5), b = random.pick<std::size_t>({0, 0, 2, 4});
  const es::plan plans[] = {{{{{0, rows}, {0, 2}, b}}},
                            {{{{0, rows}, {0, 1}, a}, {{0, rows}, {1, 2}, b}}},
                            {{{{0, rows / 3}, {0, 2}, a}, {{rows / 3, rows}, {0, 2}, b}}},
                            {{{{0, rows}, {0, 2}, b, 0}, {{0, rows}, {0, 2}, a, 1}}}};
  return plans[random.below(4)];
}

BOOST_FIXTURE_TEST_CASE(every_version_agrees_with_a_map_across_prefetches_moves_and_restarts, with_folder) {
  options.journal_bytes = 4 << 10, options.patience = 1ms;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const std::uint64_t rows = seed % 3 == 0 ? 0 : 40;
    churn changes(seed, rows, seed % 3 == 2);
    dice& random = changes.random;
    options.directory = folder / std::to_string(seed);
    std::optional<live> tables(std::in_place, changes.tables(any_cut(random, rows)), where, options);
    std::deque<std::pair<es::prefetched, floats>> held;
    floats out(2 * changes.pool.size());
    const auto finish_oldest = [&] {
      tables->table_reader("t").gather(std::move(held.front().first), out);
      CHECK_BITS(out, held.front().second);
      held.pop_front();
    };
    for (int step = 0; step < 70; ++step) {
      BOOST_TEST_INFO_SCOPE("seed " << seed << ", step " << step);
      // Long enough for layers to be merged, and for the map to be outgrown.
      if (step % 35 < 7 && step % 3 == 0)
        held.emplace_back(tables->table_reader("t").prefetch(changes.pool), changes.expected());
      tables->apply(changes.update(*tables));
      if (random.one_in(5)) tables->replan({{"t", any_cut(random, rows)}}, where);
      if (step % 35 > 5 && !held.empty()) finish_oldest();
      if (held.empty() && random.one_in(7))
        tables.reset(), tables.emplace(changes.tables(any_cut(random, rows)), where, options);
      for (std::size_t copy = 0; copy < 2; ++copy) {
        tables->table_reader("t", {.replica = copy}).gather(changes.pool, out);
        CHECK_BITS(out, changes.expected());
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_versions_ids_and_rows_can_be_listed_while_others_follow_it) {
  es::detail::id_index map(8, nullptr);
  map.add(70, 0), map.add(5, 1), map.add(60, 2);
  const auto layer = [](const std::map<std::int64_t, std::int64_t>& rows) {
    auto made = std::make_shared<es::detail::row_layer>(0, es::row_size{8, 0}, nullptr, rows.size());
    for (const auto& [id, row] : rows) made->put_id(id, row);
    return made;
  };
  const es::detail::table_changes changes{
      {layer({{70, -1}, {8, 0}, {9, 3}}), layer({{9, -1}, {5, -1}, {99, 1}, {3, 4}})}, {std::shared_ptr<void>(), &map}};
  const es::table<es::fp32, es::table_wise, es::cpu> table(
      es::virtual_matrix(numbered{2}.source(3), ids{5, 70, 60}, ids{1, 2}, 100));
  const es::detail::listed_ids listed = es::detail::list_ids(*es::detail::snapshot_of(table), changes);
  ids found(listed.ids->rows);
  listed.ids->read(0, found);
  BOOST_TEST((found == ids{8, 3, 99, 60} && listed.rows == std::vector<std::uint32_t>{0, 4, 1, 2}));
  BOOST_TEST((listed.ids->space.buckets->starts == std::vector<std::uint64_t>{0, 2, 4}));
}

BOOST_FIXTURE_TEST_CASE(growth_stops_at_its_budget_and_freed_rows_cost_nothing, with_folder) {
  options.max_growth_bytes = 3 * (8 + 24);
  const std::vector<es::table_config> config = {{es::empty_virtual_matrix("t", 2)}, {es::empty_virtual_matrix("u", 2)}};
  std::optional<live> tables(std::in_place, config, where, options);
  tables->apply(tables->begin_update().set("t", ids{-1, -2}, floats{1, 1, 2, 2}));
  CHECK_FAILS(tables->apply(tables->begin_update().erase("t", ids{-1}).set("u", ids{5, 6}, floats(4))), out_of_memory,
              "table 'u'", "128 bytes", "max_growth_bytes is 96");
  CHECK_BITS(gathered(*tables, {-1, -2}), {1, 1, 2, 2});
  BOOST_TEST(tables->version() == 1U);

  options.max_growth_bytes = 0;
  tables.reset(), tables.emplace(config, where, options);
  tables->apply(tables->begin_update().set("t", ids{7}, floats{7, 7}).erase("t", ids{-1, 99}));
  CHECK_BITS(gathered(*tables, {-1, -2, 7}), {0, 0, 2, 2, 7, 7});
  CHECK_FAILS(tables->apply(tables->begin_update().set("t", ids{8}, floats(2))), out_of_memory, "max_growth_bytes");
}

BOOST_FIXTURE_TEST_CASE(a_table_grows_past_65536_ids_where_its_plan_says, with_folder) {
  const ids listed = run_of(-35'000, 70'000);
  const floats values = numbered{2}.rows(run_of(0, listed.size()));
  live tables({{es::empty_virtual_matrix("t", 2), {}, {}, es::table_wise{4}}}, where, options);
  BOOST_TEST(tables.ledger().snapshot().bytes(es::memory_kind::host) < 4096U);
  tables.apply(tables.begin_update().set("t", listed, values));
  BOOST_TEST((held(tables, es::memory_role::rows) == 0U && held(tables, es::memory_role::ids) <= 24 * listed.size()));
  CHECK_BITS(gathered(tables, {-35'000, 34'999}), numbered{2}.rows({0, 69'999}));
  CHECK_FAILS(tables.replan({{"t", es::table_wise{0}}}, where,
                            {{tables.ledger().snapshot().bytes(es::memory_kind::host) + 1000}}),
              out_of_memory, "peak");
  tables.replan({{"t", es::table_wise{0}}}, where);
  BOOST_TEST((held(tables, es::memory_role::rows) >= 8 * listed.size() &&
              held(tables, es::memory_role::rows) <= 9 * listed.size()));
  CHECK_BITS(gathered(tables, listed), values);
}

BOOST_FIXTURE_TEST_CASE(endless_inserts_and_erases_at_a_steady_count_take_no_more_room, with_folder) {
  options.journal_bytes = 16 << 10;
  for (const std::size_t tier : {0U, 4U}) {
    options.directory = folder / std::to_string(tier);
    live tables({{es::empty_virtual_matrix("t", 2), {}, {}, es::table_wise{tier}}}, where, options);
    std::size_t most_memory[2] = {}, most_drive[2] = {};
    for (std::int64_t step = 0; step < 120; ++step) {
      tables.apply(tables.begin_update()
                       .set("t", run_of(100 * step, 100), floats(200, 1))
                       .erase("t", run_of(100 * step - 1000, 100)));
      std::size_t drive = 0;
      for (const auto& file : std::filesystem::directory_iterator(options.directory)) drive += file.file_size();
      most_memory[step / 60] =
          std::max(most_memory[step / 60], tables.ledger().snapshot().bytes(es::memory_kind::host));
      most_drive[step / 60] = std::max(most_drive[step / 60], drive);
    }
    BOOST_TEST(most_memory[1] <= most_memory[0]);
    BOOST_TEST(most_drive[1] <= most_drive[0] + most_drive[0] / 10);
    BOOST_TEST(held(tables, es::memory_role::ids) <= 24 * 1000U);
    CHECK_BITS(gathered(tables, {10'999, 11'000}), {0, 0, 1, 1});
  }
}

BOOST_FIXTURE_TEST_CASE(ids_expire_by_the_age_of_their_last_update_across_restarts, with_folder) {
  std::chrono::system_clock::time_point now(1000h);
  options.clock = [&] { return now; };
  const std::vector<es::table_config> config = {{es::virtual_matrix(numbered{2, 1}.source(3), ids{-1, 5, 6})}};
  std::optional<live> tables(std::in_place, config, where, options);
  const auto reopen_after = [&](std::chrono::hours time) {
    tables.reset(), now += time, tables.emplace(config, where, options);
  };
  reopen_after(4h);
  tables->apply(tables->begin_update().set("t", ids{5, 7}, floats{8, 8, 9, 9}));
  // Times are kept even before anybody asks for them.
  options.time_to_live = {{"t", 10h}};
  reopen_after(5h);
  BOOST_TEST((tables->expire() == 0U && tables->version() == 1U));
  now += 1h;
  es::reader reader = tables->table_reader("t");
  es::prefetched early = reader.prefetch(ids{-1});
  tables->apply(tables->begin_update().set("t", ids{6, 8}, floats{3, 3, 4, 4}));
  BOOST_TEST((tables->expire(20) == 1U && tables->version() == 20U));
  CHECK_BITS(gathered(*tables, {-1, 5, 6, 7, 8}), {0, 0, 8, 8, 3, 3, 9, 9, 4, 4});
  floats out(2);
  reader.gather(std::move(early), out);
  CHECK_BITS(out, {1, 2});
  now += 4h;
  BOOST_TEST(tables->expire() == 2U);
  CHECK_BITS(gathered(*tables, {-1, 5, 6, 7, 8}), {0, 0, 0, 0, 3, 3, 0, 0, 4, 4});

  tables->replace(config, where, options.tag);
  reader = live({{numbered{2}.source(1)}}).table_reader("t");
  reopen_after(9h);
  BOOST_TEST(tables->expire() == 0U);
  now += 1h;
  BOOST_TEST(tables->expire() == 3U);
}

BOOST_AUTO_TEST_CASE(more_ids_than_one_update_takes_expire_in_turns) {
  std::chrono::system_clock::time_point now;
  live tables({{es::virtual_matrix(numbered{2}.source(500), run_of(0, 500))}},
              {.max_pending_bytes = 4096, .time_to_live = {{"t", 1s}}, .clock = [&] { return now; }});
  now += 1s;
  std::size_t total = 0;
  for (std::size_t count = 1; count != 0; total += count) count = tables.expire();
  BOOST_TEST((total == 500U && tables.version() > 1U));
}

BOOST_AUTO_TEST_CASE(calls_that_do_not_fit_the_table_are_refused) {
  const auto named = [](es::matrix_source source, const char* name) { return source.name = name, source; };
  const es::matrix_source rows = numbered{2}.source(2);
  const std::vector<es::table_config> config = {
      {named(rows, "plain")},
      {named(es::virtual_matrix(rows, ids{1, 2}, ids{2}, 10), "ranged")},
      {named(managed_matrix(rows, {1, 2}), "managed")},
      {named(es::managed_matrix(rows, es::hashed_collision{ids{-1, -1}, 1, 10}), "hashed")}};
  live tables(config);
  es::row_update update = tables.begin_update();
  CHECK_FAILS(update.erase("plain", ids{1}), unsupported, "table 'plain'", "not virtual");
  CHECK_FAILS(update.erase("ranged", ids{1, -1}), bad_id, "id -1 at position 1", "[0, 10)");
  CHECK_FAILS(update.set("ranged", ids{10}, floats(2)), bad_id, "id 10");
  CHECK_FAILS(update.assign("ranged", ids{1}, ids{0}), unsupported, "in place of assign");
  CHECK_FAILS(update.set_rows("plain", ids{0}, floats(2)), unsupported, "in place of set_rows");
  CHECK_FAILS(update.set("managed", ids{1}, floats(2)), unsupported, "assign and set_rows");
  CHECK_FAILS(update.assign("managed", ids{2, 1}, ids{0, 2}), bad_id, "row 2 at position 1");
  CHECK_FAILS(update.assign("managed", ids{1}, ids{0, 1}), size_mismatch, "2 rows for 1 ids");
  CHECK_FAILS(update.assign("hashed", ids{10}, ids{0}), bad_id, "id 10");
  CHECK_FAILS(update.set_rows("managed", ids{-1}, floats(2)), bad_id, "row -1");
  // Erasing an id also drops the columns that it was waiting to complete.
  update.set("ranged", ids{3}, es::matrix("part", floats{5}, 1), {0, 1}).erase("ranged", ids{3});
  tables.apply(update);
  floats out(6);
  tables.table_reader("ranged").gather(ids{1, 2, 3}, out);
  CHECK_BITS(out, {0, 1, 2, 3, 0, 0});
  CHECK_FAILS(tables.route_from("managed", {}), unsupported, "any 64-bit id");
  CHECK_FAILS(live(config, {.time_to_live = {{"managed", 1h}}}), unsupported, "'managed' has a time_to_live");
  CHECK_FAILS(live(config, {.time_to_live = {{"other", 1h}}}), not_found, "'other'");
  CHECK_FAILS(live(config, {.time_to_live = {{"ranged", 0h}}}), invalid_argument, "not positive");
}

BOOST_AUTO_TEST_SUITE_END()
