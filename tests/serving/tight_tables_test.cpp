// Tight rows on the tiers, in files, in updates and in plans.
#include "common/temporary_directory.hpp"
#include "embshard/detail/tier/host_cache.hpp"
#include "embshard/detail/tier/whole_cache.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/back_ends.hpp"
#include "support/sources.hpp"
#include "support/vector_storage.hpp"

BOOST_AUTO_TEST_SUITE(serving_tight_tables)
using namespace testing;

using stored = es::ssd<vector_storage>;
using cached = es::cached<es::cpu, stored>;

BOOST_AUTO_TEST_CASE_TEMPLATE(any_plan_on_any_tier_matches_the_reference, P, tight_precisions) {
  using table = es::table<P, es::plan, es::cpu, es::ssd<es::direct_file>, cached, es::mapped, es::ssd<es::in_place>>;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const es::tools::temporary_directory folder;
    dice random(seed);
    const random_table<P> rows(random, 30, seed == 0 ? 2528 : 32 * (1 + random.below(16)));
    es::save_table<P>(es::matrix("t", rows.values, rows.dim), folder / "t");
    const es::table_shape shape{30, rows.dim, es::format_of<P>().granule_at(rows.dim), 5};
    const es::plan layout =
        seed % 2 == 0 ? es::column_wise::even(5).cut(shape) : random_plan(random, shape, {0, 1, 2, 3, 4});
    es::reader reader = table(es::table_file(folder / "t").matrix(), layout, {}, {.path = folder / "shards"},
                              {.bytes = 1 << 20}, {}, {})
                            .reader();
    for (const back_end& run : {on_reader(reader), on_reader(reader), on_reader_with_prefetch(reader)})
      random_lookup(random, rows.reference).check(run);
  }
}

BOOST_AUTO_TEST_CASE(a_width_or_a_cut_that_does_not_fit_is_refused) {
  using table = es::table<es::int4_tight, es::column_wise, es::cpu>;
  const floats values(256, 1);
  CHECK_FAILS(table(es::matrix("t", values, 256), es::column_wise::by_size({64, 192})), bad_plan, "no multiple of 128");
  CHECK_FAILS(table(es::matrix("narrow", values, 16)), invalid_argument, "'narrow'", "multiple of 32");
}

BOOST_AUTO_TEST_CASE(the_planner_cuts_only_between_blocks) {
  es::model_spec model;
  model.devices = {{"a", "cpu", 1 << 20}, {"b", "cpu", 1 << 20}, {"c", "cpu", 1 << 20}};
  es::table_spec& spec = model.tables.emplace_back(es::table_spec{"t", 4000, 0, es::format_of<es::int4_tight>()});
  spec.shardings = {es::sharding_kind::column_wise};
  spec.min_width = 32;
  spec.dim = 768;
  const es::plan layout = es::plan_model(model).of("t").layout;
  BOOST_TEST(layout.shards.size() > 1U);
  for (const es::shard& piece : layout.shards) BOOST_TEST(piece.columns.begin % 128 == 0U);
  spec.dim = 48;
  CHECK_FAILS(es::plan_model(model), invalid_argument, "'t'", "multiple of 32");
}

BOOST_AUTO_TEST_CASE(updates_reach_every_tier_and_survive_a_restart) {
  const es::tools::temporary_directory folder;
  dice random(1);
  const random_table<es::int4_tight> before(random, 12, 288), after(random, 12, 288);
  const auto open = [&] {
    es::table_config config{es::matrix("t", before.values, 288), "int4_tight"};
    config.sharding = es::column_wise::even(3);
    const auto where = es::places<es::cpu, stored, cached>().add<es::cpu>().add<stored>().add<cached>({1 << 16});
    return es::live_collection<es::int4_tight>({config}, where, {.directory = folder / "updates", .tag = "monday"});
  };
  const auto check = [&](const es::live_model& model, const reference_table& rows) {
    es::reader reader = model.table_reader("t");
    for (int round = 0; round < 3; ++round) random_lookup(random, rows).check(on_reader(reader));
  };
  {
    auto model = open();
    check(model, before.reference);
    model.apply(model.begin_update().set("t", ids{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, after.values));
    check(model, after.reference);
  }
  check(open(), after.reference);
}

BOOST_AUTO_TEST_CASE_TEMPLATE(the_stored_samples_are_read_and_written_alike, P, tight_precisions) {
  floats values(4 * 160);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(i * 37 % 101) / 8 - 4 * std::floor(static_cast<float>(i) / 160);
  const es::matrix_source sample = es::table_file(EMBSHARD_TEST_DATA "/" + P::name() + ".embshard").matrix();
  bytes kept(es::encoded_bytes<P>(4, 160)), fresh = kept;
  sample.read(0, kept);
  es::quantize<P>(values, 160, fresh);
  BOOST_TEST((fresh == kept));
  const floats decoded = values_of(sample);
  for (std::size_t i = 0; i < values.size(); ++i) BOOST_TEST(std::abs(decoded[i] - values[i]) < 16.0F / (1 << P::bits));
}

BOOST_AUTO_TEST_CASE(the_caches_keep_rows_on_cache_lines) {
  const auto check = [](auto& cache, std::uint64_t row) {
    bytes value(64);
    es::row_request request{row, value.data(), es::row_state::filled};
    cache.offer(std::span(&request, 1), true);
    std::uintptr_t found = 1;
    cache.find(
        std::span(&request, 1), [&](const auto& /*item*/, es::row_ref at) { found = es::detail::address_of(at.codes); },
        [](const auto& /*item*/) {});
    BOOST_TEST(found % 64 == 0U);
  };
  es::detail::whole_cache whole(70, {64, 0}, nullptr);
  check(whole, 69);
  for (const std::uint64_t rows : {std::uint64_t{1000}, std::uint64_t{1} << 62}) {
    es::detail::host_cache cache(3000, rows, {64, 0}, nullptr);
    check(cache, 7);
  }
}

BOOST_AUTO_TEST_SUITE_END()
