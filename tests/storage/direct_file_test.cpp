#include <future>
#include <set>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/storage/conformance.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/allocations.hpp"
#include "support/numbered_rows.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(storage_direct_file)
using namespace testing;

template <class P, class Sharding = es::table_wise>
using on_ssd = es::table<P, Sharding, es::ssd<es::direct_file>>;

es::matrix_source unreadable(es::matrix_source source) {
  source.read = nullptr;
  return source;
}

BOOST_AUTO_TEST_CASE(no_backend_that_the_machine_has_is_left_out) {
  const auto table = on_ssd<es::int4>(es::table_file(EMBSHARD_TEST_DATA "/version1.embshard").matrix());
  const std::vector<es::io_backend> backends = usable_backends();
  for (const es::io_backend backend : backends)
    BOOST_TEST(name_of(table.reader({.io = {backend}}).path()->backend) == name_of(backend));
  BOOST_TEST(name_of(table.reader().path()->backend) == name_of(backends.back()));
}

BOOST_AUTO_TEST_CASE(it_conforms_on_each_backend) {
  const es::tools::temporary_directory drive;
  for (const es::io_backend backend : usable_backends()) {
    for (const es::file_access access : {es::file_access::automatic, es::file_access::buffered})
      BOOST_CHECK_NO_THROW(es::check_storage<es::direct_file>({.path = drive.path(), .access = access}, {backend, 32}));
  }
}

BOOST_AUTO_TEST_CASE(worked_cases) {
  const es::tools::temporary_directory drive;
  es::reader reader = on_ssd<es::fp32>(es::matrix("t", small_table, 2), {}, {drive / "new/deeper"}).reader();
  check_worked_cases(on_reader(reader));
}

