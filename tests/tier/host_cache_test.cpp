#include <list>

#include "embshard/detail/tier/host_cache.hpp"
#include "embshard/embshard.hpp"
#include "support/allocations.hpp"
#include "support/encoded_gathers.hpp"
#include "support/numbered_rows.hpp"
#include "support/paced_storage.hpp"

BOOST_AUTO_TEST_SUITE(tier_host_cache)
using namespace testing;

using in_front = es::cached<es::cpu, es::ssd<vector_storage>>;
const numbered table{4};

std::size_t room_for(std::size_t rows) { return es::detail::host_cache::bytes_for(rows, {16, 0}); }

es::table<es::fp32, es::table_wise, in_front> cached_rows(std::size_t rows, std::size_t room) {
  return {table.source(rows), {}, {.bytes = room_for(room)}};
}

BOOST_AUTO_TEST_CASE_TEMPLATE(any_plan_and_size_matches_the_reference, P, standard_precisions) {
  pace script;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed + P::bits * 4000);
    const random_table<P> rows(random, 90, random.dim());
    const es::plan layout = seed % 2 == 0 ? es::table_wise{seed / 2 % 2}.cut({90, rows.dim})
                                          : es::row_wise::even(3).on_tiers({0, 1, 2}).cut({90, rows.dim});
    const std::size_t budget = 1000 + rows.packed.size() / random.pick<std::size_t>({1, 3, 30});
    const es::table<P, es::plan, in_front, es::cached<es::cpu, es::ssd<paced_storage>>, es::cpu> cached(
        es::matrix("t", rows.view), layout, {.bytes = budget}, {.bytes = budget, .slow = {&script}}, {});
    es::reader reader = cached.reader();
    for (int round = 0; round < 4; ++round)
      random_lookup(random, rows.reference).check(round == 2 ? on_reader_with_prefetch(reader) : on_reader(reader));
    check_encoded_gather(random, rows,
                         [&](const ids& listed, bytes& out, es::row_layout arranged, const es::id_rules& rules) {
                           return reader.gather_encoded(listed, out, arranged, rules);
                         });
  }
}

BOOST_AUTO_TEST_CASE(with_room_for_everything_a_second_pass_reads_nothing) {
  for (const auto& [rows, room, step] :
       {std::tuple(1000U, 4096U, 1), {1000, 1000, 1}, {300'000, 4096, 1}, {300'000, 4096, 256}}) {
    const auto cached = cached_rows(rows, room);
    es::reader reader = cached.reader(), other = cached.reader();
    BOOST_TEST(table.check(reader, run_of(0, 1000, step)) == 1000U);
    BOOST_TEST(table.check(other, run_of(0, 1000, step)) == 0U);
  }
}

BOOST_AUTO_TEST_CASE(a_cache_of_the_whole_table_serves_only_the_rows_that_it_has_read) {
  es::reader reader = cached_rows(200, 200).reader();
  BOOST_TEST(table.check(reader, run_of(1, 199)) == 199U);
  floats out(8);
  BOOST_TEST(reader.gather(ids{5, 200}, out, {.bad_ids = es::on_bad_id::row_zero}).rows_fetched == 1U);
  CHECK_BITS(out, table.rows({5, 0}));
  CHECK_FAILS(reader.gather(ids{5, 200}, out), bad_id, "id 200");
}

