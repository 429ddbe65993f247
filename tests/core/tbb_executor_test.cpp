#include "embshard/core/tbb_executor.hpp"
#include "embshard/embshard.hpp"
#include "support/executors.hpp"

BOOST_AUTO_TEST_SUITE(core_tbb_executor)

BOOST_AUTO_TEST_CASE(changes_no_bit) {
  tbb::task_arena(2).execute([] {
    const es::tbb_executor threads;
    BOOST_TEST(es::tbb_executor::concurrency() == 2U);
    testing::check_same_bits_as_one_thread(threads);
  });
}

BOOST_AUTO_TEST_CASE(runs_every_task_inside_a_cancelled_one) {
  std::atomic<int> done = 0;
  tbb::task_group_context outer;
  const auto cancelled_task = [&](int /*index*/) {
    outer.cancel_group_execution();
    es::tbb_executor::run(100, [&](std::size_t /*task*/) { ++done; });
  };
  tbb::parallel_for(0, 1, cancelled_task, outer);
  BOOST_TEST(done == 100);
}

BOOST_AUTO_TEST_SUITE_END()
