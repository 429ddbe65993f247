#include "embshard/embshard.hpp"
#include "support/back_ends.hpp"

BOOST_AUTO_TEST_SUITE(kernel_quantize)
using namespace testing;

template <class P, class Values>
bytes packed(const Values& values, std::size_t dim, const es::cpu_options& options = {}) {
  bytes out(es::encoded_bytes<P>(values.size() / dim, dim), std::byte{0xaa});
  es::quantize<P>(values, dim, out, {}, options);
  return out;
}

BOOST_AUTO_TEST_CASE_TEMPLATE(threads_and_16_bit_input_change_no_byte, P, standard_precisions) {
  dice random(2);
  es::thread_pool pool(3);
  floats values = random_values(random, 3000, 72);
  for (float& value : values) value = as_fp16(as_bf16(value));
  const bytes expected = packed<P>(values, 72);
  BOOST_TEST((packed<P>(values, 72, {pool}) == expected));
  BOOST_TEST((packed<P>(std::vector<es::float16>(values.begin(), values.end()), 72) == expected));
  BOOST_TEST((packed<P>(std::vector<es::bfloat16>(values.begin(), values.end()), 72) == expected));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(dequantizing_gives_the_stored_values, P, standard_precisions) {
  dice random(3);
  es::thread_pool pool(2);
  const random_table<P> table(random, 5000, 77);
  floats wanted(table.values.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const entry row{static_cast<std::int64_t>(i / 77)};
    wanted[i] = expected(table.reference, {&row, 1}, operation::gather, i % 77).bits;
  }
  floats wide(wanted.size());
  es::dequantize(table.view, wide, {pool});
  CHECK_BITS(wide, wanted);

  std::vector<es::bfloat16> narrow(wanted.size());
  es::dequantize(table.view, narrow);
  for (float& value : wanted) value = as_bf16(value);
  CHECK_BITS(floats(narrow.begin(), narrow.end()), wanted);
}

BOOST_AUTO_TEST_CASE_TEMPLATE(nan_and_infinity_are_refused_by_row, P, standard_precisions) {
  for (const es::instruction_set set : supported_sets()) {
    for (const std::size_t column : {0U, 17U, 39U}) {
      floats values(120, 1);
      values[80 + column] = NAN;
      CHECK_FAILS(packed<P>(values, 40, {.instructions = set}), bad_value, "row 2", "NaN", std::to_string(column));
      values[40 + column] = -INFINITY;
      CHECK_FAILS(packed<P>(values, 40, {.instructions = set}), bad_value, "row 1", "infinity");
    }
  }
}

BOOST_AUTO_TEST_CASE(overflow_is_refused_by_row) {
  floats values(64, 0);
  values[40] = -65520;
  CHECK_FAILS(packed<es::int4>(values, 32), bad_value, "row 1", "bias");
  CHECK_FAILS(packed<es::fp16>(values, 32), bad_value, "row 1", "column 8");
  values[40] = 65520 * 3;
  CHECK_FAILS(packed<es::int2>(values, 32), bad_value, "row 1", "scale");
  values[40] = 3e38F;
  values[41] = -3e38F;
  CHECK_FAILS(packed<es::int8>(values, 32), bad_value, "row 1", "scale");
}

BOOST_AUTO_TEST_CASE(sizes_are_checked) {
  bytes out(7);
  CHECK_FAILS(es::quantize<es::int4>(floats(4), 4, out), size_mismatch, "7 bytes", "need 6");
  CHECK_FAILS(es::quantize<es::int4>(floats(5), 4, out), size_mismatch, "5 values");
  CHECK_FAILS(es::quantize<es::int4>(floats(4), 0, out), invalid_argument, "dim is 0");
  CHECK_FAILS(es::encoded_bytes<es::int4>(1, 65537), invalid_argument, "65536");
  CHECK_FAILS(es::table_view<es::int4>(out, 4), size_mismatch, "7 bytes");
}

BOOST_AUTO_TEST_SUITE_END()
