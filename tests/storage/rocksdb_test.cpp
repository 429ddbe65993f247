#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/rocksdb_table.hpp"
#include "embshard/storage/conformance.hpp"
#include "support/numbered_rows.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(storage_rocksdb)
using namespace testing;

using keyed = es::ssd<es::rocksdb_storage>;
using sparse_table = es::table<es::fp32, es::table_wise, keyed>;

struct database {
  es::tools::temporary_directory folder;
  std::string path = folder / "db";

  [[nodiscard]] floats rows(const ids& keys) const {
    es::reader reader = sparse_table(es::rocksdb_matrix<es::fp32>(path)).reader();
    return result_of(on_reader(reader), 2, es::bag_batch::fixed(keys, 1), {});
  }
};

BOOST_FIXTURE_TEST_CASE(it_conforms, database) { BOOST_CHECK_NO_THROW(es::check_storage<es::rocksdb_storage>({path})); }

BOOST_FIXTURE_TEST_CASE(a_dense_table_matches_the_reference, database) {
  dice random(2);
  const random_table<es::int4> table(random, 200, 37);
  es::reader reader =
      es::table<es::int4, es::plan, keyed>(es::matrix("t", table.view), random_plan(random, {200, 37, 2}, {0}), {path})
          .reader();
  for (int round = 0; round < 6; ++round)
    random_lookup(random, table.reference).check(round % 2 == 0 ? on_reader(reader) : on_reader_with_prefetch(reader));
}

BOOST_FIXTURE_TEST_CASE(sparse_keys_are_found_through_a_cache_and_unknown_ones_counted, database) {
  constexpr std::int64_t last = std::numeric_limits<std::int64_t>::max(), far = std::int64_t{1} << 40;
  es::save_rocksdb<es::fp32>(es::matrix("t", small_table, 2), ids{last, 1, 0, far}, path);
  const std::vector<std::string> files = files_in(path);
  const es::table<es::fp32, es::column_wise, es::cached<es::cpu, keyed>> table(es::rocksdb_matrix<es::fp32>(path),
                                                                               es::column_wise::even(2), {4096});
  es::reader reader = table.reader();
  for (const std::size_t reads : {8U, 2U}) {
    floats out(8, NAN);
    const es::lookup_result result = reader.gather(ids{1, 99, last, far}, out);
    CHECK_BITS(out, {2, 20, 0, 0, 1, 10, 4, 40});
    BOOST_TEST(result.missing == 1U);
    BOOST_TEST(result.rows_fetched == reads);
  }
  BOOST_TEST(files_in(path) == files);
}

BOOST_FIXTURE_TEST_CASE(the_committed_version_1_database_opens, database) {
  std::filesystem::copy(EMBSHARD_TEST_DATA "/rocksdb_version1", path);
  CHECK_BITS(rows({std::int64_t{1} << 40, 8, 0, 7}), {5, 6, 0, 0, 3, 4, 1, 2});
}

BOOST_FIXTURE_TEST_CASE(a_database_is_replaced_whole_or_not_at_all, database) {
  std::filesystem::create_directory(path);
  es::save_rocksdb<es::fp32>(es::matrix("t", small_table, 2), ids{5, 6, 7, 5}, path);
  es::reader old = sparse_table(es::rocksdb_matrix<es::fp32>(path)).reader();
  CHECK_FAILS(es::save_rocksdb<es::fp16>(es::matrix("t", floats{1, NAN}, 2), ids{5}, path), bad_value, "row 0");
  CHECK_BITS(rows({5, 6}), {4, 40, 2, 20});
  es::save_rocksdb<es::fp32>(es::matrix("t", floats{8, 9}, 2), ids{6}, path + "/");
  CHECK_BITS(rows({5, 6}), {0, 0, 8, 9});
  CHECK_BITS(result_of(on_reader(old), 2, {ids{6}, ids{0, 1}}, es::sum), {2, 20});
  BOOST_TEST(files_in(folder.path()) == std::vector<std::string>{"db"});
}

BOOST_FIXTURE_TEST_CASE(damage_and_misuse_are_explained, database) {
  const es::matrix_source source = numbered{2}.source(3000);
  const ids keys = run_of(0, 3000);
  CHECK_FAILS(es::rocksdb_matrix<es::fp32>(path), not_found, path);
  CHECK_FAILS(es::save_rocksdb<es::fp32>(source, run_of(-1, 3000), path), bad_id, "key -1");
  CHECK_FAILS(es::save_rocksdb<es::fp32>(source, ids{1}, path), size_mismatch, "1 keys for 3000 rows");
  write_file(folder / "precious", "x");
  CHECK_FAILS(es::save_rocksdb<es::fp32>(source, keys, folder / "precious"), io, "exists");
  BOOST_TEST(files_in(folder.path()) == std::vector<std::string>{"precious"});
  CHECK_FAILS(sparse_table(source), invalid_argument, "path");

  es::save_rocksdb<es::fp32>(source, keys, path);
  CHECK_FAILS(es::rocksdb_matrix<es::int4>(path), size_mismatch, "fp32", "int4");
  for (const std::string& name : files_in(path)) {
    if (name.ends_with(".sst")) write_file(path + "/" + name, read_file(path + "/" + name).replace(20, 1, "?"));
  }
  CHECK_FAILS(rows({0}), bad_file, path, "checksum");
  CHECK_BITS(rows({2000}), {4000, 4001});
}

BOOST_AUTO_TEST_SUITE_END()
