#include "embshard/embshard.hpp"
#include "support/late_and_absent.hpp"

BOOST_AUTO_TEST_SUITE(serving_miss_rules)
using namespace testing;

using paced = es::ssd<paced_storage>;

BOOST_AUTO_TEST_CASE(late_and_absent_rows_under_each_plan) {
  const es::table_shape shape{100, 4, 1, 3};
  const es::plan layouts[] = {es::table_wise{1}.cut(shape), es::table_wise{2}.cut(shape),
                              es::row_wise::by_size({13, 50, 37}).on_tiers({2, 1, 0}).cut(shape),
                              es::column_wise::by_size({1, 1, 2}).cut(shape)};
  for (const es::plan& layout : layouts) {
    for (const bool is_prefetched : {false, true}) {
      pace script{.first_column_affected = layout.shards.back().columns.begin};
      es::reader reader = es::table<es::fp32, es::plan, es::cpu, paced, es::cached<es::cpu, paced>>(
                              numbered{4}.source(100), layout, {}, {&script}, {4096, {&script}})
                              .reader();
      check_late_and_absent(reader, script, is_prefetched);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_default_row_is_rounded_as_the_tables_rows_are) {
  pace script{.absent = {0}};
  es::reader reader = es::table<es::int2, es::table_wise, paced>(es::matrix("t", floats(4), 4), {}, {&script}).reader();
  floats out(4);
  reader.gather(ids{0}, out, {}, {.default_row = floats{0, 0.9F, 2.2F, 3}});
  CHECK_BITS(out, {0, 1, 2, 3});
  CHECK_FAILS(reader.gather(ids{0}, out, {}, {.default_row = floats{0, 1, 2, 1e30F}}), bad_value, "default row");
}

BOOST_AUTO_TEST_CASE(bad_rules_are_refused) {
  es::reader reader = es::table<es::fp32, es::table_wise, es::ssd<vector_storage>>(numbered{2}.source(4)).reader();
  floats out(2);
  std::vector<std::uint8_t> mask(2);
  CHECK_FAILS(reader.gather(ids{0}, out, {}, {.mask = mask}), size_mismatch, "2 entries for 1 ids");
  CHECK_FAILS(reader.gather(ids{0}, out, {}, {.default_row = floats(3)}), size_mismatch, "3 values");
  CHECK_FAILS(reader.gather(ids{0}, out, {}, {.default_row = floats{0, NAN}}), bad_value, "column 1");
  CHECK_FAILS(reader.gather(ids{0}, out, {}, {.until = in_milliseconds(1000)}), unsupported, "asynchronous storage");
  numbered{2}.check(reader, {3});
}

BOOST_AUTO_TEST_SUITE_END()
