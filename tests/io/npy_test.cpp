#include "common/temporary_directory.hpp"
#include "embshard/io/npy.hpp"
#include "support/sources.hpp"

BOOST_AUTO_TEST_SUITE(io_npy)
using namespace testing;

struct npy_file {
  es::tools::temporary_directory folder;
  std::string path = folder / "items.npy";

  // NOLINTNEXTLINE(modernize-use-nodiscard)
  es::matrix_source open(const std::string& type, const std::string& shape, const std::string& data,
                         const std::string& is_fortran = "False", char version = 1) const {
    const std::string header =
        "{'descr': '" + type + "', 'fortran_order': " + is_fortran + ", 'shape': " + shape + ", }\n";
    const std::string length = raw(std::vector<std::size_t>{header.size()}).substr(0, version == 1 ? 2 : 4);
    write_file(path, std::string("\x93NUMPY") + version + '\0' + length + header + data);
    return es::npy_matrix(path);
  }
};

BOOST_FIXTURE_TEST_CASE(every_way_of_saving_gives_the_same_values, npy_file) {
  const floats values = {1, 2, 3, 4, 5, 6};
  std::string big_endian = raw(floats{6, 5, 4, 3, 2, 1});
  std::reverse(big_endian.begin(), big_endian.end());
  CHECK_BITS(values_of(open("<f4", "(3, 2)", raw(values))), values);
  CHECK_BITS(values_of(open("<f4", "(3L, 2L)", raw(values), "False", 3)), values);
  CHECK_BITS(values_of(open(">f4", "(3, 2)", big_endian)), values);
  CHECK_BITS(values_of(open("<f2", "(3, 2)", raw(std::vector<es::float16>(values.begin(), values.end())))), values);
  CHECK_BITS(values_of(open("<f8", "(3, 2)", raw(std::vector<double>{1, 3, 5, 2, 4, 6}), "True"), 1), {3, 4, 5, 6});
  BOOST_TEST(open("<f4", "(0, 2)", "").name == "items");
}

BOOST_FIXTURE_TEST_CASE(an_array_may_hold_signed_bytes_or_have_three_dimensions, npy_file) {
  const floats values = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  CHECK_BITS(values_of(open("|i1", "(2, 2)", "\x80\x7f\xff\x02")), {-128, 127, -1, 2});
  CHECK_BITS(values_of(open("<f4", "(2, 2, 3)", raw(values)), 1), {7, 8, 9, 10, 11, 12});
  CHECK_BITS(values_of(open("<f4", "(2, 2, 3)", raw(floats{1, 7, 4, 10, 2, 8, 5, 11, 3, 9, 6, 12}), "True")), values);
  CHECK_BITS(values_of(open("<f4", "(1, 2, 2)", raw(floats{1, 3, 2, 4}), "True")), {1, 2, 3, 4});
}

BOOST_FIXTURE_TEST_CASE(what_cannot_be_read_is_named, npy_file) {
  CHECK_FAILS(open("<i8", "(1, 1)", "12345678"), unsupported, "<i8");
  CHECK_FAILS(open("<f4", "(2,)", "12345678"), size_mismatch, "[2]");
  CHECK_FAILS(open("<f4", "(2, 2)", "12345678"), bad_file, path, "truncated");
  CHECK_FAILS(open("<f4", "(x, 2)", ""), bad_file, "shape");
  CHECK_FAILS(values_of(open("<f8", "(1, 1)", raw(std::vector<double>{1e300}))), bad_value, "row 0");
}

BOOST_AUTO_TEST_SUITE_END()
