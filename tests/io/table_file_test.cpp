#include <filesystem>

#include "embshard/io/table_file.hpp"
#include "embshard/storage/direct_file.hpp"
#include "prebuilt/kernels.hpp"
#include "prebuilt/temporary_directory.hpp"
#include "support/back_ends.hpp"
#include "support/sources.hpp"

BOOST_AUTO_TEST_SUITE(io_table_file)
using namespace testing;

struct saved_table {
  es::tools::temporary_directory folder;
  std::string path = folder / "t.embshard";
};

BOOST_FIXTURE_TEST_CASE_TEMPLATE(a_saved_table_reads_back, P, standard_precisions, saved_table) {
  dice random(9);
  const random_table<P> rows(random, 300, 37);
  es::save_table<P>(es::matrix("items", rows.values, 37), path);
  const es::table_file file(path);
  file.verify();
  BOOST_TEST(file.info().table == "items");
  BOOST_TEST(file.matrix().format.name == P::name());
  CHECK_BITS(values_of(file.matrix(), 101), values_of(es::matrix("items", rows.view), 101));
}

BOOST_AUTO_TEST_CASE(the_committed_version_1_file_opens) {
  floats values;
  for (int row = 0; row < 100; ++row) {
    for (int column = 0; column < 16; ++column) values.push_back(static_cast<float>(row + column));
  }
  const es::table_file file(EMBSHARD_TEST_DATA "/version1.embshard");
  BOOST_TEST(file.info().precision == "int4");
  CHECK_BITS(values_of(file.matrix()), values);
}

BOOST_FIXTURE_TEST_CASE(a_first_shard_does_not_pass_for_its_table, saved_table) {
  using two_files = es::table<es::fp32, es::row_wise, es::ssd<es::direct_file>>;
  const two_files table(es::matrix("t", floats(8), 2), es::row_wise::even(2), {.path = folder.path()});
  CHECK_FAILS(es::table_file(folder / "t.fp32.r0-2.c0-2.embshard").matrix(), unsupported, "[0, 2)", "4 rows");
}

BOOST_FIXTURE_TEST_CASE(replacing_a_file_keeps_its_links_and_permissions, saved_table) {
  namespace fs = std::filesystem;
  write_file(path, "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path, folder / "link");
  es::save_table<es::fp32>(es::matrix("t", floats(8), 2), folder / "link");
  BOOST_TEST(fs::is_symlink(folder / "link"));
  BOOST_TEST(es::table_file(path).info().rows.size() == 4U);
  BOOST_TEST((fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write)));
}

BOOST_FIXTURE_TEST_CASE(damage_is_named, saved_table) {
  es::save_table<es::fp32>(es::matrix("t", floats(1600, 1), 16), path);
  const std::string whole = read_file(path);
  const auto verify = [&](const std::string& contents) {
    write_file(path, contents);
    es::table_file(path).verify();
  };
  const auto flipped = [&](std::size_t at) {
    return std::string(whole).replace(at, 1, 1, static_cast<char>(~whole[at]));
  };
  CHECK_FAILS(verify(flipped(0)), bad_file, "not an embshard table file");
  CHECK_FAILS(verify(flipped(32)), bad_file, "header");
  CHECK_FAILS(verify(flipped(4096 + 600)), bad_file, path, "block 1");
  CHECK_FAILS(verify(whole.substr(0, whole.size() - 1)), bad_file, "truncated");
  // Two blocks with the same rows differ only in the position that their checksums cover.
  CHECK_FAILS(verify(std::string(whole).replace(4096, 512, whole, 4608, 512)), bad_file, "block 0");
  verify(whole);
  CHECK_FAILS(es::table_file(path).matrix<es::int4>(), size_mismatch, "fp32", "int4");
}

BOOST_AUTO_TEST_SUITE_END()
