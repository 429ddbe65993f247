#include <atomic>

#include "embshard/embshard.hpp"
#include "support/allocations.hpp"
#include "support/encoded_gathers.hpp"
#include "support/vector_storage.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(serving_table)
using namespace testing;

template <class P, class Sharding>
using two_tiers = es::table<P, Sharding, es::cpu, es::ssd<vector_storage>>;

BOOST_AUTO_TEST_CASE(worked_cases_under_each_sharding) {
  const es::matrix_source source = es::matrix("small", small_table, 2);
  const es::lease tables[] = {two_tiers<es::fp32, es::table_wise>(source, {0}),
                              two_tiers<es::fp16, es::table_wise>(source, {1}),
                              two_tiers<es::bf16, es::row_wise>(source, es::row_wise::by_size({3, 1})),
                              two_tiers<es::fp32, es::column_wise>(source)};
  for (const es::lease& table : tables) {
    es::reader reader = table.reader();
    check_worked_cases(on_reader(reader));
    CHECK_FAILS(result_of(on_reader(reader), 2, {ids{4}, ids{0, 1}}, es::sum), bad_id, "table 'small'");
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(any_plan_matches_the_reference, P, standard_precisions) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed + P::bits * 1000);
    const random_table<P> rows(random, 60, random.dim());
    const es::plan layout = random_plan(random, {60, rows.dim, es::format_of<P>().granule}, {0, seed % 2});
    const es::matrix_source source =
        random.one_in(2) ? es::matrix("t", rows.view) : es::matrix("t", rows.values, rows.dim);
    es::reader reader = two_tiers<P, es::plan>(source, layout, {random_layout(random)}, {}).reader();
    for (int round = 0; round < 3; ++round) random_lookup(random, rows.reference).check(on_reader(reader));
    check_encoded_gather(random, rows,
                         [&](const ids& listed, bytes& out, es::row_layout arranged, const es::id_rules& rules) {
                           return reader.gather_encoded(listed, out, arranged, rules);
                         });
  }
}

BOOST_AUTO_TEST_CASE(a_source_in_another_precision_is_decoded_first) {
  const bytes int4_row = bytes_of({0x21, 0x03, 0x00, 0x40, 0x00, 0x3c});
  es::reader reader =
      two_tiers<es::fp16, es::table_wise>(es::matrix("t", es::table_view<es::int4>(int4_row, 3))).reader();
  CHECK_BITS(result_of(on_reader(reader), 3, {ids{0}, ids{0, 1}}, es::sum), {3, 5, 7});
}

BOOST_AUTO_TEST_CASE(a_source_is_read_once_in_small_pieces) {
  std::size_t largest = 0;
  std::uint64_t next_row = 0;
  const auto read = [&](std::uint64_t first, std::span<std::byte> out) {
    BOOST_TEST(first == next_row);
    next_row += out.size() / 256;
    largest = std::max(largest, out.size());
    std::fill(out.begin(), out.end(), std::byte{0});
    if (next_row == 200'000) es::store_unaligned(&out[out.size() - 4], NAN);
  };
  const es::matrix_source source{"long", 200'000, 64, es::format_of<es::fp32>(), read};
  CHECK_FAILS((two_tiers<es::int2, es::row_wise>(source)), bad_value, "table 'long'", "row 199999", "column 63");
  BOOST_TEST(largest <= std::size_t{4} << 20);
}

BOOST_AUTO_TEST_CASE(each_stored_row_is_fetched_once_and_a_failed_read_fails_one_batch) {
  bool is_failing = false;
  es::reader reader =
      two_tiers<es::fp32, es::row_wise>(es::matrix("t", small_table, 2), {}, {}, {&is_failing}).reader();
  const ids listed = {3, 0, 3, 2, 3};
  floats out(2);
  is_failing = true;
  CHECK_FAILS(reader.pool({listed, ids{0, 5}}, es::sum, out), io, "table 't'", "the drive is gone");
  is_failing = false;
  BOOST_TEST(reader.pool({listed, ids{0, 5}}, es::sum, out).rows_fetched == 2U);
  CHECK_BITS(out, {16, 160});
}

BOOST_AUTO_TEST_CASE(memory_comes_from_the_given_resources_and_a_reserved_reader_needs_no_more) {
  counting_memory table_memory;
  counting_memory reader_memory;
  {
    const floats values(64'000, 1);
    es::reader reader =
        two_tiers<es::int8, es::row_wise>(es::matrix("t", values, 64), {}, {.memory = &table_memory}, {})
            .reader({.max_ids = 1000, .max_bags = 10, .memory = &reader_memory});
    BOOST_TEST(table_memory.held == 500U * 72);
    ids listed(1000);
    std::iota(listed.begin(), listed.end(), 0);
    floats out(640);
    const std::size_t before = heap_allocations() + reader_memory.allocations;
    reader.pool(es::bag_batch::fixed(listed, 100), es::sum, out);
    BOOST_TEST(heap_allocations() + reader_memory.allocations - before == 0U);
    BOOST_TEST(reader_memory.held > 0U);
    CHECK_BITS(out, floats(640, 100));
  }
  BOOST_TEST(table_memory.held + reader_memory.held == 0U);

  table_memory.limit = 8;
  CHECK_FAILS((two_tiers<es::fp32, es::row_wise>(es::matrix("t", small_table, 2), {}, {.memory = &table_memory}, {})),
              out_of_memory, "16 bytes");
}

BOOST_AUTO_TEST_CASE(threads_read_one_table_at_once) {
  const two_tiers<es::fp32, es::row_wise> table(es::matrix("t", small_table, 2));
  std::atomic<int> right = 0;
  const auto serve = [&] {
    es::reader reader = table.reader();
    floats out(2);
    for (int round = 0; round < 500; ++round) {
      reader.pool({ids{0, 3}, ids{0, 2}}, es::sum, out);
      if (out == floats{5, 50}) ++right;
    }
  };
  {
    const std::jthread threads[] = {std::jthread(serve), std::jthread(serve), std::jthread(serve)};
  }
  BOOST_TEST(right == 1500);
}

BOOST_AUTO_TEST_CASE(a_table_may_have_no_rows) {
  es::reader reader = two_tiers<es::int4, es::row_wise>(es::matrix("t", floats{}, 2)).reader();
  CHECK_BITS(result_of(on_reader(reader), 2, {ids{}, ids{0, 0}}, es::mean), {0, 0});
  CHECK_FAILS(result_of(on_reader(reader), 2, {ids{0}, ids{0, 1}}, es::sum), bad_id, "[0, 0)");
}

BOOST_AUTO_TEST_SUITE_END()
