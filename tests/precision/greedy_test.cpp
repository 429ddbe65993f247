#include "embshard/embshard.hpp"
#include "support/back_ends.hpp"

BOOST_AUTO_TEST_SUITE(precision_greedy)
using namespace testing;

template <class P>
double squared_error(const floats& values, std::size_t dim) {
  bytes packed(es::encoded_bytes<P>(values.size() / dim, dim));
  es::quantize<P>(values, dim, packed);
  const reference_table table(P::name(), packed, values.size() / dim, dim);
  double squares = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const term& stored = table.terms[i];
    squares += std::pow(double{stored.scale} * stored.code + stored.bias.value_or(NAN) - values[i], 2);
  }
  return squares;
}

BOOST_AUTO_TEST_CASE(clipping_lowers_the_error_of_bell_shaped_rows) {
  dice random(9);
  floats values(std::size_t{200} * 64);
  for (float& value : values) {
    for (int term = 0; term < 12; ++term) value += random.real();
  }
  BOOST_TEST(squared_error<es::greedy<es::int4>>(values, 64) < 0.9 * squared_error<es::int4>(values, 64));
  BOOST_TEST(squared_error<es::greedy<es::int2>>(values, 64) <= squared_error<es::int2>(values, 64));
}

BOOST_AUTO_TEST_CASE(the_search_ends_where_a_step_moves_nothing) {
  // PyTorch never returns from the first of these.
  for (const floats& row :
       {floats{1000.3F, 1000.301F, 1000.3005F, 1000.3F}, floats{0, 1e-44F, 0, 0}, floats{7, 7, 7, 7}}) {
    BOOST_TEST(squared_error<es::greedy<es::int4>>(row, 4) <= squared_error<es::int4>(row, 4));
  }
}

BOOST_AUTO_TEST_CASE(the_first_of_two_zeros_is_the_bias) {
  floats row(16, 1);
  row[0] = -0.0F;
  row[8] = 0.0F;
  bytes packed(12);
  es::quantize<es::greedy<es::int4>>(row, 16, packed);
  BOOST_TEST(static_cast<int>(packed[11]) == 0x80);
}

BOOST_AUTO_TEST_CASE(overflow_is_refused_by_row) {
  CHECK_FAILS(squared_error<es::greedy<es::int4>>({0, 1, -3e38F, 3e38F}, 2), bad_value, "row 1", "overflows");
}

BOOST_AUTO_TEST_SUITE_END()
