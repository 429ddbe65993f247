// Ids and offsets of every width and sign on a GPU.
#include <limits>

#include "embshard/cuda.cuh"
#include "embshard/sharding/routing.cuh"
#include "support/gpu_back_ends.cuh"

BOOST_AUTO_TEST_SUITE(kernel_cuda_index_types)
using namespace testing;

using integers = std::tuple<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::uint32_t, std::uint64_t>;
using unsigned_integers = std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>;

/// Row `r` of 200 is `[r + 1, 10 * (r + 1)]`.
struct counting_rows {
  static floats counted() {
    floats all;
    for (int row = 1; row <= 200; ++row) all.insert(all.end(), {static_cast<float>(row), static_cast<float>(10 * row)});
    return all;
  }

  floats values = counted();
  device_array<float> on_gpu{values};
  es::device_table_view<es::fp32> view = es::rows_of(on_gpu.span(), 2);
  own_stream side;
  es::checked_stream stream{0};
  es::reader resident = es::gpu_reader(es::table<es::fp32, es::table_wise, es::hbm>(es::matrix("t", values, 2)), 0);
  es::reader split = es::gpu_reader(es::table<es::fp32, es::row_wise, es::hbm, es::cpu>(es::matrix("t", values, 2)), 0);

  std::vector<back_end> back_ends() {
    return {on_device_view(view, stream),        on_reader(resident),
            on_reader_with_device_ids(resident), on_reader(split),
            on_reader_with_device_ids(split),    on_reader_in_halves(split, side)};
  }
};

BOOST_FIXTURE_TEST_CASE_TEMPLATE(lookups_and_combines_take_them, T, integers, counting_rows) {
  const std::vector<T> listed = {3, 0, 120, 1}, offsets = {0, 1, 4};
  for (const back_end& run : back_ends()) {
    CHECK_BITS(result_of(run, 2, {listed, offsets}, es::sum), {4, 40, 124, 1240});
    CHECK_BITS(result_of(run, 2, es::bag_batch::fixed(listed, 1), std::nullopt), {4, 40, 1, 10, 121, 1210, 2, 20});
  }
  const device_array<T> indices(listed);
  const device_array<float> weights(floats{1, 2, 3, 4}), out(floats(6, 5));
  es::combine_async(view, {indices.span(), 2}, weights.span(), {out.span(), 2}, stream, {.addend = out.span()});
  stream.wait();
  CHECK_BITS(out.values(), {11, 65, 376, 3715, 5, 5});
}

BOOST_FIXTURE_TEST_CASE_TEMPLATE(an_unsigned_id_is_never_negative, T, unsigned_integers, counting_rows) {
  const std::vector<T> high = {199, 128}, greatest = {1, std::numeric_limits<T>::max()};
  for (const back_end& run : back_ends()) {
    CHECK_BITS(result_of(run, 2, es::bag_batch::fixed(high, 2), es::sum), {329, 3290});
    const es::bag_batch bag = es::bag_batch::fixed(greatest, 2);
    CHECK_FAILS(result_of(run, 2, bag, es::sum), bad_id, "position 1");
    CHECK_FAILS(result_of(run, 2, bag, es::sum, {.wraps_negative = true}), bad_id, "position 1");
    CHECK_BITS(result_of(run, 2, bag, es::sum, {.bad_ids = es::on_bad_id::row_zero}), {3, 30});
  }
}

BOOST_AUTO_TEST_CASE(a_router_takes_unsigned_ids) {
  using list = std::vector<std::uint32_t>;
  es::checked_stream stream(0);
  es::device_router<std::uint32_t> router(stream, 10);
  const device_array<std::uint32_t> listed(list{4'000'000'005, 7, 3'000'000'000}), lengths(list{1, 2}),
      offsets(list(3)), local(list(3)), counts(list(4));
  const device_array<std::int64_t> starts(ids{0, 4'000'000'000, 4'000'000'010});
  router.lengths_to_offsets(lengths.span(), offsets.span());
  router.bucketize({listed.span(), offsets.span()}, starts.span(), {local.span(), counts.span()});
  stream.wait();
  BOOST_TEST(local.values() == (list{7, 3'000'000'000, 5}));
  BOOST_TEST(counts.values() == (list{0, 2, 1, 0}));
}

BOOST_AUTO_TEST_SUITE_END()
