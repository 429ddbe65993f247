#include <map>

#include "embshard/embshard.hpp"
#include "support/any_ids.hpp"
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

BOOST_AUTO_TEST_CASE(the_index_agrees_with_a_map_through_endless_changes) {
  for (const std::size_t capacity : {4U, 8U, 12U, 500U}) {
    dice random(capacity);
    es::detail::id_index index(capacity, nullptr);
    std::map<std::int64_t, std::int64_t> model;
    const ids pool = scattered_ids(3 * capacity, random);
    for (std::uint64_t step = 0; step < 4000; ++step) {
      const std::int64_t id = pool[random.below(pool.size())];
      if (model.erase(id) != 0 || model.size() == capacity) {
        index.erase(id);
      } else {
        const std::uint64_t row = random.one_in(9) ? es::detail::id_index::most_rows - 1 : step;
        index.add(id, row), model[id] = static_cast<std::int64_t>(row);
      }
      if (step % 100 != 0) continue;
      const std::span asked = std::span(pool).first(std::min(pool.size(), es::detail::id_index::most_at_once));
      ids together(asked.size()), alone, expected;
      index.find_all(asked, together.data());
      for (const std::int64_t each : asked)
        alone.push_back(index.find(each)), expected.push_back(model.contains(each) ? model[each] : -1);
      std::map<std::int64_t, std::int64_t> listed;
      index.for_each([&](std::int64_t each, std::uint64_t row) { listed[each] = static_cast<std::int64_t>(row); });
      BOOST_TEST_REQUIRE((together == expected && alone == expected && listed == model));
    }
  }
}

BOOST_AUTO_TEST_CASE(any_64_bit_value_is_an_id_and_reads_only_its_own_row) {
  dice random(1);
  const ids pool = scattered_ids(3000, random);
  for (const std::size_t half : {0U, 1U}) {
    // Each edge is an id of one table, and is missing from the other.
    ids row_ids;
    floats expected;
    for (std::size_t i = 0; i < pool.size(); ++i) {
      const floats row = i % 2 == half ? numbered{2, 1}.rows({std::ssize(row_ids)}) : floats(2);
      expected.insert(expected.end(), row.begin(), row.end());
      if (i % 2 == half) row_ids.push_back(pool[i]);
    }
    const spread table(es::virtual_matrix(numbered{2, 1}.source(1500), row_ids), es::row_wise::by_size({700, 1, 799}));
    BOOST_TEST((table.rows() == 1500U && table.id_count() == UINT64_MAX && table.is_virtual()));
    const std::size_t map_bytes = table.ledger().snapshot().bytes(
        [](const es::memory_holder& holder) { return holder.role == es::memory_role::ids; });
    BOOST_TEST((map_bytes >= 12 * 1500U && map_bytes <= 24 * 1500U));
    es::statistics stats;
    es::reader reader = table.reader({.stats = &stats});
    const std::vector<std::uint64_t> as_unsigned(pool.begin(), pool.end());
    for (const es::on_bad_id policy : {es::on_bad_id::raise, es::on_bad_id::row_zero}) {
      for (const es::index_span asked : {es::index_span(pool), es::index_span(as_unsigned)}) {
        floats out(expected.size(), NAN), later = out;
        const es::lookup_result result = reader.gather(asked, out, {.bad_ids = policy});
        BOOST_TEST((result.missing == 1500U && result.bad_ids == 0U));
        reader.gather(reader.prefetch(asked, {.bad_ids = policy}), later);
        CHECK_BITS(out, expected);
        CHECK_BITS(later, expected);
      }
    }
    BOOST_TEST(stats.read().at("t").tiers.at("cpu").ids == 8 * 700U);
  }
}

BOOST_AUTO_TEST_CASE(a_table_over_all_ids_follows_its_rules) {
  es::reader reader =
      spread(es::virtual_matrix(es::matrix("t", small_table, 2), ids{-1, 7, UINT32_MAX, 7}, 7)).reader();
  floats out(6), pooled(2);
  BOOST_TEST(reader.gather(std::vector<std::int32_t>{-1, 7, -2}, out).missing == 2U);
  CHECK_BITS(out, {1, 10, 0, 0, 0, 0});
  reader.gather(std::vector<std::uint32_t>{UINT32_MAX, 0, 1}, out);
  CHECK_BITS(out, {3, 30, 0, 0, 0, 0});
  reader.pool({ids{-1, UINT32_MAX, 5}, ids{0, 3}}, es::mean, pooled, {.padding_idx = -1});
  CHECK_BITS(pooled, {1.5, 15});
  CHECK_FAILS(reader.gather(ids{-1, -1, -9}, out, {}, {.absent = es::on_miss::raise}), not_found,
              "id -9 at position 2");
  CHECK_FAILS(reader.gather(ids{1, 1, 1}, out, {.wraps_negative = true}), invalid_argument, "no end");

  BOOST_TEST(spread(es::empty_virtual_matrix("t", 2)).reader().gather(ids{0, -1, 5}, out).missing == 3U);
  CHECK_FAILS(spread(es::virtual_matrix(es::matrix("t", small_table, 2), ids{-4, 1, 2, -4})), invalid_argument,
              "id -4 is listed twice, for rows 0 and 3");
  es::matrix_source shortened = es::virtual_matrix(es::matrix("t", small_table, 2), ids{1, 2, 3, 4});
  shortened.rows = 3;
  CHECK_FAILS(spread{shortened}, size_mismatch, "4 ids for 3 rows");
}

BOOST_AUTO_TEST_SUITE_END()
