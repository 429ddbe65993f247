#include "embshard/embshard.hpp"
#include "support/every_path.hpp"

BOOST_AUTO_TEST_SUITE(precision_integer)
using namespace testing;

template <class P>
void check_packs_to(const floats& row, const bytes& expected) {
  for (const es::instruction_set set : supported_sets()) {
    bytes packed(es::encoded_bytes<P>(1, row.size()), std::byte{0xaa});
    es::quantize<P>(row, row.size(), packed, {}, {.instructions = set});
    BOOST_TEST((packed == expected), P::name() << " on " << name_of(set));
  }
}

BOOST_AUTO_TEST_CASE(rows_are_codes_from_the_lowest_bits_then_scale_then_bias) {
  check_packs_to<es::int8>({-1, 0, 126.5}, bytes_of({0, 2, 255, 0, 0, 0, 0x3f, 0, 0, 0x80, 0xbf}));
  check_packs_to<es::int4>({1, 3, 31}, bytes_of({0x10, 0x0f, 0x00, 0x40, 0x00, 0x3c}));
  check_packs_to<es::int2>({3, 2, 1, 0, 2}, bytes_of({0x1b, 0x02, 0x00, 0x3c, 0x00, 0x00}));
}

BOOST_AUTO_TEST_CASE(ties_round_to_even_codes) {
  check_packs_to<es::int4>({0, 0.5, 1.5, 2.5, 3.5, 15}, bytes_of({0x00, 0x22, 0xf4, 0x00, 0x3c, 0x00, 0x00}));
}

BOOST_AUTO_TEST_CASE(constant_rows_are_as_pytorch_packs_them) {
  check_packs_to<es::int8>({2, 2}, bytes_of({0, 0, 0, 0, 0, 0, 0, 0, 0, 0x40}));
  check_packs_to<es::int4>({2, 2}, bytes_of({0x00, 0x00, 0x3c, 0x00, 0x40}));
  // FP16 rounds 0.3 up, which makes the scale negative and subnormal.
  check_packs_to<es::int4>({0.3F, 0.3F}, bytes_of({0xff, 0x37, 0x80, 0xcd, 0x34}));
}

BOOST_AUTO_TEST_CASE(odd_widths_and_unaligned_parameters_decode) {
  const bytes int8_rows = bytes_of({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 255, 0, 0, 0, 0x3f, 0, 0, 0x80, 0xbf});
  const bytes int4_row = bytes_of({0x21, 0x03, 0x00, 0x3c, 0x00, 0x00});
  for (const es::instruction_set set : supported_sets()) {
    const back_end int8 = on_view(es::table_view<es::int8>(int8_rows, 3), {.instructions = set});
    const back_end int4 = on_view(es::table_view<es::int4>(int4_row, 3), {.instructions = set});
    CHECK_BITS(result_of(int8, 3, {ids{1}, ids{0, 1}}, es::sum), {-1, 0, 126.5});
    CHECK_BITS(result_of(int4, 3, {ids{0}, ids{0, 1}}, es::sum), {1, 2, 3});
  }
}

BOOST_AUTO_TEST_CASE(fbgemms_table_batched_layout_is_read_in_place) {
  // Scale 0.5 and bias -1 in FP16, three codes, and padding up to 8 bytes.
  const bytes rows = bytes_of({0, 0, 0, 0, 0, 0, 0, 0xee, 0x00, 0x38, 0x00, 0xbc, 0, 2, 255, 0xee});
  const es::row_layout layout{es::params_place::before, 8};
  CHECK_BITS(result_of(on_view(es::table_view<es::int8_half>(rows, 3, layout)), 3, {ids{1}, ids{0, 1}}, es::sum),
             {-1, 0, 126.5});
  CHECK_BITS(result_of(on_view(es::table_view<es::int4>(rows, 6, layout)), 6, {ids{1}, ids{0, 1}}, es::sum),
             {-1, -1, 0, -1, 6.5, 6.5});
  check_packs_to<es::int8_half>({-1, 0, 126.5}, bytes_of({0, 2, 255, 0x00, 0x38, 0x00, 0xbc}));
  check_every_path<es::int8_half>(40);
}

BOOST_AUTO_TEST_CASE(torchrecs_codes_are_chosen_for_the_scale_as_it_is_stored) {
  // The exact scale is 1.4 times the least FP16 number, and is stored as that number.
  const floats row = {0, 100 * 0x1p-24F, 357 * 0x1p-24F};
  check_packs_to<es::int8_torchrec>(row, bytes_of({0, 100, 255, 0x01, 0x00, 0x00, 0x00}));
  check_packs_to<es::int8_half>(row, bytes_of({0, 71, 255, 0x01, 0x00, 0x00, 0x00}));
  check_every_path<es::int8_torchrec>(20);
}

template <class P>
double relative_error(const floats& values, std::size_t dim) {
  bytes packed(es::encoded_bytes<P>(values.size() / dim, dim));
  es::quantize<P>(values, dim, packed);
  const reference_table table(P::name(), packed, values.size() / dim, dim);
  double misses = 0, squares = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const term& stored = table.terms[i];
    misses += std::pow(double{stored.scale} * stored.code + stored.bias.value_or(NAN) - values[i], 2);
    squares += std::pow(values[i], 2);
  }
  return std::sqrt(misses / squares);
}

BOOST_AUTO_TEST_CASE(torchrecs_recipe_loses_less_on_the_rows_of_a_fresh_large_table) {
  dice random(1);
  floats values(std::size_t{2000} * 64);
  for (float& value : values) value = random.real() / std::sqrt(40e6F);  // As TorchRec starts 40M rows.
  BOOST_TEST(relative_error<es::int8_half>(values, 64) > 0.025);
  BOOST_TEST(relative_error<es::int8_torchrec>(values, 64) < 0.0075);
}

using integer_precisions = std::tuple<es::int8, es::int4, es::int2>;

BOOST_AUTO_TEST_CASE_TEMPLATE(values_come_back_within_half_a_step, P, integer_precisions) {
  dice random(1);
  const random_table<P> table(random, 200, 67);
  std::size_t too_far = 0;
  for (std::size_t i = 0; i < table.values.size(); ++i) {
    const term& stored = table.reference.terms[i];
    const double bias = stored.bias.value_or(NAN);
    // Besides half a step: the rounding of the bias, and of a scale too small for FP16.
    const double allowed = 0.51 * std::abs(stored.scale) + std::abs(bias) * 0x1p-10 + 1e-6;
    if (!(std::abs(stored.scale * stored.code + bias - table.values[i]) <= allowed)) ++too_far;
  }
  BOOST_TEST(too_far == 0U);
}

BOOST_AUTO_TEST_SUITE_END()
