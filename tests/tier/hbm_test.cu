#include "prebuilt/kernels.hpp"
#include "support/device_array.cuh"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(tier_hbm)
using namespace testing;

template <class P, class Sharding>
using gpu_and_cpu = es::table<P, Sharding, es::hbm, es::cpu>;

BOOST_AUTO_TEST_CASE(worked_cases) {
  const es::matrix_source source = es::matrix("small", small_table, 2);
  es::reader readers[] = {gpu_and_cpu<es::fp32, es::table_wise>(source).reader(),
                          gpu_and_cpu<es::fp16, es::row_wise>(source, es::row_wise::by_size({3, 1})).reader(),
                          gpu_and_cpu<es::bf16, es::column_wise>(source).reader(),
                          es::gpu_reader(gpu_and_cpu<es::fp32, es::table_wise>(source, {1}), 0)};
  for (es::reader& reader : readers) check_worked_cases(on_reader(reader));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(any_plan_and_layout_matches_the_reference, P, standard_precisions) {
  const own_stream stream;
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed + P::bits * 2000);
    const random_table<P> rows(random, 40, random.dim());
    const es::plan layout = random_plan(random, {40, rows.dim, es::format_of<P>().granule}, {0, seed % 2});
    es::hbm::options options;
    if (random.one_in(3)) options.layout = random_layout(random);
    const gpu_and_cpu<P, es::plan> table(es::matrix("t", rows.view), layout, options, {});
    es::reader reader = es::gpu_reader(table, 0, {.stream = stream});
    for (int round = 0; round < 3; ++round) random_lookup(random, rows.reference).check(on_reader(reader));
  }
}

BOOST_AUTO_TEST_CASE(lookups_into_device_memory_can_follow_each_other_without_a_wait) {
  const own_stream stream;
  es::reader reader = gpu_and_cpu<es::fp32, es::row_wise>(es::matrix("t", small_table, 2)).reader({.stream = stream});
  const device_array<float> pooled(floats(2, NAN));
  const device_array<float> gathered(floats(6, NAN));
  reader.pool_async({ids{0, 3}, ids{0, 2}}, es::sum, pooled.span());
  reader.gather_async(ids{2, 1, 2}, gathered.span());
  stream.wait();
  CHECK_BITS(pooled.values(), {5, 50});
  CHECK_BITS(gathered.values(), {3, 30, 2, 20, 3, 30});
}

BOOST_AUTO_TEST_CASE(device_memory_comes_from_the_given_resource) {
  struct limited_memory : es::device_memory_resource {
    std::size_t held = 0;
    std::size_t limit = 1000;

    void* allocate(std::size_t size) override {
      if (held + size > limit) throw std::bad_alloc();
      held += size;
      return es::cuda_memory()->allocate(size);
    }

    void deallocate(void* block, std::size_t size) noexcept override {
      held -= size;
      es::cuda_memory()->deallocate(block, size);
    }
  } memory;
  using one_tier = es::table<es::fp32, es::table_wise, es::hbm>;
  {
    const one_tier table(es::matrix("t", floats(64), 16), {}, {.memory = &memory});
    BOOST_TEST(memory.held == 256U);
    CHECK_FAILS(one_tier(es::matrix("big", floats(256), 16), {}, {.memory = &memory}), out_of_memory, "'big'",
                "1024 bytes");
  }
  BOOST_TEST(memory.held == 0U);
  CHECK_FAILS(one_tier(es::matrix("t", small_table, 2), {}, {.device = 99}), device, "no GPU 99");
}

BOOST_AUTO_TEST_SUITE_END()
