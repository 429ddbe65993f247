// Moving a live model to another plan, and replacing it.
#include "live/live_folder.hpp"
#include "support/allocations.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(live_moves)
using namespace testing;
using namespace testing::live_models;
using namespace std::chrono_literals;

BOOST_FIXTURE_TEST_CASE(a_reader_keeps_its_scratch_and_its_prefetches_across_a_move_and_a_replacement, with_folder) {
  live tables(model.tables(es::table_wise{4}), where, options);
  counting_memory scratch;
  es::collection_reader reader = tables.reader({.reader = {.max_ids = 8, .max_bags = 1, .memory = &scratch}});
  const std::vector<std::string> keys = {"dense", "virtual"};
  const ids listed = {5, 6}, lengths = {1, 1};
  const es::keyed_batch batch{keys, listed, lengths};
  floats out(2 * editions::dim), expected = model.rows({5, 6}, 0, false);
  es::prefetched early = reader.prefetch(batch);
  static_cast<void>(reader.prefetch(batch));
  const std::size_t allocations = scratch.allocations;

  tables.replan({{"dense", es::table_wise{0}}}, where);
  reader.pool(batch, out);
  CHECK_BITS(out, expected);
  reader.pool(reader.prefetch(batch), out);
  CHECK_BITS(out, expected);
  BOOST_TEST(scratch.allocations == allocations);
  BOOST_TEST(reader.path().has_value());

  tables.replace({{es::matrix("dense", floats(12, 3), 2)}}, where, "tuesday");
  BOOST_TEST((reader.layout(batch).pooled.size == 2U && reader.layout(early).pooled.size == out.size()));
  const es::lookup_result result = reader.pool(std::move(early), out);
  BOOST_TEST(result.version == 0U);
  CHECK_BITS(out, expected);
  BOOST_TEST((scratch.allocations == allocations && !reader.path().has_value()));
}

BOOST_FIXTURE_TEST_CASE(a_move_keeps_the_caches_warm_and_the_updates_coming, with_folder) {
  live tables(model.tables(es::table_wise{2}), where, options);
  es::collection_reader reader = tables.reader();
  const ids hot = run_of(100, 10, 2);
  for (int pass = 0; pass < 3; ++pass) BOOST_TEST((model.read(reader, hot) == 0U));
  tables.replan({{"dense", es::table_wise{3}}, {"virtual", es::table_wise{3}}}, where);
  BOOST_TEST((tables.plan("dense").shards[0].tier == 3U && reads.exchange(0) == 20U));
  BOOST_TEST((model.read(reader, hot) == 0U && reads == 0U));
  tables.replace(model.tables(es::table_wise{3}, 1), where);
  BOOST_TEST(reads.exchange(0) == 20U);
  floats out(hot.size() * editions::dim);
  BOOST_TEST(tables.table_reader("virtual").gather(hot, out).rows_fetched == 0U);
}

/// Host memory that runs `during` once all its rows have been read from the old shards.
struct interrupted_cpu : es::cpu {
  struct options {
    std::function<void()> during;
  };
  struct shard : es::cpu::shard {
    std::function<void()> during;
    shard(const options& settings, const es::shard_info& info) : es::cpu::shard({}, info), during(settings.during) {}
    void seal() const { during(); }
  };
};

BOOST_FIXTURE_TEST_CASE(an_update_during_a_move_reaches_the_new_shards, with_folder) {
  live tables(model.tables({}));
  const auto update = [&] { tables.apply(model.update(tables, tables.version() + 1)); };
  es::model_plan planned;
  for (const char* name : {"dense", "virtual"}) planned.tables.push_back({name, {}, tables.plan(name)});
  tables.replan(planned, es::places<interrupted_cpu>().add<interrupted_cpu>({update}));
  BOOST_TEST(model.version_in(tables) == 2);
}

BOOST_AUTO_TEST_CASE(ten_times_the_tables_take_ten_times_the_allocations_to_move) {
  const auto allocations_for = [](std::size_t count) {
    std::vector<es::table_config> config(count, {numbered{2}.source(3)});
    std::map<std::string, es::any_sharding> halves;
    for (es::table_config& table : config)
      halves.emplace(table.source.name = std::to_string(halves.size()), es::row_wise::even(2));
    live tables(config);
    const std::size_t before = heap_allocations();
    tables.replan(halves, es::places<es::cpu>().add<es::cpu>());
    const std::size_t after = heap_allocations();
    for (const auto& [name, cut] : halves) BOOST_TEST_REQUIRE(tables.plan(name).shards.size() == 2U);
    return after - before;
  };
  BOOST_TEST(allocations_for(300) < 11 * allocations_for(30));
}

