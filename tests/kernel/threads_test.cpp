#include <numeric>

#include "prebuilt/kernels.hpp"
#include "support/back_ends.hpp"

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

/// Bags from empty to huge, as offsets and as lengths, under each pooling.
void check_same_bits_as_one_thread(es::executor_ref threads) {
  dice random(6);
  const random_table<es::int4> table(random, 100, 96);
  ids lengths(3000);
  for (std::int64_t& length : lengths) length = static_cast<std::int64_t>(random.below(30));
  lengths[1700] = 70'000;
  lengths[5] = 700;
  ids offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  ids listed(static_cast<std::size_t>(offsets.back()));
  for (std::int64_t& id : listed) id = static_cast<std::int64_t>(random.below(table.rows));

  const auto check = [&](const es::bag_batch& bags, std::optional<es::pooling> mode) {
    CHECK_BITS(result_of(on_view(table.view, {threads}), 96, bags, mode),
               result_of(on_view(table.view), 96, bags, mode));
  };
  for (const es::pooling mode : {es::sum, es::mean, es::max}) {
    check({listed, offsets}, mode);
    check(es::bag_batch::from_lengths(listed, lengths), mode);
  }
  check(es::bag_batch::fixed(std::span(listed).first(20'000), 1), std::nullopt);

  listed[90'000] = listed[40'000] = 100;
  CHECK_FAILS(result_of(on_view(table.view, {threads}), 96, {listed, offsets}, es::sum), bad_id, "position 40000");
}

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
  std::atomic<int> busy_threads = 0;
  const ids huge(200'000);
  floats out(64);
  const es::detail::lookup request(es::bag_batch::fixed(huge, huge.size()), es::detail::reduction::sum,
                                   es::host_output(out).matrix(), {}, table.rows, 64);
  const auto resolve = [&](std::size_t /*first*/, std::size_t count, es::row_ref* refs) {
    thread_local const int counted = ++busy_threads;
    std::fill_n(refs, counted > 0 ? count : 0, table.view.rows()[0]);
    return refs;
  };
  reduce_band(es::detail::kernels_for<es::int8>(es::best_instruction_set()), request, {0, 64, resolve, nullptr},
              threads);
  BOOST_TEST(busy_threads >= 4);
}

BOOST_AUTO_TEST_SUITE_END()
