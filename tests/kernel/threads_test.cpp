#include "embshard/detail/cpu/reduce.hpp"
#include "embshard/embshard.hpp"
#include "support/executors.hpp"

BOOST_AUTO_TEST_SUITE(kernel_threads)
using namespace testing;

/// A user's own executor: a thread for each task, started last to first.
struct thread_per_task {
  std::size_t most_tasks = 0;

  [[nodiscard]] static std::size_t concurrency() { return 4; }

  void run(std::size_t count, es::task_ref task) {
    most_tasks = std::max(most_tasks, count);
    std::vector<std::jthread> threads;
    while (count != 0) threads.emplace_back(task, --count);
  }
};

BOOST_AUTO_TEST_CASE(the_thread_pool_changes_no_bit) {
  es::thread_pool pool(3);
  check_same_bits_as_one_thread(pool);
}

BOOST_AUTO_TEST_CASE(a_users_executor_changes_no_bit) {
  thread_per_task threads;
  check_same_bits_as_one_thread(threads);
  BOOST_TEST(threads.most_tasks >= 4U);
}

BOOST_AUTO_TEST_CASE(one_huge_bag_is_shared_and_a_small_batch_is_not) {
  dice random(7);
  const random_table<es::int8> table(random, 10, 64);
  thread_per_task threads;
  const back_end run = on_view(table.view, {threads});
  result_of(run, 64, es::bag_batch::fixed(ids(200), 20), es::sum);
  BOOST_TEST(threads.most_tasks == 0U);

  // Counts only tasks that resolve ids of the bag.
  struct counting_source final : es::detail::row_source {
    es::row_ref row{};
    mutable std::atomic<int> busy_threads = 0;

    void resolve(std::size_t /*first*/, es::index_span listed, es::row_ref* refs) const override {
      thread_local const int counted = ++busy_threads;
      std::fill_n(refs, counted > 0 ? listed.size() : 0, row);
    }
  } source;
  source.row = table.view.rows()[0];
  const ids huge(200'000);
  floats out(64);
  const es::detail::feature_bags bag{{{}, {1, huge.size()}}, nullptr, es::host_output(out).matrix().data, 64};
  const es::detail::strip columns{.source = &source,
                                  .bags = &bag,
                                  .kernels = &es::detail::kernels_for<es::int8>(es::best_instruction_set()),
                                  .columns = 64};
  es::detail::reduce(es::bag_batch::fixed(huge, huge.size()), std::array{&columns}, threads);
  BOOST_TEST(source.busy_threads >= 4);
}

BOOST_AUTO_TEST_SUITE_END()
