#include "embshard/core/openmp_executor.hpp"
#include "embshard/embshard.hpp"
#include "support/executors.hpp"

BOOST_AUTO_TEST_SUITE(core_openmp_executor)

BOOST_AUTO_TEST_CASE(changes_no_bit) {
  const es::openmp_executor threads{3};
  BOOST_TEST(threads.concurrency() == 3U);
  testing::check_same_bits_as_one_thread(threads);
}

BOOST_AUTO_TEST_SUITE_END()
