#include "embshard/embshard.hpp"
#include "support/allocations.hpp"
#include "support/numbered_rows.hpp"
#include "support/paced_storage.hpp"
#include "support/random_model.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(serving_collection)
using namespace testing;

using names = std::vector<std::string>;
using paced = es::ssd<paced_storage>;
using cached = es::cached<es::cpu, es::ssd<vector_storage>>;
using host_places = es::places<es::cpu, paced, cached>;

es::table_config small(const std::string& name, es::table_use use = {}, es::any_sharding sharding = {}) {
  return {es::matrix(name, small_table, 2), {}, std::move(use), std::move(sharding)};
}

BOOST_AUTO_TEST_CASE(any_model_under_any_plan_gives_the_unsharded_bits) {
  pace script{.rows_a_step = 20};
  es::thread_pool threads(2);
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed);
    const random_model model(random, 4);
    host_places where;
    for (int place = 0; place < 4; ++place) {
      const std::size_t tier = seed % 3 == 0 ? 0 : random.below(3);
      tier == 0   ? where.add<es::cpu>({random_layout(random)})
      : tier == 1 ? where.add<paced>({&script})
                  : where.add<cached>({20'000});
    }
    const with_model_precisions<es::collection> tables(model.tables(), where);
    for (const bool at_owner : {false, true}) {
      es::collection_reader reader =
          tables.reader({.reader = {.cpu = {threads}, .replica = seed}, .pools_at_owner = at_owner});
      for (int round = 0; round < 2; ++round) model.check(model.batch(random), on_collection(reader), !at_owner);
    }
    es::collection_reader reader = tables.reader({.reader = {.replica = seed}}), other = tables.reader();
    model.check_whole(model.batch(random), through_lookup(reader));
    for (int round = 0; round < 2; ++round) model.check_whole(model.batch(random), through_prefetch(other, reader));
  }
}

BOOST_AUTO_TEST_CASE(mixed_pooling_over_shards) {
  const es::collection<es::fp32> tables({small("a"), small("b", {es::mean}, es::row_wise::by_size({3, 1}))});
  for (const bool at_owner : {false, true}) {
    es::collection_reader reader = tables.reader({.pools_at_owner = at_owner});
    floats out(4);
    reader.pool({names{"b", "a"}, ids{0, 1, 2, 3, 0, 3}, ids{4, 2}}, out);
    CHECK_BITS(out, {5, 50, 2.5, 25});
  }
}

BOOST_AUTO_TEST_CASE(outputs_are_named_ordered_and_laid_out) {
  const es::collection<es::fp32> tables({small("a", {es::sum, {"x", "y"}}), small("b", {es::max, {"x"}})});
  const names keys = {"y", "x"};
  const ids listed = {3, 0, 1, 2}, lengths = {1, 0, 2, 1};
  const auto described = [](const es::output_layout& layout) {
    std::string text = std::to_string(layout.size);
    for (const es::output_block& block : layout.blocks)
      text +=
          es::detail::concat(" ", block.name, ":", block.rows, "x", block.dim, "+", block.offset, "/", block.stride);
    return text;
  };
  es::collection_reader reader = tables.reader();
  BOOST_TEST(described(reader.pooled_layout({keys, listed, lengths})) == "12 x@a:2x2+0/6 y:2x2+2/6 x@b:2x2+4/6");
  BOOST_TEST(described(reader.sequence_layout({keys, listed, lengths})) == "14 x@a:3x2+0/2 y:1x2+6/2 x@b:3x2+8/2");

  reader = tables.reader({.outputs = {"x@b", "y"}});
  std::vector<es::bfloat16> out(9, es::bfloat16(-1.0F));
  reader.pool({keys, listed, lengths}, {out, 5});
  CHECK_BITS(floats(out.begin(), out.end()), {2, 20, 4, 40, -1, 3, 30, 0, 0});
  CHECK_FAILS(tables.reader({.outputs = {"x"}}), not_found, "'x'", "feature@table");
}

