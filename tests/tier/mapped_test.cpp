#include <sys/wait.h>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/numbered_rows.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(tier_mapped)
using namespace testing;

template <class Tier, class Sharding = es::table_wise>
using fp32_on = es::table<es::fp32, Sharding, Tier>;

struct saved_file {
  es::tools::temporary_directory folder;
  std::string path = folder / "t.embshard";
};

BOOST_FIXTURE_TEST_CASE(worked_cases, saved_file) {
  es::save_table<es::fp32>(es::matrix("t", small_table, 2), path);
  es::reader reader =
      fp32_on<es::mapped, es::column_wise>(es::table_file(path).matrix(), es::column_wise::even(2), {.preloads = true})
          .reader();
  check_worked_cases(on_reader(reader));
  BOOST_TEST(!reader.path().has_value());
  write_file(path, "x" + raw(small_table));
  reader = fp32_on<es::mapped>(es::extent_matrix<es::fp32>("t", 2, {{path, 1, 4}})).reader();
  check_worked_cases(on_reader(reader));
}

BOOST_FIXTURE_TEST_CASE(processes_share_a_file_that_none_writes_to_and_outlive_its_replacement, saved_file) {
  const numbered table{17};
  const ids listed = run_of(0, 700, 7);
  es::save_table<es::fp32>(table.source(5000), path);
  const auto written = std::filesystem::last_write_time(path);
  const fp32_on<es::mapped, es::row_wise> mine(es::table_file(path).matrix(), es::row_wise::even(3));

  const pid_t child = fork();
  if (child == 0) {
    const fp32_on<es::ssd<es::direct_file>> theirs(es::table_file(path).matrix(), {},
                                                   {.access = es::file_access::buffered});
    es::reader reader = theirs.reader({.io = {es::io_backend::pread}});
    floats out(17 * listed.size());
    reader.gather(listed, out);
    _exit(out == table.rows(listed) && !reader.path()->is_direct ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  BOOST_TEST(status == 0);
  BOOST_TEST((std::filesystem::last_write_time(path) == written));
  BOOST_TEST(files_in(folder.path()).size() == 1U);

  es::save_table<es::fp32>(numbered{17, 0.5F}.source(10), path);
  es::reader reader = mine.reader();
  BOOST_TEST(table.check(reader, listed) == 0U);
}

BOOST_AUTO_TEST_SUITE_END()
