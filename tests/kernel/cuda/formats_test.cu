// The rarer precisions, those of users among them.
#include "embshard/cuda.cuh"
#include "support/gpu_back_ends.cuh"
#include "support/user_precisions.hpp"

BOOST_AUTO_TEST_SUITE(kernel_cuda_formats)
using namespace testing;

using formats = std::tuple<es::int8_half, es::fp8_e4m3<>, es::fp8_e4m3<es::ue8m0, 32>, es::fp8_e4m3<es::float16, 24>,
                           es::fp8_fbgemm<5, 15>, three_bits, split_nibbles, interleaved_words>;

BOOST_AUTO_TEST_CASE_TEMPLATE(any_layout_matches_the_reference, P, formats) { check_device_views<P>(10); }

BOOST_AUTO_TEST_CASE(a_column_shard_is_decoded_by_its_columns_in_the_whole_row) {
  dice random(1);
  const random_table<scrambled_bytes> rows(random, 20, 300);
  const es::table<scrambled_bytes, es::column_wise, es::hbm, es::hbm, es::cpu> table(
      es::matrix("t", rows.view), es::column_wise::by_size({33, 200, 67}));
  es::reader reader = es::gpu_reader(table, 0);
  for (int round = 0; round < 4; ++round) random_lookup(random, rows.reference).check(on_reader(reader));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(tight_rows_match_the_reference, P, tight_precisions) { check_device_views<P>(24); }

BOOST_AUTO_TEST_CASE_TEMPLATE(tight_rows_are_served_by_any_plan, P, tight_precisions) {
  using table = es::table<P, es::plan, es::hbm, es::pinned, es::cached<es::hbm, es::pinned>, es::cpu>;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed);
    const random_table<P> rows(random, 30, 32 * (1 + random.below(12)));
    const es::table_shape shape{30, rows.dim, 128, 4};
    const es::plan layout = seed % 2 == 0 ? random_plan(random, shape, {0, 1, 2}) : random_plan(random, shape, {0, 3});
    es::reader reader = es::gpu_reader(table(es::matrix("t", rows.view), layout, {}, {}, {.bytes = 1 << 20}, {}), 0);
    for (int round = 0; round < 3; ++round) random_lookup(random, rows.reference).check(on_reader(reader));
  }
}

template <class P>
__global__ void decode_row_one(es::device_table_view<P> table, float* out) {
  out[threadIdx.x] = table(1, threadIdx.x);
}

BOOST_AUTO_TEST_CASE_TEMPLATE(tight_rows_in_a_combine_and_in_a_users_kernel, P, tight_precisions) {
  dice random(2);
  const random_table<P> rows(random, 3, 224);
  const device_array<std::byte> packed(rows.packed);
  const es::device_table_view<P> view(packed.span(), rows.dim);
  const device_array<std::int64_t> slots(ids{2, 0, 1});
  const device_array<float> weights(floats{0.5, 3, -1}), out(floats(rows.dim, NAN));
  const std::vector<entry> bag = {{2, 0.5}, {0, 3}, {1, -1}};
  floats sums, second;
  for (std::size_t column = 0; column < rows.dim; ++column) {
    sums.push_back(expected_sum(rows.reference, bag, column).bits);
    second.push_back(expected_max(rows.reference, std::span(bag).last(1), column).bits);
  }
  es::checked_stream stream(0);
  es::combine_async(view, {slots.span(), 3}, weights.span(), out.span(), stream);
  stream.wait();
  CHECK_BITS(out.values(), sums);
  decode_row_one<<<1, 224>>>(view, out.span().pointer);
  CHECK_BITS(out.values(), second);
}

BOOST_AUTO_TEST_CASE(one_scale_can_serve_a_whole_table) {
  es::checked_stream stream(0);
  const device_array<std::byte> codes(bytes_of({0, 0, 0, 0, 0x38, 0x40, 0xb8, 0x7e, 0x7f, 0xff, 0x01, 0x80}));
  const device_array<std::byte> scale(bytes_in(floats{0.25}));
  const back_end run = on_device_view(es::device_table_view<es::fp8_e4m3<>>(codes.span(), scale.span(), 4), stream);
  CHECK_BITS(result_of(run, 4, es::bag_batch::fixed(ids{1, 2}, 1), std::nullopt),
             {0.25, 0.5, -0.25, 112, NAN, NAN, 0x1p-11F, -0.0F});
}

BOOST_AUTO_TEST_SUITE_END()
