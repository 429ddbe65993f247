// Rows whose scale and zero point are in the parities of their codes.
#include <numeric>

#include "embshard/kernel/cpu/conformance.hpp"
#include "support/every_path.hpp"

BOOST_AUTO_TEST_SUITE(precision_tight)
using namespace testing;

/// Of the values that the reference reads from the encoded rows.
template <class P>
double rms_error(const floats& values, std::size_t dim) {
  const std::size_t rows = values.size() / dim;
  bytes packed(es::encoded_bytes<P>(rows, dim));
  es::quantize<P>(values, dim, packed);
  const reference_table stored(P::name(), packed, rows, dim);
  double squares = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const term& value = stored.terms[i];
    squares += std::pow(double{value.scale} * value.code + value.bias.value_or(0) - values[i], 2);
  }
  return std::sqrt(squares / static_cast<double>(values.size()));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(every_instruction_set_matches_the_reference, P, tight_precisions) {
  check_every_path<P>(40);
  BOOST_CHECK_NO_THROW(es::check_precision<P>({7, 32, 160}));
}

BOOST_AUTO_TEST_CASE(a_row_is_only_its_codes) {
  BOOST_TEST(es::encoded_bytes<es::int4_tight>(1, 128) == 64U);
  BOOST_TEST(es::encoded_bytes<es::int8_tight>(1, 64) == 64U);
}

BOOST_AUTO_TEST_CASE(the_worked_row_of_the_specification) {
  bytes row(16);
  for (const std::size_t column : {11U, 13U, 14U, 15U, 16U, 20U}) row[column / 2] |= std::byte{1} << column % 2 * 4;
  row[0] |= std::byte{0x60};
  floats out(32);
  es::dequantize(es::table_view<es::int4_tight>(row, 32), out);
  CHECK_BITS((floats{out[0], out[1], out[11]}), {-4.25F * 2048, 1.75F * 2048, -3.25F * 2048});
}

BOOST_AUTO_TEST_CASE_TEMPLATE(any_bytes_are_a_row, P, tight_precisions) {
  dice random(1);
  for (const std::size_t dim : {32U, 96U, 352U}) {
    bytes packed(es::encoded_bytes<P>(40, dim));
    for (std::byte& byte : packed) byte = static_cast<std::byte>(random.below(256));
    const reference_table reference(P::name(), packed, 40, dim);
    for (const es::instruction_set set : supported_sets())
      random_lookup(random, reference).check(on_view(es::table_view<P>(packed, dim), {.instructions = set}));
  }
}

BOOST_AUTO_TEST_CASE(the_error_is_about_that_of_plain_rows) {
  dice random(2);
  const auto normal = [&] { return random.real() + random.real() + random.real() + random.real(); };
  const std::pair<const char*, std::function<float()>> kinds[] = {
      {"normal", normal},
      {"tiny", [&] { return 1e-4F * normal(); }},
      {"positive", [&] { return std::abs(normal()); }},
      {"negative", [&] { return -std::abs(normal()); }},
      {"heavy tails", [&] { return normal() / (1.1F + random.real()); }}};
  for (const auto& [name, draw] : kinds) {
    BOOST_TEST_INFO_SCOPE(name);
    floats values(256 * 150);
    std::generate(values.begin(), values.end(), draw);
    for (const std::size_t dim : {64U, 128U, 256U}) {
      BOOST_TEST_INFO_SCOPE("dim " << dim);
      BOOST_TEST(rms_error<es::int4_tight>(values, dim) / rms_error<es::int4>(values, dim) < (dim == 64 ? 1.1 : 1.02));
      BOOST_TEST(rms_error<es::int8_tight>(values, dim) / rms_error<es::int8>(values, dim) < (dim == 64 ? 1.25 : 1.12));
    }
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(every_size_of_value_in_the_range_keeps_its_precision, P, tight_precisions) {
  dice random(3);
  const double top = (1 << P::bits) - 1;
  for (int step = 0; step <= 120; ++step) {
    const double span = top * 0x1p16 * std::pow(0.7, step);
    floats row(128);
    for (float& value : row) value = static_cast<float>(span * random.real() / 2);
    BOOST_TEST(rms_error<P>(row, 128) < 0.4 * span / top, "span " << span);
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(zeros_are_exact_and_smaller_values_become_zeros, P, tight_precisions) {
  for (const float value : {0.0F, -0.0F, 1e-20F, -1e-40F}) {
    for (const es::instruction_set set : supported_sets()) {
      bytes packed(es::encoded_bytes<P>(1, 160), std::byte{0x55});
      floats out(160, NAN);
      es::dequantize(es::quantize<P>(floats(160, value), 160, packed, {}, {.instructions = set}), out);
      BOOST_TEST((packed == bytes(packed.size())));
      CHECK_BITS(out, floats(160, 0));
    }
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(what_cannot_be_stored_is_refused_by_row, P, tight_precisions) {
  bytes packed(es::encoded_bytes<P>(3, 160));
  for (const es::instruction_set set : supported_sets()) {
    const auto encode_with = [&](float value) {
      floats values(3 * 160, 1);
      values[2 * 160 + 150] = value;
      es::quantize<P>(values, 160, packed, {}, {.instructions = set});
    };
    CHECK_FAILS(encode_with(NAN), bad_value, "row 2 holds NaN in column 150");
    CHECK_FAILS(encode_with(-INFINITY), bad_value, "row 2 holds an infinity");
    CHECK_FAILS(encode_with(2e7F), bad_value, "row 2 cannot be stored", "span more than");
    CHECK_FAILS(encode_with(-3e38F), bad_value, "row 2 cannot be stored", "span more than");
  }
  CHECK_FAILS(es::encoded_bytes<P>(1, 48), invalid_argument, "multiple of 32", "48");
  floats part(48);
  CHECK_FAILS(es::format_of<P>().decode({packed.data(), nullptr}, part), invalid_argument, "multiple of 32");
  CHECK_FAILS(es::table_view<P>(es::host_rows{}, 100), invalid_argument, "multiple of 32");
}

BOOST_AUTO_TEST_CASE_TEMPLATE(as_the_experts_of_a_combine, P, tight_precisions) {
  dice random(4);
  const random_table<P> rows(random, 8, 1120);
  for (const std::size_t top_k : {2U, 300U}) {
    ids listed;
    floats weights, wanted, out(rows.dim);
    std::vector<entry> bag;
    for (std::size_t slot = 0; slot < top_k; ++slot) {
      listed.push_back(static_cast<std::int64_t>(random.below(8)));
      bag.push_back({listed.back(), weights.emplace_back(2 + random.real())});
    }
    for (std::size_t column = 0; column < rows.dim; ++column)
      wanted.push_back(expected_sum(rows.reference, bag, column).bits);
    for (const es::instruction_set set : supported_sets()) {
      es::combine(rows.view, {listed, top_k}, weights, out, {}, {.instructions = set});
      CHECK_BITS(out, wanted);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
