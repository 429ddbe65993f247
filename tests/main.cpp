// Boost.Test itself, from its headers, so that no Boost library has to be built.
#define BOOST_TEST_MODULE embshard
#include <boost/test/included/unit_test.hpp>
