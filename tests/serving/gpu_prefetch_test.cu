#include "embshard/cuda.cuh"
#include "support/gpu_back_ends.cuh"
#include "support/late_and_absent.hpp"
#include "support/scattered_files.hpp"

BOOST_AUTO_TEST_SUITE(serving_gpu_prefetch)
using namespace testing;

using paced = es::ssd<paced_storage>;
using file = es::ssd<es::in_place>;

BOOST_AUTO_TEST_CASE(late_and_absent_rows_behind_each_cache) {
  using table = es::table<es::fp32, es::plan, es::hbm, paced, es::cached<es::hbm, paced>,
                          es::cached<es::hbm, es::cached<es::cpu, paced>>>;
  const es::table_shape shape{100, 4, 1, 4};
  const own_stream stream;
  for (const std::size_t tier : {1U, 2U, 3U}) {
    for (const bool is_prefetched : {false, true}) {
      BOOST_TEST_INFO_SCOPE("tier " << tier << ", prefetched " << is_prefetched);
      const es::plan layout = tier == 2 ? es::column_wise::by_size({3, 1}).on_tiers({0, tier}).cut(shape)
                                        : es::row_wise::by_size({50, 50}).on_tiers({tier, 0}).cut(shape);
      pace script;
      es::reader reader =
          table(numbered{4}.source(100), layout, {}, {&script}, {4096, {&script}}, {4096, {4096, {&script}}})
              .reader({.stream = stream});
      check_late_and_absent(reader, script, is_prefetched);
    }
  }
}

BOOST_AUTO_TEST_CASE(files_read_in_place_under_any_plan_match_the_reference) {
  using table =
      es::table<es::int4, es::plan, es::hbm, file, es::mapped, es::cached<es::cpu, file>, es::cached<es::hbm, file>>;
  const own_stream stream;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const es::tools::temporary_directory folder;
    dice random(seed);
    const random_table<es::int4> rows(random, 40, random.dim());
    const es::plan layout = random_plan(random, {40, rows.dim, 2}, {0, 1, 2, 3, 4});
    const std::size_t budget = 200'000 + 20 * rows.packed.size();
    es::reader reader = es::gpu_reader(table(scattered(random, rows, folder), layout, {}, {}, {}, {budget}, {budget}),
                                       0, {.stream = stream});
    random_lookup(random, rows.reference).check(on_reader_with_prefetch(reader));
    random_lookup(random, rows.reference).check(on_reader(reader));
  }
}

BOOST_AUTO_TEST_CASE(a_prefetched_batch_goes_to_the_device_with_no_further_read) {
  pace script;
  const own_stream stream;
  const numbered rows{4};
  es::reader reader =
      es::table<es::fp32, es::row_wise, es::hbm, paced>(rows.source(100), {}, {}, {&script}).reader({.stream = stream});
  const ids listed = {99, 1, 60};
  es::prefetched batch = reader.prefetch(listed);
  batch.wait();
  const device_array<float> out(floats(12, NAN));
  const es::lookup_result result = reader.gather_async(std::move(batch), out.span());
  BOOST_TEST(result.rows_fetched == 2U);
  reader.wait();
  CHECK_BITS(out.values(), rows.rows(listed));
  BOOST_TEST(script.reads == 2U);
}

BOOST_AUTO_TEST_SUITE_END()