BOOST_AUTO_TEST_CASE(hot_rows_survive_a_scan_and_then_give_way_to_new_ones) {
  es::reader reader = cached_rows(40'000, 640).reader();
  for (int pass = 0; pass < 4; ++pass) table.check(reader, run_of(0, 480));
  for (std::int64_t first = 2000; first < 40'000; first += 1000)
    BOOST_TEST(table.check(reader, run_of(first, 1000)) == 1000U);
  BOOST_TEST(table.check(reader, run_of(0, 480)) == 0U);
  for (int pass = 0; pass < 10; ++pass) table.check(reader, run_of(1000, 480));
  BOOST_TEST(table.check(reader, run_of(1000, 480)) == 0U);
}

BOOST_AUTO_TEST_CASE(it_hits_more_than_lru_on_skewed_ids) {
  constexpr std::size_t rows = 20'000, room = 640;
  es::reader reader = cached_rows(rows, room).reader();
  std::list<std::int64_t> recent;
  dice random(5);
  std::size_t misses = 0, lru_misses = 0;
  for (int step = 0; step < 20'000; ++step) {
    const auto id = static_cast<std::int64_t>(std::pow(double{rows}, (random.real() + 1) / 2)) - 1;
    floats out(4);
    misses += reader.gather(ids{id}, out).rows_fetched;
    if (recent.remove(id) == 0) ++lru_misses;
    recent.push_front(id);
    if (recent.size() > room) recent.pop_back();
  }
  BOOST_TEST(misses < lru_misses);
}

BOOST_AUTO_TEST_CASE(warmed_rows_hit_at_once_and_the_first_of_too_many_stay) {
  es::reader reader = cached_rows(20'000, 640).reader({.max_ids = 100});
  table.check(reader, run_of(10'000, 2000));
  BOOST_TEST(reader.warm(run_of(0, 3000)).rows_fetched == 3000U);
  table.check(reader, run_of(5000, 5000));
  BOOST_TEST(table.check(reader, run_of(0, 480)) == 0U);
  CHECK_FAILS(reader.warm(ids{1, 20'000}), bad_id, "position 1");
}

BOOST_AUTO_TEST_CASE(a_prefetch_cannot_take_the_rows_of_a_pending_lookup) {
  es::reader reader = cached_rows(1000, 2).reader();
  floats out(4);
  for (int round = 0; round < 3; ++round) {
    es::prefetched first = reader.prefetch({ids{0, 1}, ids{0, 2}}), second = reader.prefetch({ids{2, 3}, ids{0, 2}});
    BOOST_TEST((first.wait() && second.wait()));
    std::size_t fetched = reader.pool(std::move(first), es::sum, out).rows_fetched;
    CHECK_BITS(out, {4, 6, 8, 10});
    fetched += reader.pool(std::move(second), es::sum, out).rows_fetched;
    CHECK_BITS(out, {20, 22, 24, 26});
    BOOST_TEST(fetched == (round == 0 ? 4U : 2U));
  }
}

BOOST_AUTO_TEST_CASE(a_row_stays_in_place_for_a_lookup_that_is_waiting_for_others) {
  pace script;
  const es::table<es::fp32, es::table_wise, es::cached<es::cpu, es::ssd<paced_storage>>> cached(
      table.source(1000), {}, {room_for(16), {&script}});
  es::reader waiting = cached.reader(), busy = cached.reader();
  table.check(waiting, run_of(0, 16));
  bool has_churned = false;
  script.before_step = [&] {
    if (std::exchange(has_churned, true)) return;
    for (std::int64_t pass = 0; pass < 200; ++pass) table.check(busy, run_of(100 + pass / 10 * 8, 8));
  };
  BOOST_TEST(table.check(waiting, run_of(0, 17)) == 1U);
  for (int pass = 0; pass < 5; ++pass) table.check(busy, run_of(900, 8));
  BOOST_TEST(table.check(busy, run_of(900, 8)) == 0U);
}

BOOST_AUTO_TEST_CASE(threads_that_fight_over_a_cache_get_the_right_rows) {
  const auto small = cached_rows(400, 64), whole = cached_rows(400, 400);
  std::atomic<std::size_t> wrong = 0, fetched = 0;
  const auto serve = [&](std::uint64_t seed) {
    dice random(seed);
    es::reader readers[] = {small.reader(), whole.reader()};
    ids listed(20);
    floats out(80);
    for (std::size_t round = 0; round < 6000; ++round) {
      es::reader& reader = readers[round % 4 / 3];
      for (std::int64_t& id : listed)
        id = static_cast<std::int64_t>((round / 10 + random.below(1 + random.below(80))) % 400);
      fetched +=
          (round % 5 == 0 ? reader.gather(reader.prefetch(listed), out) : reader.gather(listed, out)).rows_fetched;
      if (out != table.rows(listed)) ++wrong;
    }
  };
  {
    const std::jthread threads[] = {std::jthread(serve, 1), std::jthread(serve, 2), std::jthread(serve, 3)};
  }
  BOOST_TEST(wrong == 0U);
  BOOST_TEST((fetched > 400 && fetched < 300'000), fetched);
}

BOOST_AUTO_TEST_CASE(the_budget_covers_all_shards_and_their_bookkeeping) {
  using sharded = es::table<es::fp32, es::row_wise, in_front>;
  const floats values(10'000'000);
  counting_memory memory;
  const sharded cached(es::matrix("t", values, 1), es::row_wise::by_share(1, 2, 7),
                       {.bytes = 8 << 20, .memory = &memory});
  BOOST_TEST((memory.held > (8 << 20) - 2000 && memory.held <= 8 << 20), memory.held);

  es::reader reader = cached.reader({.max_ids = 1000});
  const ids listed = run_of(0, 1000, 9973);
  floats out(1000);
  const std::size_t before = heap_allocations() + memory.allocations;
  reader.gather(listed, out);
  BOOST_TEST(heap_allocations() + memory.allocations == before);
  reader = sharded(table.source(10'000), es::row_wise::by_size({2, 9998}), {.bytes = 10'000}).reader();
  table.check(reader, {1, 2});
  CHECK_FAILS(sharded(table.source(9), {}, {.bytes = 100}), invalid_argument, "cache of 100 bytes has no room");
}

BOOST_AUTO_TEST_SUITE_END()
