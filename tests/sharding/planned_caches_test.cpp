// The planner's caches and estimates, against the real cache and worked examples.
#include <cmath>

#include "common/blank_storage.hpp"
#include "embshard/embshard.hpp"
#include "support/back_ends.hpp"

BOOST_AUTO_TEST_SUITE(sharding_planned_caches)
using namespace testing;

using id_list = std::vector<std::int64_t>;
constexpr std::size_t batch_ids = 256;

/// Rows of 128 bytes, and one id a sample.
es::table_spec table(const std::string& name, std::uint64_t rows, double skew = 0) {
  return {.name = name, .rows = rows, .dim = 32, .format = es::format_of<es::fp32>(), .skew = skew};
}

/// The drive has no path and no limit, as for tables that are read in place.
es::model_spec model_of(std::vector<es::table_spec> tables, std::uint64_t memory) {
  for (es::table_spec& spec : tables) spec.shardings = {es::sharding_kind::table_wise, es::sharding_kind::row_wise};
  return {std::move(tables), {{"ram", "cpu", memory}, {"files", "ssd", std::uint64_t{1} << 52}}, batch_ids};
}

/// Zipf's law over `used` rows, which are strewn over the table.
id_list zipf_ids(std::uint64_t rows, std::uint64_t used, std::size_t batches, std::uint64_t seed) {
  dice random(seed);
  id_list drawn(batches * batch_ids);
  for (std::int64_t& id : drawn) {
    const double rank = std::pow(static_cast<double>(used + 1), static_cast<double>(random.below(1 << 30)) / (1 << 30));
    id = static_cast<std::int64_t>(static_cast<std::uint64_t>(rank) * 104'729 % rows);
  }
  return drawn;
}

/// The rows a batch that the second half of `traffic` reads from the drive, through the real cache.
double real_reads(const es::plan& layout, const id_list& traffic) {
  using drive = es::ssd<es::tools::blank_storage>;
  const es::matrix_source zeros{
      "t", layout.shards.back().rows.end, 32, es::format_of<es::fp32>(),
      [](std::uint64_t /*first*/, std::span<std::byte> out) { std::fill(out.begin(), out.end(), std::byte{0}); }};
  const es::collection<es::fp32> served({{.source = zeros, .sharding = layout}},
                                        es::places<es::cpu, drive>().add<es::cpu>().add<drive>());
  es::reader reader = served.table("t").reader();
  std::vector<float> out(32);
  std::size_t reads = 0;
  for (std::size_t first = 0; first < traffic.size(); first += batch_ids) {
    const std::span batch(&traffic[first], batch_ids);
    const std::size_t fetched = reader.pool(es::bag_batch::fixed(batch, batch_ids), es::sum, out).rows_fetched;
    reads += first < traffic.size() / 2 ? 0 : fetched;
  }
  return 2.0 * batch_ids * static_cast<double>(reads) / static_cast<double>(traffic.size());
}

es::plan cached_layout(std::uint64_t rows, std::size_t bytes) { return {{{{0, rows}, {0, 32}, 1, 0, bytes}}}; }

BOOST_AUTO_TEST_CASE(a_large_table_with_few_rows_in_use_leaves_the_memory_to_its_neighbour) {
  es::model_spec model = model_of({table("users", 1'000'000), table("movies", 60'000)}, 16 << 20);
  model.tables[0].sample = zipf_ids(1'000'000, 600, 100, 1);
  model.tables[0].pooling_factor = 20;
  model.tables[1].sample = zipf_ids(60'000, 60'000, 100, 2);
  const es::model_plan roomy = es::plan_model(model);
  BOOST_TEST((roomy.of("movies").layout.shards == std::vector<es::shard>{{{0, 60'000}, {0, 32}, 0}}));
  BOOST_TEST(roomy.of("users").layout.shards.at(0).cache_bytes > 600 * 136U);

  model.tables[0].pooling_factor = 1;
  const id_list users = zipf_ids(1'000'000, 600, 300, 3), movies = zipf_ids(60'000, 60'000, 300, 4);
  for (const std::size_t budget : {100'000U, 1'000'000U}) {
    model.devices[0].capacity = budget;
    const es::model_plan planned = es::plan_model(model);
    double best = batch_ids;
    for (std::size_t own = 20'000; own < std::min<std::size_t>(budget, 400'000); own += own / 2) {
      best = std::min(best, real_reads(cached_layout(1'000'000, own), users) +
                                real_reads(cached_layout(60'000, budget - own), movies));
    }
    BOOST_TEST(real_reads(planned.tables[0].layout, users) + real_reads(planned.tables[1].layout, movies) < 1.1 * best);
  }
}

BOOST_AUTO_TEST_CASE(the_estimated_reads_are_those_of_the_real_cache) {
  const id_list skewed = zipf_ids(100'000, 100'000, 600, 1);
  id_list bursts = skewed;  // Rows are used for a while and never again, so their counts say nothing.
  for (std::size_t i = 0; i < bursts.size(); ++i) bursts[i] = static_cast<std::int64_t>((i / 4 + i * 7919 % 601) * 2);
  const std::pair<const id_list*, bool> cases[] = {{&skewed, false}, {&skewed, true}, {&bursts, true}};
  for (const auto& [traffic, has_sample] : cases) {
    for (const std::uint64_t budget : {0U, 200'000U, 1'000'000U}) {
      BOOST_TEST_INFO_SCOPE("budget " << budget << (has_sample ? ", a sample" : "")
                                      << (traffic == &bursts ? " of bursts" : ""));
      es::model_spec model = model_of({table("t", 100'000, 1)}, budget);
      if (has_sample) model.tables[0].sample.assign(traffic->begin(), traffic->begin() + 100 * batch_ids);
      model.devices[1].row_ns = 1e6;
      const es::model_plan planned = es::plan_model(model);
      const double ratio = planned.loads[1].batch_ns / 1e6 / real_reads(planned.tables[0].layout, *traffic);
      BOOST_TEST((ratio > 3.0 / 4 && ratio < 4.0 / 3), ratio);
    }
  }
}

BOOST_AUTO_TEST_CASE(with_a_skew_small_tables_are_whole_and_the_rest_are_cached) {
  std::vector<es::table_spec> tables;
  std::uint64_t all_bytes = 0;
  for (std::uint64_t rows = 1; rows <= 100'000'000; rows *= 10) {
    tables.push_back(table(std::to_string(rows), rows, 1));
    all_bytes += rows * 128;
  }
  for (const std::uint64_t budget : {std::uint64_t{10'000'000}, all_bytes / 10, all_bytes - 1, all_bytes}) {
    BOOST_TEST_INFO_SCOPE("budget " << budget);
    const es::model_plan planned = es::plan_model(model_of(tables, budget));
    std::uint64_t used = 0;
    for (const es::table_spec& spec : tables) {
      const std::vector<es::shard>& shards = planned.of(spec.name).layout.shards;
      for (const es::shard& piece : shards) used += piece.cache_bytes + (piece.tier == 0 ? piece.rows.size() * 128 : 0);
      if (spec.rows * 128 < budget / 20 || budget == all_bytes) BOOST_TEST((shards.size() == 1 && shards[0].tier == 0));
      if (spec.rows * 128 > budget) BOOST_TEST((shards.size() == 1 && shards[0].cache_bytes > budget / 20));
      BOOST_TEST(shards.back().cache_bytes < spec.rows * 128);
    }
    BOOST_TEST((used <= budget && used > budget - 1000), used);
  }
}

BOOST_AUTO_TEST_CASE(a_skew_earns_a_cache_in_hbm_and_a_sample_overrules_it) {
  es::model_spec model = model_of({table("t", 1'000'000, 1)}, 10'000'000);
  model.devices.push_back({"gpu", "hbm", 1'000'000});
  model.may_cache_in_hbm = true;
  const es::shard piece = es::plan_model(model).tables[0].layout.shards.at(0);
  BOOST_TEST((piece.tier == 1 && piece.cache_bytes == 10'000'000 && piece.hbm_cache_bytes == 1'000'000));

  dice random(1);
  while (model.tables[0].sample.size() < 20'000)
    model.tables[0].sample.push_back(static_cast<std::int64_t>(random.below(1'000'000)));
  const es::model_plan uniform = es::plan_model(model);
  BOOST_TEST(uniform.tables[0].layout.shards.size() == 3U);
  for (const es::shard& each : uniform.tables[0].layout.shards)
    BOOST_TEST(each.cache_bytes + each.hbm_cache_bytes == 0U);

  model.tables[0].skew = -1;
  CHECK_FAILS(es::plan_model(model), invalid_argument, "table 't'", "skew");
}

BOOST_AUTO_TEST_CASE(an_estimate_counts_calls_bags_ids_and_where_the_rows_are) {
  es::model_spec model = model_of({table("t", 1000)}, 1 << 30);
  model.tables[0].pooling_factor = 10;
  model.tables[0].bags = 2;
  model.devices[0] = {"ram", "cpu", 1 << 30, 64e9 / 7, 6};
  model.devices[0].costs = {200, 30, 3, 0.5, 2, 0.25, 100, {{1 << 20, 64e9, 1}}};
  model.devices[1].costs.call_ns = 1e5;
  const double arithmetic = 200 + 30 + 256 * 2 * (3 + 0.5 * 32) + 2560 * (2 + 0.25 * 32);
  const double output = 512 * 128;  // It stays in the processor's cache, at a byte for each 1/64 ns.
  // A row is two lines. The batch also waits for its first, which takes 20 times as long as the others.
  BOOST_TEST(std::abs(es::plan_model(model).batch_ns - (arithmetic + output / 64 + 2560 * (1 + 2) + 20 * (1 + 1))) <
             20);
  model.tables[0].rows = 1'000'000;
  BOOST_TEST(std::abs(es::plan_model(model).batch_ns - (arithmetic + output / 64 + 2560 * (6 + 14) + 20 * (6 + 7))) <
             200);

  model.devices[0].costs.by_size[0].bandwidth = 0;
  CHECK_FAILS(es::plan_model(model), invalid_argument, "device 'ram'", "by_size");
  model.devices[0].costs = {.id_ns = -1};
  CHECK_FAILS(es::plan_model(model), invalid_argument, "device 'ram'", "negative");
}

BOOST_AUTO_TEST_SUITE_END()