BOOST_FIXTURE_TEST_CASE(the_tables_before_one_that_fails_are_moved_with_their_updates, with_folder) {
  live tables(model.tables({}));
  const auto update_or_fail = [&] {
    if (tables.apply(model.update(tables, tables.version() + 1)) == 3) throw es::error(es::errc::io, "gone");
  };
  const auto tiers = es::places<interrupted_cpu>().add<interrupted_cpu>({update_or_fail});
  CHECK_FAILS(tables.replan({{"dense", es::row_wise::even(2)}, {"virtual", es::row_wise::even(2)}}, tiers), io, "gone");
  BOOST_TEST((tables.plan("dense").shards.size() == 2U && tables.plan("virtual").shards.size() == 1U));
  BOOST_TEST(model.version_in(tables) == 3);
}

BOOST_AUTO_TEST_CASE(rows_behind_a_pending_prefetch_are_copied_only_a_few_times) {
  const auto bytes_for = [](std::int64_t updates) {
    const es::memory_ledger ledger(100'000);
    live tables({{numbered{2}.source(4000)}}, {.loading = {.ledger = ledger}});
    const es::prefetched pending = tables.table_reader("t").prefetch(ids{0});
    const numbered later{2, 0.5F};
    for (std::int64_t first = 0; first < 10 * updates; first += 10)
      tables.apply(tables.begin_update().set("t", run_of(first, 10), later.rows(run_of(first, 10))));
    const ids all = run_of(0, static_cast<std::size_t>(10 * updates));
    CHECK_BITS(with_folder::gathered(tables, all), later.rows(all));
    std::size_t total = 0;
    for (const es::memory_event& event : ledger.snapshot().history) {
      if (event.what == es::memory_event::action::allocated && event.block.holder->role == es::memory_role::updates)
        total += event.block.bytes;
    }
    return total;
  };
  BOOST_TEST(bytes_for(400) < 16 * bytes_for(40));
}

/// Its first 100 keys can be put in memory.
struct with_hot_keys : with_folder {
  using endless = es::ssd<endless_storage>;
  static constexpr std::uint64_t keys = 1ULL << 60;
  static constexpr std::int64_t far = 1LL << 55;

  es::plan split{{{{0, 100}, {0, 2}, 1}, {{100, keys}, {0, 2}, 0}}};
  es::matrix_source source{"t", keys, 2, es::format_of<es::fp32>(), [](std::uint64_t, std::span<std::byte> out) {
                             std::memcpy(out.data(), floats(out.size() / sizeof(float), 1).data(), out.size());
                           }};

  static es::places<endless, interrupted_cpu> tiers(std::function<void()> during = [] {}) {
    return es::places<endless, interrupted_cpu>().add<endless>().add<interrupted_cpu>({std::move(during)});
  }

  static void update(live& tables) {
    tables.apply(tables.begin_update().set("t", ids{70, far, 3}, floats{2, 3, 4, 5, 6, 7}));
  }

  static void check(const live& tables) { CHECK_BITS(gathered(tables, {70, far, 3, 0}), {2, 3, 4, 5, 6, 7, 1, 1}); }
};

BOOST_FIXTURE_TEST_CASE(and_so_it_does_in_a_space_of_keys, with_hot_keys) {
  source.read = {};
  live tables({{source}}, tiers(), options);
  tables.replan({{"t", split}}, tiers([&] { update(tables); }));
  check(tables);
}

BOOST_FIXTURE_TEST_CASE(keys_in_memory_have_their_updates_after_a_restart, with_hot_keys) {
  options.journal_bytes = 0;
  {
    live tables({{source, {}, {}, split}}, tiers(), options);
    update(tables);
  }
  // From the journal, and then from a segment alone.
  for (int time = 0; time < 2; ++time) {
    live tables({{source, {}, {}, split}}, tiers(), options);
    check(tables);
    for (int step = 0; step < 20; ++step) tables.apply(tables.begin_update().set("t", ids{99}, floats{8, 8}));
  }
}

BOOST_FIXTURE_TEST_CASE(a_move_stays_within_its_peak_and_its_rate, with_folder) {
  const es::memory_ledger ledger(1000);
  std::vector<es::table_config> config(3, {numbered{250}.source(100)});
  config[1].source.name = "u", config[2].source.name = "v";
  live tables(config, {.loading = {.ledger = ledger}});
  const std::map<std::string, es::any_sharding> halves = {
      {"t", es::row_wise::even(2)}, {"u", es::row_wise::even(2)}, {"v", es::row_wise::even(2)}};
  const auto memory = es::places<es::cpu>().add<es::cpu>();
  CHECK_FAILS(tables.replan(halves, memory, {{390'000}}), out_of_memory, "within a peak of 390000",
              "100000 as rows of 'u' on cpu");
  CHECK_FAILS(tables.replace(config, memory, {}, {{590'000}}), out_of_memory, "within a peak of 590000");

  const auto start = std::chrono::steady_clock::now();
  tables.replan(halves, memory, {.peak = {410'000}, .bytes_per_second = 3'000'000});
  BOOST_TEST((std::chrono::steady_clock::now() - start >= 100ms));
  std::size_t now = 0, peak = 0;
  for (const es::memory_event& event : ledger.snapshot().history) {
    if (event.what == es::memory_event::action::allocated) peak = std::max(peak, now += event.block.bytes);
    if (event.what == es::memory_event::action::freed) now -= event.block.bytes;
  }
  BOOST_TEST((peak >= 400'000U && peak <= 410'000U && held(tables, es::memory_role::rows) == 300'000U));
}

BOOST_FIXTURE_TEST_CASE(a_failed_replacement_leaves_the_old_model_in_service, with_folder) {
  model.reign = 3;
  std::optional<live> tables(std::in_place, model.tables(es::table_wise{4}), where, options);
  tables->apply(model.update(*tables, 1));
  auto broken = model.tables(es::table_wise{4}, 3);
  broken[1].source.read = [](std::uint64_t /*first*/, std::span<std::byte> /*out*/) {
    throw es::error(es::errc::io, "gone");
  };
  CHECK_FAILS(tables->replace(broken, where, "tuesday"), io, "table 'virtual'", "gone");
  BOOST_TEST(model.version_in(*tables) == 1);
  const es::row_update late = model.update(*tables, 2);
  tables->apply(late);

  BOOST_TEST(tables->replace(model.tables(es::row_wise(), 3), where, "tuesday") == 3U);
  BOOST_TEST(model.version_in(*tables) == 3);
  CHECK_FAILS(tables->apply(late), invalid_argument, "replaced");
  tables->apply(model.update(*tables, 4));
  BOOST_TEST(files_in(options.directory).size() == 2U);
  tables.emplace(model.tables({}, 3), es::live_options{options.directory, "tuesday"});
  BOOST_TEST(model.version_in(*tables) == 4);
}

BOOST_FIXTURE_TEST_CASE(tagged_shards_outlast_a_move_and_a_replacement_that_fails, with_folder) {
  const auto tagged = [&](const char* tag) {
    return every_tier().add<es::ssd<es::direct_file>>({folder / "shards", tag});
  };
  std::vector<es::table_config> config = {{numbered{2}.source(3)}};
  std::optional<live> tables(std::in_place, config, tagged("old"), options);
  tables->apply(tables->begin_update().set("t", ids{1}, floats{7, 7}));
  tables->replan({{"t", es::table_wise{}}}, tagged("old"));
  CHECK_FAILS(tables->replace(config, tagged("new")), invalid_argument, "tagged 'old'", "another path");
  config[0].source.read = nullptr;
  tables.emplace(config, tagged("old"), options);
  CHECK_BITS(gathered(*tables, {0, 1}), {0, 1, 7, 7});
}

BOOST_FIXTURE_TEST_CASE(a_prefetched_batch_keeps_its_version_across_a_move, with_folder) {
  options.patience = 1ms;
  live tables(model.tables(es::table_wise{2}), where, options);
  es::reader reader = tables.table_reader("dense");
  es::prefetched early = reader.prefetch(model.every(1));
  tables.apply(model.update(tables, 1));
  tables.replan({{"dense", es::table_wise{}}}, where);
  floats out(1200 * editions::dim);
  const es::lookup_result seen = reader.gather(std::move(early), out);
  BOOST_TEST(seen.version == 0U);
  CHECK_BITS(out, model.rows(model.every(1), 0, false));
  BOOST_TEST(tables.settle());
  BOOST_TEST(tables.ledger().snapshot().bytes(es::memory_kind::drive) == 600 * 32U);
  CHECK_FAILS(tables.replace(model.tables(es::table_wise{1}), where, {},
                             {{tables.ledger().snapshot().bytes(es::memory_kind::host) + 1000}}),
              out_of_memory, "ids of 'virtual'");
}

BOOST_AUTO_TEST_SUITE_END()
