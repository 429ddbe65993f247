#include "embshard/sharding/hosts.hpp"
#include "support/checks.hpp"

BOOST_AUTO_TEST_SUITE(sharding_hosts)
using namespace testing;

/// Rows by columns, and the tier, of each shard.
std::string shapes(const es::plan& layout) {
  std::string text;
  for (const es::shard& piece : layout.shards)
    text += es::detail::concat(text.empty() ? "" : " ", piece.rows.size(), "x", piece.columns.size(), "@", piece.tier);
  return text;
}

BOOST_AUTO_TEST_CASE(torchrecs_worked_examples) {
  BOOST_TEST(shapes(es::row_wise().cut({10, 1, 1, 4, 5})) == "4x1@0 2x1@1 2x1@2 2x1@3");
  BOOST_TEST(shapes(es::row_wise::by_capacity({29, 71}).cut({100, 1, 1, 2})) == "28x1@0 72x1@1");
  BOOST_TEST(shapes(es::column_wise::by_width().cut({1, 192, 2, 2})) == "1x192@0");
  BOOST_TEST(shapes(es::column_wise::by_width(20).cut({1, 96, 2, 3})) == "1x24@0 1x24@1 1x24@2 1x24@0");
  BOOST_TEST(shapes(es::table_row_wise{1, 4}.cut({5, 8, 1, 8})) == "2x8@4 2x8@5 1x8@6 0x8@7");
  BOOST_TEST(shapes(es::table_column_wise{1, 2}.cut({5, 384, 1, 4})) == "5x128@2 5x128@3 5x128@2");
  BOOST_TEST(shapes(es::grid{2}.cut({10, 256, 1, 4})) == "5x128@0 5x128@1 5x128@2 5x128@3");
  BOOST_TEST(shapes(es::grid{2, 128, {1}}.cut({10, 256, 1, 4})) == "5x128@2 5x128@3 5x128@2 5x128@3");
  BOOST_TEST(shapes(es::replicated().cut({10, 2, 1, 2})) == "10x2@0 10x2@1");
}

BOOST_AUTO_TEST_CASE(column_blocks_keep_scale_blocks_whole) {
  BOOST_TEST(shapes(es::column_wise::by_width(20).cut({1, 96, 32, 1})) == "1x32@0 1x32@0 1x32@0");
  CHECK_FAILS(es::grid{0}.cut({10, 256, 1, 4}), bad_plan, "hosts of 0");
}

BOOST_AUTO_TEST_SUITE_END()
