#include "embshard/embshard.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(sharding_strategies)
using namespace testing;

std::string text_of(const es::plan& layout, es::index_range es::shard::* axis) {
  std::string text;
  for (const es::shard& piece : layout.shards) text += to_string(piece.*axis) + std::to_string(piece.tier) + " ";
  return text;
}

std::string rows_of(const es::row_wise& strategy, std::uint64_t rows, std::size_t tiers) {
  return text_of(strategy.cut({rows, 8, 1, tiers}), &es::shard::rows);
}

BOOST_AUTO_TEST_CASE(rows_are_cut_evenly_by_share_or_by_size) {
  BOOST_TEST(rows_of({}, 10, 3) == "[0, 4)0 [4, 8)1 [8, 10)2 ");
  BOOST_TEST(rows_of(es::row_wise::even(4), 5, 1) == "[0, 2)0 [2, 4)0 [4, 5)0 [5, 5)0 ");
  BOOST_TEST(rows_of(es::row_wise::by_share(10, 30, 60), 50257, 3) == "[0, 5026)0 [5026, 20103)1 [20103, 50257)2 ");
  BOOST_TEST(rows_of(es::row_wise::by_share(0, 1), 7, 2) == "[0, 0)0 [0, 7)1 ");
  BOOST_TEST(rows_of(es::row_wise::by_size({3, 1}).on_tiers({1, 0}), 4, 2) == "[0, 3)1 [3, 4)0 ");
}

BOOST_AUTO_TEST_CASE(columns_are_cut_on_the_granule) {
  BOOST_TEST(text_of(es::column_wise().cut({5, 11, 4, 2}), &es::shard::columns) == "[0, 8)0 [8, 11)1 ");
}

BOOST_AUTO_TEST_CASE(senseless_shares_are_refused) {
  CHECK_FAILS(es::row_wise::by_share(1, -1, 1), bad_plan, "negative");
  CHECK_FAILS(es::row_wise::by_share(0, 0), bad_plan, "not all 0");
  CHECK_FAILS(es::row_wise::by_share(NAN), bad_plan, "finite");
  CHECK_FAILS(rows_of(es::row_wise::even(3), 9, 2), bad_plan, "3 pieces for 2 tiers");
}

BOOST_AUTO_TEST_CASE(a_faulty_plan_is_refused_by_naming_the_fault) {
  const auto build = [](const std::vector<es::shard>& shards) {
    return es::table<es::int4, es::plan, es::cpu>(es::matrix("t", small_table, 2), {shards});
  };
  CHECK_FAILS(build({{{0, 1}, {0, 2}}, {{2, 4}, {0, 2}}}), bad_plan, "table 't'", "gap", "rows [1, 2)");
  CHECK_FAILS(build({{{0, 3}, {0, 2}}, {{2, 4}, {0, 2}}}), bad_plan, "overlap", "rows [2, 3)");
  CHECK_FAILS(build({{{0, 5}, {0, 2}}}), bad_plan, "shard 0", "4 rows");
  CHECK_FAILS(build({{{0, 4}, {0, 2}, 1}}), bad_plan, "tier 1");
  CHECK_FAILS(build({{{0, 4}, {0, 1}}, {{0, 4}, {1, 2}}}), bad_plan, "column 1", "multiple of 2");
}

BOOST_AUTO_TEST_SUITE_END()
