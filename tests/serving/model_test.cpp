// What a model means by its tables, and the calls that serve all of them at once.
#include "embshard/embshard.hpp"
#include "support/allocations.hpp"
#include "support/numbered_rows.hpp"
#include "support/paced_storage.hpp"
#include "support/random_model.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(serving_model)
using namespace testing;

using names = std::vector<std::string>;
using paced = es::ssd<paced_storage>;
using cached = es::cached<es::cpu, es::ssd<vector_storage>>;
using host_places = es::places<es::cpu, paced, cached>;

es::table_config small(const std::string& name, es::table_use use = {}, es::any_sharding sharding = {}) {
  return {es::matrix(name, small_table, 2), {}, std::move(use), std::move(sharding)};
}

/// Runs the tasks in turn, last to first, and counts them.
struct counting_executor {
  std::vector<std::size_t> runs;

  [[nodiscard]] static std::size_t concurrency() { return 5; }
  void run(std::size_t count, es::task_ref task) {
    runs.push_back(count);
    while (count != 0) task(--count);
  }
};

BOOST_AUTO_TEST_CASE(many_features_on_any_threads_give_the_unsharded_bits) {
  es::thread_pool pool(3);
  counting_executor in_reverse;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed + 2000);
    const random_model model(random, 2, 40);
    host_places where;
    seed % 3 == 0 ? where.add<es::cpu>().add<es::cpu>()
                  : where.add<cached>({seed % 3 == 1 ? 20'000U : 1U << 20}).add<es::cpu>();
    const with_model_precisions<es::collection> tables(model.tables(), where);
    const es::executor_ref choices[] = {{}, pool, in_reverse, pool};
    es::collection_reader reader = tables.reader({.reader = {.cpu = {choices[seed % 4]}}});
    for (int round = 0; round < 2; ++round) model.check_whole(model.batch(random, 60), through_lookup(reader));
    model.check_whole(model.batch(random, 60), through_prefetch(reader, reader));
  }
  BOOST_TEST(!in_reverse.runs.empty());
}

BOOST_AUTO_TEST_CASE(threads_share_the_probes_and_the_pooling_of_features_that_are_each_too_small) {
  std::vector<es::table_config> configs(200);
  names keys;
  for (es::table_config& table : configs) table = small(keys.emplace_back("t" + std::to_string(keys.size())));
  // A cache that had room for the whole table would need no probes.
  for (es::table_config& table : configs) table.source = es::virtual_matrix(table.source, ids{0, 1, 2, 3}, ids{4}, 4);
  counting_executor threads;
  es::collection_reader reader =
      es::collection<es::fp32>(configs, host_places().add<cached>({4096})).reader({.reader = {.cpu = {threads}}});
  const ids listed(keys.size() * 200, 2), lengths(listed.size(), 1);
  std::vector<es::float16> out(2 * listed.size());
  reader.warm({keys, listed, lengths});
  threads.runs.clear();
  BOOST_TEST(reader.pool({keys, listed, lengths}, out).rows_fetched == 0U);
  BOOST_TEST((threads.runs.size() == 2U && threads.runs[0] >= 5U && threads.runs[1] >= 5U));
  for (std::size_t i = 0; i < out.size(); ++i) BOOST_REQUIRE(static_cast<float>(out[i]) == (i % 2 == 0 ? 3.0F : 30.0F));
}

BOOST_AUTO_TEST_CASE(each_table_says_whether_it_takes_weights) {
  es::collection_reader reader =
      es::collection<es::fp32>({small("plain", {.features = {"k"}, .is_weighted = false}),
                                small("weighted", {.features = {"k"}, .is_weighted = true}),
                                small("silent", {.features = {"k"}}), small("greatest", {es::max, {"k"}})})
          .reader();
  floats out(8);
  reader.pool({names{"k"}, ids{0, 2}, ids{2}, {}, floats{5, 7}}, out);
  CHECK_BITS(out, {4, 40, 26, 260, 26, 260, 3, 30});
  CHECK_FAILS(reader.pool({names{"k"}, ids{0, 2}, ids{2}}, out), invalid_argument, "table 'weighted'", "no weights");
  CHECK_FAILS(es::collection<es::fp32>({small("a", {.mode = es::max, .is_weighted = true})}), invalid_argument,
              "max pooling takes no weights");
}

