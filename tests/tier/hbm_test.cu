#include "embshard/cuda.cuh"
#include "support/gpu_back_ends.cuh"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(tier_hbm)
using namespace testing;

using one_tier = es::table<es::fp32, es::table_wise, es::hbm>;

BOOST_AUTO_TEST_CASE(device_memory_comes_from_the_given_resource) {
  counting_device_memory memory;
  memory.limit = 1000;
  {
    const one_tier table(es::matrix("t", floats(64), 16), {}, {.memory = &memory});
    BOOST_TEST(memory.held == 256U);
    CHECK_FAILS(one_tier(es::matrix("big", floats(256), 16), {}, {.memory = &memory}), out_of_memory, "'big'",
                "1024 bytes");
  }
  BOOST_TEST(memory.held == 0U);
}

BOOST_AUTO_TEST_CASE(a_missing_gpu_and_a_full_one_are_ordinary_errors) {
  CHECK_FAILS(one_tier(es::matrix("t", small_table, 2), {}, {.device = 99}), device, "no GPU 99");
  const es::matrix_source endless{"endless", std::uint64_t{1} << 40, 64, es::format_of<es::fp32>(), {}};
  CHECK_FAILS(one_tier(endless), out_of_memory, "'endless'", "on GPU 0");
  BOOST_TEST(static_cast<int>(cudaPeekAtLastError()) == 0);
}

BOOST_AUTO_TEST_CASE(a_table_of_one_shard_has_a_device_view) {
  const es::matrix_source source = es::matrix("t", small_table, 2);
  es::checked_stream stream(0);
  const es::lease tables[] = {one_tier(source), es::table<es::fp32, es::table_wise, es::pinned>(source)};
  for (const es::lease& table : tables) check_worked_cases(on_device_view(es::device_view<es::fp32>(table), stream));
  CHECK_FAILS(es::device_view<es::int4>(tables[0]), invalid_argument, "is fp32, not int4");
  CHECK_FAILS(es::device_view<es::fp32>(es::table<es::fp32, es::row_wise, es::hbm, es::cpu>(source)), unsupported,
              "not one hbm");
}

BOOST_AUTO_TEST_SUITE_END()
