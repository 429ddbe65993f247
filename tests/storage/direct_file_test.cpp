#include <filesystem>

#include "embshard/storage/direct_file.hpp"
#include "prebuilt/kernels.hpp"
#include "prebuilt/temporary_directory.hpp"
#include "support/allocations.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(storage_direct_file)
using namespace testing;

template <class P, class Sharding = es::table_wise>
using on_ssd = es::table<P, Sharding, es::ssd<es::direct_file>>;

std::vector<std::string> files_in(const std::string& directory) {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(directory)) names.push_back(file.path().filename());
  return names;
}

/// Containers often forbid the asynchronous ones.
std::vector<es::io_backend> usable_backends() {
  std::vector<es::io_backend> usable = {es::io_backend::automatic, es::io_backend::pread};
  for (const es::io_backend backend : {es::io_backend::io_uring, es::io_backend::linux_aio}) {
    try {
      usable.push_back(es::detail::make_read_queue(backend, 1)->backend());
    } catch (const es::error& refusal) {
      BOOST_WARN_MESSAGE(false, refusal.what());
    }
  }
  return usable;
}

BOOST_AUTO_TEST_CASE(worked_cases) {
  const es::tools::temporary_directory drive;
  es::reader reader = on_ssd<es::fp32>(es::matrix("t", small_table, 2), {}, {drive / "new/deeper"}).reader();
  check_worked_cases(on_reader(reader));
}

BOOST_AUTO_TEST_CASE(each_backend_and_depth_matches_the_reference) {
  const es::tools::temporary_directory drive;
  dice random(8);
  for (const es::io_backend backend : usable_backends()) {
    for (const std::size_t dim : {3U, 128U, 1001U, 9000U}) {
      BOOST_TEST_INFO_SCOPE(name_of(backend));
      const random_table<es::int4> rows(random, 150, dim);
      const es::direct_file::options options{drive.path(), backend, random.pick<std::size_t>({1, 3, 256})};
      const es::plan layout = random_plan(random, {150, dim, 2}, {0});
      es::reader reader = on_ssd<es::int4, es::plan>(es::matrix("t", rows.view), layout, options).reader();
      for (int round = 0; round < 5; ++round) random_lookup(random, rows.reference).check(on_reader(reader));
    }
  }
}

BOOST_AUTO_TEST_CASE(damage_and_truncation_fail_only_the_batches_that_meet_them) {
  const es::tools::temporary_directory drive;
  const std::string path = drive / "t.fp32.r0-1000.c0-16.embshard";
  for (const es::io_backend backend : usable_backends()) {
    es::reader reader = on_ssd<es::fp32>(es::matrix("t", floats(16'000, 1), 16), {}, {drive.path(), backend}).reader();
    const auto pooled = [&](const ids& listed) {
      return result_of(on_reader(reader), 16, {listed, ids{0, 2}}, es::sum);
    };
    std::string contents = read_file(path);
    contents[4096 + 5] ^= 1;
    write_file(path, contents.substr(0, contents.size() / 2));
    CHECK_FAILS(pooled({100, 0}), bad_file, path, "block 0", "checksum");
    CHECK_FAILS(pooled({100, 999}), bad_file, path, "truncated");
    CHECK_BITS(pooled({100, 200}), floats(16, 2));
  }
}

BOOST_AUTO_TEST_CASE(a_failed_build_leaves_the_old_file_and_nothing_else) {
  const es::tools::temporary_directory drive;
  const on_ssd<es::fp16> old(es::matrix("t", small_table, 2), {}, {drive.path()});
  const std::vector<std::string> names = files_in(drive.path());
  const std::string contents = read_file(drive / names.at(0));
  CHECK_FAILS(on_ssd<es::fp16>(es::matrix("t", floats(8, NAN), 2), {}, {drive.path()}), bad_value, "row 0");
  BOOST_TEST(files_in(drive.path()) == names);
  BOOST_TEST(read_file(drive / names[0]) == contents);

  // A table keeps reading its own rows after another has taken its file's name.
  const on_ssd<es::fp16> newer(es::matrix("t", floats(8, 7), 2), {}, {drive.path()});
  es::reader reader = old.reader();
  check_worked_cases(on_reader(reader));
}

BOOST_AUTO_TEST_CASE(a_table_name_cannot_leave_the_directory) {
  const es::tools::temporary_directory drive;
  const on_ssd<es::fp32> table(es::matrix("../a b", small_table, 2), {}, {drive.path()});
  BOOST_TEST(files_in(drive.path()) == std::vector<std::string>{"%2E.%2Fa%20b.fp32.r0-4.c0-2.embshard"});
}

BOOST_AUTO_TEST_CASE(a_reserved_reader_allocates_nothing) {
  const es::tools::temporary_directory drive;
  es::reader reader = on_ssd<es::fp32>(es::matrix("t", small_table, 2), {}, {drive.path()}).reader({.max_ids = 2});
  const ids listed = {3, 0};
  floats out(4);
  const std::size_t before = heap_allocations();
  reader.gather(listed, out);
  BOOST_TEST(heap_allocations() - before == 0U);
}

BOOST_AUTO_TEST_CASE(bad_options_are_refused) {
  const es::tools::temporary_directory drive;
  write_file(drive / "file", "");
  const es::matrix_source source = es::matrix("t", small_table, 2);
  CHECK_FAILS(on_ssd<es::fp32>(source), invalid_argument, "path");
  CHECK_FAILS(on_ssd<es::fp32>(source, {}, {.path = drive.path(), .queue_depth = 0}), invalid_argument, "queue depth");
  CHECK_FAILS(on_ssd<es::fp32>(source, {}, {drive / "file"}), io, drive / "file");
}

BOOST_AUTO_TEST_SUITE_END()
