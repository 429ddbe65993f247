#include "embshard/sharding/bucketize.hpp"
#include "support/checks.hpp"

BOOST_AUTO_TEST_SUITE(sharding_bucketize)
using namespace testing;

using cuts = std::vector<es::feature_cuts>;

BOOST_AUTO_TEST_CASE(a_worked_batch_goes_there_and_back) {
  // The second feature's middle shard is empty.
  const ids listed = {7, 1, 9, 4, 2, 0};
  es::bucketized_batch out;
  es::bucketize(es::bag_batch::from_lengths(listed, ids{3, 1, 2}, floats{1, 2, 3, 4, 5, 6}),
                cuts{{2, {0, 4, 8, 10}}, {1, {0, 2, 2, 10}}}, out);
  BOOST_TEST(out.lengths == (ids{1, 0, 1, 1, 1, 0, 1, 0, 1}));
  BOOST_TEST(out.ids == (ids{1, 0, 3, 0, 1, 0}));
  BOOST_TEST(out.positions == (ids{1, 1, 0, 0, 2, 0}));
  BOOST_TEST(out.starts == (std::vector<std::size_t>{0, 2, 4, 6}));
  floats back(6);
  es::unbucketize(out.weights, 1, out.inverse, back);
  CHECK_BITS(back, {1, 2, 3, 4, 5, 6});

  es::bucketize({ids{}, ids{0, 0}}, cuts{{1, {0, 0, 0}}}, out);
  BOOST_TEST((out.lengths == ids{0, 0} && out.ids.empty() && out.weights.empty()));
}

BOOST_AUTO_TEST_CASE(bad_input_is_refused) {
  es::bucketized_batch out;
  const ids listed = {4, 13}, offsets = {0, 2};
  CHECK_FAILS(es::bucketize({listed, offsets}, cuts{{1, {0, 5, 10}}}, out), bad_id, "id 13 at position 1");
  CHECK_FAILS(es::bucketize({listed, offsets}, cuts{{2, {0, 20}}}, out), size_mismatch, "1 bags");
  CHECK_FAILS(es::bucketize({listed, offsets}, cuts{{1, {0, 30, 20}}}, out), bad_plan, "feature 0");
  CHECK_FAILS(es::unbucketize(floats(4), 2, ids{2}, floats(2)), bad_id, "id 2");
  CHECK_FAILS(es::unbucketize(floats(4), 2, ids{1}, floats(4)), size_mismatch, "output 4");
}

BOOST_AUTO_TEST_SUITE_END()
