#include "embshard/embshard.hpp"
#include "support/numbered_rows.hpp"
#include "support/vector_storage.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(serving_virtual_table)
using namespace testing;

using spread = es::table<es::fp32, es::row_wise, es::cpu, es::ssd<vector_storage>, es::cpu>;

BOOST_AUTO_TEST_CASE(the_three_tensors_are_cut_in_alignment) {
  const ids counts = {3, 0, 5, 2, 2, 4, 1, 0, 6, 2};
  ids row_ids;
  for (std::size_t bucket = 0; bucket < counts.size(); ++bucket) {
    for (const std::int64_t id :
         run_of(100 * static_cast<std::int64_t>(bucket) + 90, static_cast<std::size_t>(counts[bucket]), -9))
      row_ids.push_back(id);
  }
  const spread table(es::virtual_matrix(numbered{2}.source(25), row_ids, counts, 1000),
                     es::row_wise::by_capacity({16, 32, 80}));
  std::string cuts;
  for (std::size_t i = 0; i < 3; ++i)
    cuts += to_string(table.plan().shards[i].rows) +
            to_string(es::detail::snapshot_of(table)->bands[0].slices[i].rows) + " ";
  BOOST_TEST(cuts == "[0, 100)[0, 3) [100, 300)[3, 8) [300, 1000)[8, 25) ");
  BOOST_TEST((table.rows() == 25 && table.id_count() == 1000));
  floats out(50);
  BOOST_TEST(table.reader().gather(row_ids, out).rows_fetched == 5U);
  CHECK_BITS(out, numbered{2}.rows(run_of(0, 25)));
}

BOOST_AUTO_TEST_CASE(a_missing_id_gives_zeros_or_a_default_row_or_raises) {
  const ids row_ids = {7, 1, std::numeric_limits<std::int64_t>::max(), std::int64_t{1} << 62};
  for (const double stored : {0, 1}) {
    es::reader reader =
        spread(es::virtual_matrix(es::matrix("t", small_table, 2), row_ids, ids{2, 2}, std::uint64_t{1} << 63),
               es::row_wise::by_share(1, stored, 0))
            .reader();
    const ids listed = {1, 99, row_ids[2]};
    floats out(6, NAN);
    std::vector<std::uint8_t> mask(3);
    BOOST_TEST(reader.gather(listed, out, {}, {.mask = mask}).missing == 1U);
    CHECK_BITS(out, {2, 20, 0, 0, 3, 30});
    BOOST_TEST(mask == (std::vector<std::uint8_t>{0, 1, 0}));
    BOOST_TEST(reader.gather(reader.prefetch(listed), out, {.default_row = floats{8, 9}}).missing == 1U);
    CHECK_BITS(out, {2, 20, 8, 9, 3, 30});
    bytes encoded(24);
    reader.gather_encoded(listed, encoded, {}, {}, {.default_row = floats{8, 9}});
    BOOST_TEST((encoded == bytes_in(out)));
    CHECK_FAILS(reader.gather(listed, out, {}, {.absent = es::on_miss::raise}), not_found, "id 99 at position 1");
    CHECK_FAILS(reader.gather(ids{1, 1, -1}, out), bad_id, "id -1");
    CHECK_FAILS(reader.gather(listed, out, {.pruning = listed}), invalid_argument, "no pruning map");
  }
}

BOOST_AUTO_TEST_CASE(tensors_that_disagree_are_refused) {
  const auto build = [](const ids& row_ids, const ids& counts, std::uint64_t id_count, const es::row_wise& cut = {}) {
    return spread(es::virtual_matrix(es::matrix("t", small_table, 2), row_ids, counts, id_count), cut);
  };
  CHECK_FAILS(build({0, 1, 5}, {2, 2}, 10), size_mismatch, "table 't'", "3 ids for 4 rows");
  CHECK_FAILS(build({0, 1, 5, 6}, {2, 1}, 10), size_mismatch, "count 3 rows");
  CHECK_FAILS(build({0, 1, 5, 6}, {-1, 5}, 10), size_mismatch, "bucket 0");
  CHECK_FAILS(build({0, 1, 5, 6}, {2, 2}, 11), invalid_argument, "11 in 2");
  CHECK_FAILS(build({0, 5, 1, 6}, {2, 2}, 10), bad_id, "row 1 has id 5 of bucket 1");
  CHECK_FAILS(build({0, 1, 5, 10}, {2, 2}, 10), bad_id, "row 3", "out of range");
  CHECK_FAILS(build({0, 1, 5, 5}, {2, 2}, 10), invalid_argument, "id 5", "twice");
  CHECK_FAILS(build({0, 1, 5, 6}, {2, 2}, 10, es::row_wise::by_size({4, 6, 0})), bad_plan, "cuts a bucket");
}

BOOST_AUTO_TEST_SUITE_END()
