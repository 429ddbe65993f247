#include "embshard/embshard.hpp"
#include "support/encoded_gathers.hpp"

BOOST_AUTO_TEST_SUITE(kernel_copy_rows)
using namespace testing;

BOOST_AUTO_TEST_CASE_TEMPLATE(rows_come_out_as_they_are_stored, P, standard_precisions) {
  es::thread_pool pool(2);
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    dice random(seed);
    const random_table<P> table(random, 30, random.dim());
    check_encoded_gather(random, table,
                         [&](const ids& listed, bytes& out, es::row_layout layout, const es::id_rules& rules) {
                           return es::gather_encoded(table.view, listed, out, layout, rules, {pool});
                         });
  }
}

BOOST_AUTO_TEST_CASE(what_comes_out_decodes_as_a_gather_does) {
  dice random(10);
  const random_table<es::int4> table(random, 30, 50);
  const ids listed = {7, 99, 0, 7};
  const es::id_rules rules{.bad_ids = es::on_bad_id::skip};
  bytes sent(es::encoded_bytes<es::int4>(4, 50));
  es::gather_encoded(table.view, listed, sent, {}, rules);
  floats received(std::size_t{4} * 50);
  es::dequantize(es::table_view<es::int4>(sent, 50), received);
  CHECK_BITS(received, result_of(on_view(table.view), 50, es::bag_batch::fixed(listed, 1), std::nullopt, rules));

  CHECK_FAILS(es::gather_encoded(table.view, listed, sent), bad_id, "id 99 at position 1");
  CHECK_FAILS(es::gather_encoded(table.view, ids{1}, sent), size_mismatch, "116 bytes", "need 29");
}

BOOST_AUTO_TEST_SUITE_END()