BOOST_AUTO_TEST_CASE(position_weights_take_the_place_of_the_batchs) {
  es::table_use use{.features = {"x", "y"}, .position_weights = {{"x", {0.5, 0.25, 0.125}}}};
  es::collection_reader reader = es::collection<es::fp32>({small("a", use)}).reader();
  floats out(8);
  reader.pool({names{"y", "x"}, ids(6), ids{1, 1, 3, 1}, {}, floats(6, 2)}, out);
  CHECK_BITS(out, {0.875, 8.75, 2, 20, 0.5, 5, 2, 20});
  CHECK_FAILS(reader.pool({names{"y", "x"}, ids(6), ids{1, 1, 0, 4}}, out), bad_offsets, "feature 'x'",
              "bag 1 has 4 ids", "only 3");
  use.position_weights["z"] = {1};
  CHECK_FAILS(es::collection<es::fp32>({small("a", use)}), invalid_argument, "'z', which is none of its features");
  CHECK_FAILS(es::collection<es::fp32>({small("a", {.position_weights = {{"a", {NAN}}}})}), bad_value,
              "not all finite");
}

BOOST_AUTO_TEST_CASE(sequence_tables_stay_out_of_the_pooled_output) {
  const es::collection<es::fp32> tables({small("s", {.rules = {1}, .is_sequence = true}), small("p", {.rules = {1}})});
  es::collection_reader reader = tables.reader();
  const names keys = {"p", "s"};
  const ids listed = {0, 1, 1, 3}, lengths = {2, 2};
  floats pooled(2), sequences(4);
  reader.lookup({keys, listed, lengths}, pooled, sequences);
  CHECK_BITS(pooled, {1, 10});
  CHECK_BITS(sequences, {2, 20, 4, 40});
  BOOST_TEST(reader.last_layout().blocks.at(0).name == "p");
  reader.pool({names{"p"}, ids{3}, ids{1}}, pooled);
  CHECK_BITS(pooled, {4, 40});
  reader.gather({names{"s"}, ids{3, 0}, ids{2}}, sequences);
  CHECK_BITS(sequences, {4, 40, 1, 10});
  BOOST_TEST(reader.last_layout().blocks.at(0).name == "s");
  CHECK_FAILS(reader.lookup({keys, listed, lengths}, pooled, pooled), size_mismatch, "sequence output holds 2",
              "needs 4");
  CHECK_FAILS(reader.pool(reader.prefetch({keys, listed, lengths}), pooled), size_mismatch, "sequence output");
  es::collection_reader only_sequences = tables.reader({.outputs = {"s"}});
  only_sequences.gather(only_sequences.prefetch({keys, listed, lengths}), sequences);
  CHECK_BITS(sequences, {2, 20, 4, 40});
  // A reader of sequence tables alone may still sum them.
  tables.reader({.outputs = {"s"}}).pool({keys, listed, lengths}, pooled);
  CHECK_BITS(pooled, {4, 40});
}

BOOST_AUTO_TEST_CASE(shared_features_are_read_once_and_given_to_every_sample) {
  es::statistics stats;
  es::collection_reader reader =
      es::collection<es::fp32>({small("user"), small("place"), small("item")}).reader({.reader = {.stats = &stats}});
  const names keys = {"item", "user", "place"}, shared = {"place", "user"};
  const ids listed = {0, 1, 2, 0, 3, 1}, lengths = {1, 1, 1, 2, 1};
  floats out(20, -1);
  reader.pool({.keys = keys, .ids = listed, .lengths = lengths, .shared = shared}, {out, 7});
  CHECK_BITS(out, {5, 50, 2, 20, 1, 10, -1, 5, 50, 2, 20, 2, 20, -1, 5, 50, 2, 20, 3, 30});
  BOOST_TEST(stats.read().at("user").ids == 2U);

  const auto pool = [&](const names& named, const ids& sizes = {}) {
    return reader.pool({.keys = keys, .ids = listed, .lengths = lengths, .batch_sizes = sizes, .shared = named},
                       {out, 7});
  };
  CHECK_FAILS(pool({"users"}), not_found, "shares 'users'");
  CHECK_FAILS(pool({"user", "user"}), invalid_argument, "'user' twice");
  CHECK_FAILS(pool(keys), size_mismatch, "5 bags", "3 shared keys");
  CHECK_FAILS(pool(shared, {3, 1, 1}), invalid_argument, "not both");
}