BOOST_AUTO_TEST_CASE(a_collection_or_a_table_may_be_empty) {
  floats out;
  es::collection<es::fp32>(std::vector<es::table_config>{}).reader().pool({names{"a"}, ids{1}, ids{1}}, out);
  out.assign(2, NAN);
  for (const bool at_owner : {false, true}) {
    es::collection<es::fp32>({{es::matrix("a", floats{}, 2), {}, {}, es::row_wise::even(3)}})
        .reader({.pools_at_owner = at_owner})
        .pool({names{"a"}, {}, ids{0}}, out);
    CHECK_BITS(out, {0, 0});
  }
}

BOOST_AUTO_TEST_CASE(all_tables_are_asked_before_any_is_waited_for_and_a_failure_spoils_one_batch) {
  pace first, second;
  const es::collection<es::fp32> tables({small("a"), small("b", {.default_row = {7, 7}}, es::table_wise{1})},
                                        host_places().add<paced>({&first}).add<paced>({&second}));
  es::collection_reader reader = tables.reader();
  const names keys = {"a", "b"};
  const ids listed = {0, 1, 2}, lengths = {1, 2};
  floats out(4);
  first.before_step = [&] { BOOST_TEST(second.batches == first.batches); };
  first.failing = {0};
  CHECK_FAILS(reader.pool({keys, listed, lengths}, out), io, "feature 'a' of table 'a'", "the drive is gone");
  first.failing = {};
  second.stalled = {2};
  std::vector<std::uint8_t> mask(3);
  BOOST_TEST(
      reader
          .pool({keys, listed, lengths}, out, {.until = in_milliseconds(100), .late = es::on_miss::fill, .mask = mask})
          .missing == 1U);
  CHECK_BITS(out, {1, 10, 9, 27});
  BOOST_TEST(mask == (std::vector<std::uint8_t>{0, 0, 1}));
  second.stalled = {};
  CHECK_FAILS(reader.pool({keys, ids{0, 1, 4}, lengths}, out), bad_id, "feature 'b'", "id 4 at position 1");
}

BOOST_AUTO_TEST_CASE(a_key_is_missing_if_any_of_its_tables_lacks_it) {
  es::table_config sparse = small("sparse", {es::sum, {"key"}});
  sparse.source = es::virtual_matrix(sparse.source, ids{0, 2, 5, 7}, ids{4}, 8);
  es::collection_reader reader = es::collection<es::fp32>({sparse, small("dense", {es::sum, {"key"}})}).reader();
  std::vector<std::uint8_t> mask = {9, 9};
  BOOST_TEST(reader.pool({names{"key"}, ids{2, 1}, ids{2}}, floats(4), {.mask = mask}).missing == 1U);
  BOOST_TEST(mask == (std::vector<std::uint8_t>{0, 1}));
  sparse.use.rules.bad_ids = es::on_bad_id::row_zero;
  CHECK_FAILS(es::collection<es::fp32>({sparse}), invalid_argument, "no row zero");
}