BOOST_AUTO_TEST_CASE(each_backend_and_depth_matches_the_reference) {
  const es::tools::temporary_directory drive;
  dice random(8);
  es::thread_pool threads(3);
  for (const es::io_backend backend : usable_backends()) {
    for (const std::size_t dim : {3U, 128U, 1001U, 9000U}) {
      BOOST_TEST_INFO_SCOPE(name_of(backend));
      const random_table<es::int4> rows(random, 150, dim);
      const es::io_options io{backend, random.pick<std::size_t>({1, 3, 256}), random.pick<std::size_t>({1, 1000})};
      const es::plan layout = random_plan(random, {150, dim, 2}, {0});
      es::reader reader = on_ssd<es::int4, es::plan>(es::matrix("t", rows.view), layout, {drive.path()})
                              .reader({.cpu = {threads}, .io = io});
      BOOST_TEST((reader.path()->backend == backend));
      for (int round = 0; round < 3; ++round) {
        random_lookup(random, rows.reference).check(on_reader(reader));
        random_lookup(random, rows.reference).check(on_reader_with_prefetch(reader));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(damage_and_truncation_fail_only_the_batches_that_meet_them) {
  const es::tools::temporary_directory drive;
  const std::string path = drive / "t.fp32.r0-1000.c0-16.embshard";
  for (const es::io_backend backend : usable_backends()) {
    es::reader reader =
        on_ssd<es::fp32>(es::matrix("t", floats(16'000, 1), 16), {}, {drive.path()}).reader({.io = {backend}});
    const auto pooled = [&](const ids& listed) {
      return result_of(on_reader(reader), 16, {listed, ids{0, 2}}, es::sum);
    };
    std::string contents = read_file(path);
    contents[4096 + 5] ^= 1;
    write_file(path, contents.substr(0, contents.size() / 2));
    CHECK_FAILS(pooled({100, 0}), bad_file, path, "block 0", "checksum");
    CHECK_FAILS(pooled({100, 999}), bad_file, path, "block 142", "truncated");
    CHECK_BITS(pooled({100, 200}), floats(16, 2));
  }
}

BOOST_AUTO_TEST_CASE(a_table_file_is_served_where_it_is_under_any_plan) {
  const es::tools::temporary_directory drive;
  dice random(3);
  const random_table<es::int4> rows(random, 300, 70);
  es::save_table<es::int4>(es::matrix("t", rows.view), drive / "saved");
  const es::matrix_source source = unreadable(es::table_file(drive / "saved").matrix());
  es::save_table<es::int4>(es::matrix("t", floats(70), 70), drive / "saved");
  for (int round = 0; round < 10; ++round) {
    es::reader reader = on_ssd<es::int4, es::plan>(source, random_plan(random, {300, 70, 2}, {0})).reader();
    random_lookup(random, rows.reference).check(on_reader(reader));
  }
  BOOST_TEST(files_in(drive.path()) == std::vector<std::string>{"saved"});
  CHECK_FAILS(on_ssd<es::int8>(source), invalid_argument, "path", "table file of int8");
}

BOOST_AUTO_TEST_CASE(the_committed_version_1_file_is_served) {
  es::reader reader = on_ssd<es::int4>(es::table_file(EMBSHARD_TEST_DATA "/version1.embshard").matrix()).reader();
  floats expected(16);
  std::iota(expected.begin(), expected.end(), 99.0F);
  CHECK_BITS(result_of(on_reader(reader), 16, {ids{99}, ids{0, 1}}, es::sum), expected);
}

BOOST_AUTO_TEST_CASE(a_tag_reopens_shards_on_several_drives_and_only_the_rest_is_written) {
  using spread = es::table<es::fp32, es::row_wise, es::ssd<es::direct_file>, es::cpu, es::ssd<es::direct_file>>;
  const es::tools::temporary_directory first, second;
  std::set<std::string> seen;
  const auto rows_written_for = [&](numbered table, const std::string& tag, std::uint64_t rows = 300) {
    es::reader reader = spread(table.source(rows), es::row_wise::by_size({100, 50, rows - 150}), {first.path(), tag},
                               {}, {second.path(), tag})
                            .reader();
    table.check(reader, run_of(0, rows));
    // Each file that is written gets a random id.
    const auto is_new = [&](const std::string& path) { return seen.insert(read_file(path)).second; };
    return (is_new(first / "t.fp32.r0-100.c0-4.embshard") ? 100 : 0) +
           (is_new(second / es::detail::concat("t.fp32.r150-", rows, ".c0-4.embshard")) ? rows - 150 : 0);
  };
  BOOST_TEST(rows_written_for({4}, "v1") == 250U);
  BOOST_TEST(rows_written_for({4}, "v1") == 0U);
  BOOST_TEST(rows_written_for({4, 0.5F}, "v1") == 250U, "another table of that name and tag");
  BOOST_TEST(rows_written_for({4, 0.5F}, "v2") == 250U);
  BOOST_TEST(es::table_file(first / files_in(first.path()).at(0)).tag() == "v2");
  std::filesystem::resize_file(second / files_in(second.path()).at(0), 5000);
  BOOST_TEST(rows_written_for({4, 0.5F}, "v2") == 150U);
  BOOST_TEST(rows_written_for({4, 0.5F}, "v2", 301) == 251U);
  BOOST_TEST(rows_written_for({4}, "") == 250U);
  BOOST_TEST(rows_written_for({4}, "") == 250U);
  BOOST_TEST(rows_written_for({4, 0.25F}, "") == 250U);
  CHECK_FAILS(on_ssd<es::fp32>(unreadable(numbered{4}.source(9)), {}, {first.path(), "v3"}), unsupported,
              "cannot be read");
}

BOOST_AUTO_TEST_CASE(a_second_writer_is_refused_or_with_a_tag_waits_and_takes_the_first_ones_file) {
  const es::tools::temporary_directory drive;
  const numbered table{4};
  es::matrix_source source = table.source(10);
  std::future<es::lease> second;
  source.read = [&, read = source.read](std::uint64_t from, std::span<std::byte> out) {
    if (out.size() == 16) return read(from, out);
    CHECK_FAILS(on_ssd<es::fp32>(table.source(10), {}, {drive.path()}), busy, "another writer");
    second = std::async(std::launch::async, [&]() -> es::lease {
      return on_ssd<es::fp32>(unreadable(table.source(10)), {}, {drive.path(), "v1"});
    });
    BOOST_TEST((second.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout));
    read(from, out);
  };
  const on_ssd<es::fp32> written(source, {}, {drive.path(), "v1"});
  es::reader reader = second.get().reader();
  table.check(reader, run_of(0, 10));
  BOOST_TEST(files_in(drive.path()).size() == 1U);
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

BOOST_AUTO_TEST_CASE(long_names_that_differ_at_their_ends_get_files_of_their_own) {
  const es::tools::temporary_directory drive;
  const auto first_row_of = [&](const es::matrix_source& source) {
    es::reader reader = on_ssd<es::fp32>(source, {}, {drive.path(), "v1"}).reader();
    return result_of(on_reader(reader), 2, {ids{0}, ids{0, 1}}, es::sum);
  };
  std::vector<std::string> names = {std::string(230, '/'), std::string(1000, 'n') + "a", std::string(1000, 'n') + "b"};
  for (std::size_t length = 215; length <= 240; ++length) names.emplace_back(length, 'n');
  for (const bool is_reopened : {false, true}) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      const floats values(8, static_cast<float>(i));
      const es::matrix_source source = es::matrix(names[i], values, 2);
      CHECK_BITS(first_row_of(source), {values[0], values[1]});
      if (is_reopened) CHECK_BITS(first_row_of(unreadable(source)), {values[0], values[1]});
    }
    BOOST_TEST(files_in(drive.path()).size() == names.size() * (is_reopened ? 2 : 1));
  }
  BOOST_TEST(std::filesystem::exists(drive / (std::string(231, 'n') + ".fp32.r0-4.c0-2.embshard")));
}

BOOST_AUTO_TEST_CASE(a_reserved_reader_allocates_nothing) {
  const es::tools::temporary_directory drive;
  es::reader reader = on_ssd<es::fp32>(es::matrix("t", small_table, 2), {}, {drive.path()}).reader({.max_ids = 2});
  const ids listed = {3, 0};
  floats out(4);
  reader.gather(reader.prefetch(ids{1}), std::span(out).first(2));
  const std::size_t before = heap_allocations();
  reader.gather(listed, out);
  reader.gather(reader.prefetch(listed), out);
  BOOST_TEST(heap_allocations() - before == 0U);
}

BOOST_AUTO_TEST_CASE(bad_options_are_refused) {
  const es::tools::temporary_directory drive;
  write_file(drive / "file", "");
  const es::matrix_source source = es::matrix("t", small_table, 2);
  CHECK_FAILS(on_ssd<es::fp32>(source), invalid_argument, "path");
  CHECK_FAILS(on_ssd<es::fp32>(source, {}, {drive.path()}).reader({.io = {.queue_depth = 0}}), invalid_argument,
              "queue depth");
  CHECK_FAILS(on_ssd<es::fp32>(source, {}, {drive.path(), std::string(257, 'v')}), invalid_argument, "tag", "256");
  CHECK_FAILS(on_ssd<es::fp32>(source, {}, {drive / "file"}), io, drive / "file");
}

BOOST_AUTO_TEST_SUITE_END()
