#include <numeric>

#include "support/every_path.hpp"

BOOST_AUTO_TEST_SUITE(precision_fp8)
using namespace testing;

using per_row = es::fp8_e4m3<>;
using per_16 = es::fp8_e4m3<es::bfloat16, 16>;
using per_32 = es::fp8_e4m3<es::ue8m0, 32>;
using per_24 = es::fp8_e4m3<es::float16, 24>;
using fbgemm = es::fp8_fbgemm<>;
using wide_fbgemm = es::fp8_fbgemm<5, 15>;
using formats = std::tuple<per_row, per_16, per_32, per_24, fbgemm, wide_fbgemm>;

template <class P>
void check_gathers(const es::table_view<P>& view, std::int64_t id, const floats& expected) {
  for (const es::instruction_set set : supported_sets()) {
    CHECK_BITS(
        result_of(on_view(view, {.instructions = set}), view.dim(), es::bag_batch::fixed(ids{id}, 1), std::nullopt),
        expected);
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(every_instruction_set_matches_the_reference, P, formats) { check_every_path<P>(60); }

BOOST_AUTO_TEST_CASE(every_code_decodes) {
  bytes codes(256);
  floats ocp(256), plain(256), wide(256);
  for (unsigned code = 0; code < 256; ++code) {
    codes[code] = static_cast<std::byte>(code);
    plain[code] = small_float(code, 4, 3, 7);
    wide[code] = small_float(code, 5, 2, 15);
    ocp[code] = code % 128 == 127 ? NAN : plain[code];
  }
  BOOST_TEST(plain[127] == 480);
  const floats one = {1};
  check_gathers(es::table_view<per_row>(codes, std::as_bytes(std::span(one)), 256), 0, ocp);
  check_gathers(es::table_view<fbgemm>(codes, 256), 0, plain);
  check_gathers(es::table_view<wide_fbgemm>(codes, 256), 0, wide);
}

BOOST_AUTO_TEST_CASE(one_scale_can_serve_a_whole_table) {
  const bytes codes = bytes_of({0, 0, 0, 0, 0x38, 0x40, 0xb8, 0x7e});
  const floats scale = {0.25};
  check_gathers(es::table_view<per_row>(codes, std::as_bytes(std::span(scale)), 4), 1, {0.25, 0.5, -0.25, 112});
  CHECK_FAILS(es::table_view<per_row>(codes, bytes{}, 4), size_mismatch, "bytes of scales", "there are 0");
}

BOOST_AUTO_TEST_CASE(the_last_scale_block_may_be_short) {
  const bytes ones(40, std::byte{0x38});
  const floats wide_scales = {1, 1, 0.5, 4};
  const std::vector<es::bfloat16> scales(wide_scales.begin(), wide_scales.end());
  floats expected(16, 0.5);
  expected.resize(20, 4);
  check_gathers(es::table_view<per_16>(ones, std::as_bytes(std::span(scales)), 20), 1, expected);
}

BOOST_AUTO_TEST_CASE(an_exponent_is_a_scale_at_both_ends_of_its_range) {
  const bytes rows = bytes_of({0x40, 0, 0x38, 254, 0x38, 255});
  check_gathers(es::table_view<per_32>(rows, 1), 0, {0x1p-126F});
  check_gathers(es::table_view<per_32>(rows, 1), 1, {0x1p127F});
  check_gathers(es::table_view<per_32>(rows, 1), 2, {NAN});
}

using scaled_formats = std::tuple<per_row, per_16, per_32, per_24>;

BOOST_AUTO_TEST_CASE_TEMPLATE(codes_are_the_nearest_under_a_scale_that_clips_nothing, P, scaled_formats) {
  dice random(8);
  const random_table<P> table(random, 100, 100);
  floats codes, nearest;
  float largest = 0;
  for (std::size_t i = 0; i < table.values.size(); ++i) {
    const term& stored = table.reference.terms[i];
    codes.push_back(stored.code);
    nearest.push_back(rounded_to(table.values[i] / stored.scale, 4, -6, 448));
    largest = std::max(largest, std::abs(stored.code));
  }
  CHECK_BITS(codes, nearest);
  BOOST_TEST(largest == 448);
}

BOOST_AUTO_TEST_CASE(fbgemm_rounds_ties_to_even_and_saturates) {
  bytes packed(7);
  es::quantize<fbgemm>(floats{1.0625, 1.1875, 0x1p-10F, 0x1.8p-9F, 240, 1e9, -300}, 7, packed);
  BOOST_TEST((packed == bytes_of({0x38, 0x3a, 0x00, 0x02, 0x77, 0x77, 0xf7})));
}

BOOST_AUTO_TEST_CASE(a_scale_that_overflows_is_refused_by_row) {
  bytes packed(6);
  CHECK_FAILS(es::quantize<per_24>(floats{1, 3e7}, 1, packed), bad_value, "row 1", "scale overflows fp16");
  CHECK_FAILS(es::quantize<per_32>(floats{1, 1, 3.4028e38F}, 1, packed), bad_value, "row 2", "infinity");
}

BOOST_AUTO_TEST_SUITE_END()