BOOST_AUTO_TEST_CASE(a_plan_brings_its_precision_and_prints_without_estimates) {
  const es::model_plan planned{{{"ram", "cpu"}}, {{.name = "a", .layout = {{{{0, 4}, {0, 2}}}}, .precision = "int4"}}};
  BOOST_TEST(
      (es::collection<es::fp32, es::int4>(es::with_plan({small("a")}, planned)).table("a").format().name == "int4"));
  BOOST_TEST(to_string(planned).find("[0, 4)") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_plan_puts_a_cache_in_front_of_a_storage) {
  pace script;
  const auto with_cache_on = [&](std::size_t place) {
    return es::collection<es::fp32>({small("a", {}, es::plan{{{{0, 4}, {0, 2}, place, 0, 4096}}})},
                                    host_places().add<es::cpu>().add<paced>({&script}));
  };
  es::collection_reader reader = with_cache_on(1).reader({.reader = {.max_ids = 2, .max_bags = 1}});
  const names keys = {"a"};
  const ids listed = {0, 3}, offsets = {0, 2};
  floats out(2);
  const std::size_t before = heap_allocations();
  const std::size_t at_first = reader.pool({keys, listed, {}, offsets}, out).rows_fetched;
  const std::size_t fetched = reader.pool({keys, listed, {}, offsets}, out).rows_fetched;
  BOOST_TEST(heap_allocations() == before);
  BOOST_TEST((at_first == 2U && fetched == 0U));
  CHECK_FAILS(with_cache_on(0), bad_plan, "no storage");
}

BOOST_AUTO_TEST_CASE(a_reader_uses_one_copy_of_a_replicated_table) {
  pace first, second;
  const es::table<es::fp32, es::replicated, paced, paced> table(es::matrix("t", small_table, 2), {}, {&first},
                                                                {&second});
  es::reader reader = table.reader({.replica = 3});
  check_worked_cases(on_reader(reader));
  BOOST_TEST((first.reads == 0 && second.reads > 0));
}

BOOST_AUTO_TEST_CASE(a_bad_model_is_refused_before_anything_is_loaded) {
  using model = es::collection<es::fp32, es::int4>;
  es::table_config unreadable = small("first");
  unreadable.source.read = [](std::uint64_t /*first*/, std::span<std::byte> /*out*/) { BOOST_ERROR("it was loaded"); };
  CHECK_FAILS(model({unreadable, small("b", {}, es::plan{{{{0, 3}, {0, 2}}}})}), bad_plan, "table 'b'", "gap",
              "[3, 4)");
  CHECK_FAILS(
      model({unreadable, small("b", {}, es::plan{{{{0, 4}, {0, 2}}, {{0, 4}, {0, 2}, 0, 1}, {{1, 2}, {0, 2}, 0, 1}}})}),
      bad_plan, "overlap", "[1, 2)");
  CHECK_FAILS(model({unreadable, small("b", {}, es::table_row_wise{1, 1})}), bad_plan, "no host 1");
  CHECK_FAILS(model({unreadable, small("first")}), invalid_argument, "two tables");
  CHECK_FAILS(model({unreadable, {es::matrix("b", small_table, 2), "int8"}}), unsupported, "int8", "fp32, int4");
  CHECK_FAILS(model({small("a", {es::sum, {"x", "x"}})}), invalid_argument, "a feature twice");
  CHECK_FAILS(model({unreadable, small("b", {.rules = {9}})}), invalid_argument, "table 'b'", "padding_idx 9");
  CHECK_FAILS(model({unreadable, {es::matrix("b", small_table, 2), "int4", {.default_row = {-1e6, 1e6}}}}), bad_value,
              "default row");
  CHECK_FAILS(model({unreadable, small("b", {}, es::plan{{{{0, 4}, {0, 2}, 0, 0, 4096}}})}), bad_plan, "no storage");
  CHECK_FAILS(model({small("a", {.default_row = {1}})}), size_mismatch, "table 'a'", "default row");
}

BOOST_AUTO_TEST_CASE(a_bad_batch_is_explained) {
  es::collection_reader reader = es::collection<es::fp32>({small("a"), small("b")}).reader();
  const names keys = {"a", "b"};
  const ids two = {0, 1}, ones = {1, 1};
  floats out(4);
  CHECK_FAILS(reader.pool({names{"a", "c"}, two, ones}, out), not_found, "no key 'b'");
  CHECK_FAILS(reader.pool({names{"a", "b", "a"}, two, ids{1, 1, 0}}, out), invalid_argument, "'a' twice");
  CHECK_FAILS(reader.pool({keys, two, ids{1, 1, 0}}, out), size_mismatch, "3 bags", "2 keys");
  CHECK_FAILS(reader.pool({keys, two, ids{1, -1}}, out), bad_offsets, "bag 0 of key 'b'", "-1");
  CHECK_FAILS(reader.pool({keys, two, ids{1, 0}}, out), bad_offsets, "1 ids in all");
  CHECK_FAILS(reader.pool({keys, two, {}, ids{0, 2, 1}}, out), bad_offsets, "offsets[2]");
  CHECK_FAILS(reader.pool({keys, two, ones, {}, floats(1)}, out), size_mismatch, "1 weights");
  CHECK_FAILS(reader.pool({keys, two, ones, {}, {}, ids{3, -1}}, out), size_mismatch, "batch sizes");
  CHECK_FAILS(reader.pool({keys, two, ones, {}, {}, ones, two}, out), bad_offsets, "key 'b' takes bag 1");
  CHECK_FAILS(reader.pool({keys, two, ones}, floats(3)), size_mismatch, "3 values");
  reader.pool({keys, two, ones}, out);
  CHECK_BITS(out, {1, 10, 2, 20});
}

BOOST_AUTO_TEST_SUITE_END()
