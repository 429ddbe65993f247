#include "embshard/embshard.hpp"
#include "support/allocations.hpp"
#include "support/every_path.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(kernel_lookup)
using namespace testing;

BOOST_AUTO_TEST_CASE(worked_cases) {
  const es::table_view<es::fp32> view(std::as_bytes(std::span(small_table)), 2);
  for (const es::instruction_set set : supported_sets()) check_worked_cases(on_view(view, {.instructions = set}));
}

BOOST_AUTO_TEST_CASE_TEMPLATE(every_instruction_set_matches_the_reference, P, standard_precisions) {
  check_every_path<P>(150);
}

BOOST_AUTO_TEST_CASE(a_strided_table_is_read_in_place) {
  const floats gapped = {1, 10, 99, 2, 20, 99, 3, 30, 99, 4, 40};
  const auto* start = reinterpret_cast<const std::byte*>(gapped.data());
  const es::table_view<es::fp32> view(es::host_rows{.codes = start, .code_stride = 12, .count = 4}, 2);
  CHECK_BITS(result_of(on_view(view), 2, {ids{1, 2}, ids{0, 2}}, es::sum), {5, 50});
}

BOOST_AUTO_TEST_CASE(bf16_is_right_at_every_small_width) {
  for (std::size_t dim = 1; dim <= 33; ++dim) {
    std::vector<es::bfloat16> rows(dim, es::bfloat16(1.5F));
    rows.resize(2 * dim, es::bfloat16(2.25F));
    const es::table_view<es::bf16> view(std::as_bytes(std::span(rows)), dim);
    for (const es::instruction_set set : supported_sets()) {
      CHECK_BITS(result_of(on_view(view, {.instructions = set}), dim, {ids{0, 1}, ids{0, 2}}, es::sum),
                 floats(dim, 3.75));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_nan_survives_max_only_in_the_first_row) {
  const floats rows = {NAN, 1, 2, NAN};
  const es::table_view<es::fp32> view(std::as_bytes(std::span(rows)), 2);
  ids long_bag(600, 1);
  long_bag[300] = 0;
  for (const es::instruction_set set : supported_sets()) {
    const back_end run = on_view(view, {.instructions = set});
    CHECK_BITS(result_of(run, 2, {ids{0, 1}, ids{0, 2}}, es::max), {NAN, 1});
    CHECK_BITS(result_of(run, 2, {long_bag, ids{0, 600}}, es::max), {2, NAN});
  }
}

BOOST_AUTO_TEST_CASE(the_widest_rows_work) {
  dice random(4);
  for (const std::size_t dim : {es::max_dim - 1, es::max_dim}) {
    const random_table<es::int4> table(random, 3, dim);
    for (int round = 0; round < 4; ++round) random_lookup(random, table.reference).check(on_view(table.view));
  }
}

BOOST_AUTO_TEST_CASE(an_empty_table_has_only_bad_ids) {
  const back_end run = on_view(es::table_view<es::int8>(bytes{}, 2));
  CHECK_FAILS(result_of(run, 2, {ids{0}, ids{0, 1}}, es::sum), bad_id, "[0, 0)");
  CHECK_BITS(result_of(run, 2, {ids{0}, ids{0, 1}}, es::sum, {.bad_ids = es::on_bad_id::row_zero}), {0, 0});
}

BOOST_AUTO_TEST_CASE(a_lookup_allocates_nothing) {
  dice random(5);
  const random_table<es::int4> table(random, 10, 128);
  const ids listed(5000, 3);
  floats out(10 * table.dim);
  const std::size_t before = heap_allocations();
  es::pool(table.view, es::bag_batch::fixed(listed, 500), es::mean, out);
  BOOST_TEST(heap_allocations() - before == 0U);
}

BOOST_AUTO_TEST_CASE(an_instruction_set_that_the_processor_lacks_is_refused) {
  const auto foreign =
      es::is_supported(es::instruction_set::neon) ? es::instruction_set::avx2 : es::instruction_set::neon;
  const back_end run = on_view(es::table_view<es::int8>(bytes{}, 2), {.instructions = foreign});
  CHECK_FAILS(result_of(run, 2, {ids{}, ids{0}}, es::sum), unsupported, std::string(name_of(foreign)));
}

BOOST_AUTO_TEST_SUITE_END()
