// Precisions written outside the library run on every instruction set.
#include "support/every_path.hpp"
#include "support/user_precisions.hpp"

BOOST_AUTO_TEST_SUITE(precision_user)
using namespace testing;

BOOST_AUTO_TEST_CASE(with_only_the_required_members) { check_every_path<three_bits>(60); }
BOOST_AUTO_TEST_CASE(with_a_vector_decoder) { check_every_path<centred_bytes>(60); }

BOOST_AUTO_TEST_SUITE_END()