BOOST_AUTO_TEST_CASE(keys_that_differ_in_any_one_letter_are_told_apart) {
  for (std::size_t size = 1; size <= 26; ++size) {
    for (std::size_t letter = 0; letter < size; ++letter) {
      names keys(2, std::string(size, 'a'));
      keys[1][letter] = 'b';
      es::collection_reader reader = es::collection<es::fp32>({small(keys[0])}).reader();
      floats out(2);
      for (const float expected : {1.0F, 2.0F}) {
        reader.pool({keys, ids{0, 1}, ids{1, 1}}, out);
        BOOST_REQUIRE(out[0] == expected);
        std::swap(keys[0], keys[1]);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_prefetch_starts_all_tables_keeps_deadlines_and_suits_any_copy) {
  pace first, second;
  const es::collection<es::fp32> tables(
      {small("a", {}, es::replicated{{0, 1}}), small("b", {.default_row = {7, 7}}, es::table_wise{1})},
      host_places().add<paced>({&first}).add<paced>({&second}));
  es::collection_reader reader = tables.reader(), other_copy = tables.reader({.reader = {.replica = 1}});
  const names keys = {"a", "b"};
  ids listed = {0, 1, 2}, lengths = {1, 2};
  second.stalled = {2};
  es::prefetched late = reader.prefetch({keys, listed, lengths}), failing = reader.prefetch({keys, listed, lengths});
  BOOST_TEST((first.batches == 2U && second.batches == 2U));
  BOOST_TEST(!late.wait(in_milliseconds(5)));
  listed = lengths = {9, 9};
  floats out(4);
  std::vector<std::uint8_t> mask(3);
  const es::lookup_result result =
      other_copy.pool(std::move(late), out, {.until = in_milliseconds(5), .late = es::on_miss::fill, .mask = mask});
  BOOST_TEST(result.missing == 1U);
  CHECK_BITS(out, {1, 10, 9, 27});
  BOOST_TEST(mask == (std::vector<std::uint8_t>{0, 0, 1}));
  CHECK_FAILS(reader.pool(std::move(failing), out, {.until = in_milliseconds(5)}), timed_out, "feature 'b'",
              "position 1");

  CHECK_FAILS(reader.prefetch({keys, ids{0, 4}, ids{1, 1}}), bad_id, "feature 'b'", "id 4");
  CHECK_FAILS(tables.reader({.outputs = {"b", "a"}}).pool(reader.prefetch({keys, ids{0, 1}, ids{1, 1}}), out),
              invalid_argument, "other outputs");
  CHECK_FAILS(tables.table("a").reader().gather(reader.prefetch({keys, ids{0, 1}, ids{1, 1}}), out), invalid_argument,
              "another table or collection");
  CHECK_FAILS(tables.reader({.pools_at_owner = true}).prefetch({keys, ids{0, 1}, ids{1, 1}}), unsupported,
              "at the owner");

  out.resize(2);
  tables.table("a").reader({.replica = 1}).gather(tables.table("a").reader().prefetch(ids{3}), out);
  CHECK_BITS(out, {4, 40});
}

BOOST_AUTO_TEST_CASE(past_its_deadline_a_lookup_looks_at_each_table_once) {
  pace script{.rows_a_step = 1};
  es::collection_reader reader =
      es::collection<es::fp32>({small("a"), small("b"), small("c")}, host_places().add<paced>({&script})).reader();
  const es::miss_rules misses{.until = in_milliseconds(0), .late = es::on_miss::fill};
  BOOST_TEST(
      reader.pool({names{"a", "b", "c"}, ids{0, 1, 2, 0, 1, 2, 0, 1, 2}, ids{3, 3, 3}}, floats(6), misses).missing ==
      6U);
}

BOOST_AUTO_TEST_CASE(a_failure_counts_only_against_its_own_table_and_the_last_layout_stays) {
  es::statistics stats;
  es::collection_reader reader =
      es::collection<es::fp32>({small("a"), small("b")}).reader({.reader = {.stats = &stats}});
  BOOST_TEST(reader.last_layout().blocks.at(1).name == "b");
  floats out(4);
  CHECK_FAILS(reader.pool({names{"a", "b"}, ids{4, 0}, ids{1, 1}}, out), bad_id, "'a'");
  CHECK_FAILS(reader.pool({names{"a"}, ids{0}, ids{1}}, out), not_found, "'b'");
  reader.pool({names{"a", "b"}, ids{0, 0}, ids{1, 1}}, out);
  reader.warm({names{"a"}, ids{0}, ids{1}});
  BOOST_TEST(reader.last_layout().size == 4U);
  const es::statistics_report counts = stats.read();
  BOOST_TEST((counts.at("a").lookups == 2U && counts.at("a").errors[static_cast<int>(es::errc::bad_id)] == 1U));
  BOOST_TEST((counts.at("b").lookups == 1U && counts.at("b").errors == es::table_statistics().errors));
}

BOOST_AUTO_TEST_CASE(warming_fills_the_caches_of_the_keys_that_it_is_given_until_its_deadline) {
  using slow = es::cached<es::cpu, paced>;
  pace script;
  es::collection_reader reader =
      es::collection<es::fp32>({small("a"), small("b")}, es::places<slow>().add<slow>({4096, {&script}}))
          .reader({.reader = {.max_ids = 2}});
  BOOST_TEST(reader.warm({names{"b"}, ids{0, 1, 2}, ids{3}}).rows_fetched == 3U);
  BOOST_TEST(reader.pool({names{"a", "b"}, ids{0, 1, 2}, ids{1, 2}}, floats(4)).rows_fetched == 1U);
  script.stalled = {3};
  BOOST_TEST(reader.warm({names{"a"}, ids{0, 3, 1}, ids{3}}, in_milliseconds(100)).missing == 2U);
  CHECK_FAILS(reader.warm({names{"a"}, ids{4}, ids{1}}), bad_id, "feature 'a'");
}

BOOST_AUTO_TEST_CASE(a_warmed_up_lookup_allocates_nothing) {
  es::thread_pool threads(2);
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    dice random(seed + 3000);
    const random_model model(random, 2, 8);
    es::collection_reader reader =
        with_model_precisions<es::collection>(model.tables(), host_places().add<es::cpu>().add<cached>({20'000}))
            .reader({.reader = {.cpu = {threads}}});
    const model_batch batches[] = {model.batch(random), model.batch(random)};
    floats pooled(reader.layout(batches[0].view()).pooled.size + reader.layout(batches[1].view()).pooled.size);
    floats sequences(reader.layout(batches[0].view()).sequences.size + reader.layout(batches[1].view()).sequences.size);
    std::size_t before = 0;
    for (int round = 0; round < 2; ++round) {
      before = heap_allocations();
      for (const model_batch& batch : batches) {
        const es::model_layout& layout = reader.layout(batch.view());
        const std::span first(pooled.data(), layout.pooled.size), second(sequences.data(), layout.sequences.size);
        reader.lookup(batch.view(), first, second);
        reader.lookup(reader.prefetch(batch.view()), first, second);
      }
    }
    const std::size_t after = heap_allocations();
    BOOST_TEST(after == before, "seed " << seed);
  }
}

BOOST_AUTO_TEST_CASE(scratch_follows_the_ids_and_not_the_shards) {
  const auto scratch_for = [](std::size_t shards) {
    counting_memory memory;
    const numbered rows{4};
    const es::table<es::fp32, es::row_wise, cached> table(rows.source(800'000), es::row_wise::even(shards), {1 << 20});
    es::reader reader = table.reader({.max_ids = 20'000, .max_bags = 20'000, .memory = &memory});
    const std::size_t allocations = memory.allocations;
    rows.check(reader, run_of(0, 20'000, 40));
    rows.check(reader, run_of(1, 20'000));
    BOOST_TEST(memory.allocations == allocations);
    return memory.held;
  };
  BOOST_TEST(scratch_for(800) < scratch_for(1) * 5 / 4);
}

BOOST_AUTO_TEST_SUITE_END()
