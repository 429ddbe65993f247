#include "embshard/core/half.hpp"
#include "support/checks.hpp"
#include "support/reference.hpp"

BOOST_AUTO_TEST_SUITE(core_half)
using namespace testing;

BOOST_AUTO_TEST_CASE(every_finite_fp16_widens_exactly) {
  floats actual;
  floats expected;
  for (unsigned bits = 0; bits < 65536; ++bits) {
    if ((bits & 0x7c00U) == 0x7c00U) continue;
    actual.push_back(static_cast<float>(std::bit_cast<es::float16>(static_cast<std::uint16_t>(bits))));
    expected.push_back(small_float(bits, 5, 10, 15));
  }
  CHECK_BITS(actual, expected);
}

BOOST_AUTO_TEST_CASE(narrowing_rounds_ties_to_even) {
  floats actual;
  floats expected;
  // Each tie of both formats, its two neighbours, and the infinities and NaNs.
  for (std::uint32_t upper = 0; upper < 1U << 20; ++upper) {
    for (const std::uint32_t bits : {(upper << 12) - 1, upper << 12, (upper << 12) + 1}) {
      const auto value = std::bit_cast<float>(bits);
      actual.insert(actual.end(), {static_cast<float>(es::float16(value)), static_cast<float>(es::bfloat16(value))});
      expected.insert(expected.end(), {as_fp16(value), as_bf16(value)});
    }
  }
  CHECK_BITS(actual, expected);
}

BOOST_AUTO_TEST_SUITE_END()
