#include "embshard/cuda.cuh"
#include "support/gpu_back_ends.cuh"

BOOST_AUTO_TEST_SUITE(kernel_cuda_quantize)
using namespace testing;

using integer_precisions = std::tuple<es::int8, es::int8_half, es::int8_torchrec, es::int4, es::int2>;

template <class P, class T>
void check_round_trip(dice& random) {
  const std::size_t dim = random.dim();
  floats wide = random_values(random, 21, dim);
  // Rows in which the order of comparisons decides the sign of the bias.
  for (float& value : std::span(wide).first(6 * dim)) value = random.pick({0.0F, -0.0F, 1.0F});
  const std::vector<T> values(wide.begin(), wide.end());
  const es::row_layout layout = random_layout(random);
  bytes expected(es::encoded_bytes<P>(21, dim, layout), std::byte{0xaa});
  const device_array<std::byte> packed(expected);
  std::vector<T> decoded(values.size());
  es::dequantize(es::quantize<P>(values, dim, expected, layout), decoded);

  const own_stream own;
  es::checked_stream stream(0, own);
  const device_array<T> plain(values);
  const es::device_table_view<P> view = es::quantize_async<P>(plain.span(), dim, packed.span(), layout, stream);
  es::dequantize_async(view, plain.span(), stream);
  stream.wait();
  BOOST_TEST((packed.values() == expected));
  BOOST_TEST((bytes_in(plain.values()) == bytes_in(decoded)));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(both_ways_give_the_cpus_bytes, P, integer_precisions) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed);
    check_round_trip<P, float>(random);
    check_round_trip<P, es::float16>(random);
    check_round_trip<P, es::bfloat16>(random);
  }
}

BOOST_AUTO_TEST_CASE(the_first_bad_row_is_named) {
  es::checked_stream stream(0);
  const device_array<std::byte> packed(bytes(es::encoded_bytes<es::int4>(100, 20)));
  floats values(2000, 1);
  const auto quantized = [&] {
    const device_array<float> plain(values);
    es::quantize_async<es::int4>(plain.span(), 20, packed.span(), {}, stream);
    return stream.wait();
  };
  values[90 * 20 + 19] = NAN;
  CHECK_FAILS(quantized(), bad_value, "row 90", "column 19");
  values[50 * 20 + 13] = values[50 * 20 + 6] = INFINITY;
  CHECK_FAILS(quantized(), bad_value, "row 50", "column 6");
  values[20] = -70'000;
  CHECK_FAILS(quantized(), bad_value, "row 1", "overflows");
  CHECK_FAILS(es::quantize_async<es::int4>(es::device_span<float>{}, 20, packed.span(), {}, stream), size_mismatch,
              "1400 bytes");
}

BOOST_AUTO_TEST_SUITE_END()
