#include "embshard/detail/planner/plan_checks.hpp"
#include "embshard/embshard.hpp"
#include "support/back_ends.hpp"

BOOST_AUTO_TEST_SUITE(sharding_planner)
using namespace testing;
using enum es::sharding_kind;

/// Rows of 1,000 bytes.
es::table_spec table(const std::string& name, std::uint64_t rows, double pooling_factor = 1) {
  return {name, rows, 250, es::format_of<es::fp32>(), pooling_factor};
}

std::vector<es::device_spec> memory_and_drive(std::uint64_t memory) {
  return {{"ram", "cpu", memory}, {"disk", "ssd", std::uint64_t{1} << 40}};
}

std::uint64_t rows_on(const es::model_plan& planned, const std::string& name, std::size_t device) {
  std::uint64_t rows = 0;
  for (const es::shard& piece : planned.of(name).layout.shards) rows += piece.tier == device ? piece.rows.size() : 0;
  return rows;
}

es::model_spec random_spec(dice& random) {
  es::model_spec model;
  const std::size_t hosts = 1 + random.below(3);
  for (std::size_t device = 0, count = 1 + random.below(8); device < count; ++device)
    model.devices.push_back({"d" + std::to_string(device), random.pick({"hbm", "cpu", "cpu", "ssd"}),
                             random.below(8'000'000), 0, 0, random.below(hosts), static_cast<int>(device)});
  for (std::size_t index = 0, count = random.below(8); index < count; ++index) {
    es::table_spec& spec =
        model.tables.emplace_back(table("t" + std::to_string(index), random.pick<std::uint64_t>({0, 3, 1000, 8000}),
                                        static_cast<double>(random.below(100))));
    spec.dim = random.pick<std::size_t>({7, 64, 256, 384});
    spec.format = random.one_in(2) ? es::format_of<es::int4>() : es::format_of<es::fp16>();
    if (random.one_in(5)) spec.buckets = 8, spec.id_count = 1 << 20;
    if (random.one_in(2)) spec.shardings = {static_cast<es::sharding_kind>(random.below(7))};
    if (random.one_in(4))
      spec.devices = {model.devices[random.below(model.devices.size())].tier, model.devices[0].name};
    for (std::size_t i = 0; index % 2 == 0 && i < spec.rows; ++i)
      spec.sample.push_back(static_cast<std::int64_t>(random.below(1 + random.below(1 + random.below(spec.rows)))));
  }
  return model;
}

void check_plan(const es::model_spec& model, const es::model_plan& planned) {
  std::vector<std::uint64_t> least_bytes(model.devices.size());
  std::uint64_t cached = 0, in_memory = 0;
  for (const es::table_spec& spec : model.tables) {
    const es::table_plan& cut = planned.of(spec.name);
    const es::table_shape shape{std::max(spec.rows, spec.id_count), spec.dim, spec.format.granule, model.devices.size(),
                                spec.buckets};
    for (std::size_t copy = 0; copy < es::detail::replica_count(cut.layout); ++copy)
      BOOST_CHECK_NO_THROW(es::detail::checked_bands(cut.layout, shape, copy));
    BOOST_TEST((spec.shardings.empty() || spec.rows == 0 || cut.sharding == spec.shardings[0]));
    for (const es::shard& piece : cut.layout.shards) {
      const es::device_spec& device = model.devices[piece.tier];
      BOOST_TEST((spec.devices.empty() || spec.devices[0] == device.tier || spec.devices[1] == device.name));
      BOOST_TEST((piece.cache_bytes == 0 || device.tier == "ssd"));
      const std::uint64_t bytes = spec.rows * piece.rows.size() / std::max<std::uint64_t>(shape.rows, 1) *
                                  (spec.format.code_bytes(piece.columns.size()) + spec.format.size(spec.dim).params);
      least_bytes[piece.tier] += bytes;
      cached += piece.cache_bytes + (device.tier == "cpu" ? bytes : 0);
    }
  }
  for (std::size_t device = 0; device < model.devices.size(); ++device) {
    BOOST_TEST((least_bytes[device] <= planned.loads[device].bytes &&
                planned.loads[device].bytes <= model.devices[device].capacity));
    in_memory += model.devices[device].tier == "cpu" ? planned.loads[device].bytes : 0;
  }
  BOOST_TEST(cached <= in_memory);
  BOOST_TEST((std::isfinite(planned.batch_ns) && planned.batch_ns >= 0));
}

BOOST_AUTO_TEST_CASE(any_plan_covers_its_tables_within_capacities_and_constraints) {
  std::size_t made = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed);
    const es::model_spec model = random_spec(random);
    try {
      check_plan(model, es::plan_model(model));
      ++made;
    } catch (const es::error& refusal) {
      BOOST_TEST(std::string(refusal.what()).starts_with("the model does not fit"), refusal.what());
    }
  }
  BOOST_TEST(made > 250U);
}

BOOST_AUTO_TEST_CASE(memory_goes_to_the_rows_that_are_read_most) {
  const es::model_plan planned = es::plan_model(
      {{table("small and cold", 4000, 1), table("large and hot", 8000, 100)}, memory_and_drive(10'000'000)});
  BOOST_TEST(rows_on(planned, "large and hot", 0) == 8000U);
  BOOST_TEST(rows_on(planned, "small and cold", 0) == 2000U);
  BOOST_TEST(planned.loads[0].bytes == 10'000'000U);
  // 512 samples, and half of the cold table's ids at 2.5 us and 1000 bytes at 2 GB/s.
  BOOST_TEST(planned.loads[1].batch_ns == 500 + 256 * 3000.0);
  const std::string text = to_string(planned);
  BOOST_TEST(text.find("small and cold  row_wise    ram     [0, 2000)     [0, 250)  1.91 MiB") != std::string::npos,
             text);
}

BOOST_AUTO_TEST_CASE(a_skewed_sample_earns_a_cache_and_a_uniform_one_does_not) {
  dice random(1);
  es::model_spec model{{table("t", 100'000)}, memory_and_drive(10'000'000)};
  for (const bool is_skewed : {true, false}) {
    model.tables[0].sample.resize(200'000);
    for (std::int64_t& id : model.tables[0].sample)
      id = static_cast<std::int64_t>(is_skewed && !random.one_in(10) ? random.below(5000) * 20 : random.below(100'000));
    const es::model_plan planned = es::plan_model(model);
    const double drive_share = planned.loads[1].batch_ns / (512 * 3000);
    BOOST_TEST(std::abs(drive_share - (is_skewed ? 0.09 : 0.9)) < 0.02, drive_share);
    BOOST_TEST((planned.tables[0].layout.shards.back().cache_bytes > 9'000'000) == is_skewed);
  }
}

BOOST_AUTO_TEST_CASE(only_a_table_that_outweighs_a_device_is_cut) {
  es::model_spec model{{table("heavy", 1000, 300)}, {}};
  for (int i = 0; i < 4; ++i) model.devices.push_back({"cpu" + std::to_string(i), "cpu", 1 << 30});
  for (int i = 0; i < 20; ++i) model.tables.push_back(table("light" + std::to_string(i), 1000, 5));
  const es::model_plan planned = es::plan_model(model);
  BOOST_TEST(planned.batch_ns < 1.05 * 100 * 512 * 105);
  for (const es::table_plan& cut : planned.tables) BOOST_TEST((cut.layout.shards.size() > 1) == (cut.name == "heavy"));
}

BOOST_AUTO_TEST_CASE(across_hosts_a_small_table_is_copied) {
  const es::model_plan planned = es::plan_model(
      {{table("small", 10), table("large", 1500)}, {{"a", "cpu", 1'000'000}, {"b", "cpu", 1'000'000, 0, 0, 1}}});
  BOOST_TEST((planned.of("small").sharding == replicated));
  BOOST_TEST((planned.of("large").sharding == row_wise));
}

BOOST_AUTO_TEST_CASE(a_table_that_cannot_be_cut_gets_the_only_place_that_it_fits) {
  es::model_spec model{{table("hot", 600, 100), table("whole", 900)},
                       {{"ram", "cpu", 1'000'000}, {"disk", "ssd", 800'000}}};
  model.tables[1].shardings = {table_wise};
  BOOST_TEST(rows_on(es::plan_model(model), "whole", 0) == 900U);
}

BOOST_AUTO_TEST_CASE(constraints_that_can_be_met_are_met) {
  es::model_spec pinned{{table("hot", 700, 50), table("pinned", 700)},
                        {{"a", "cpu", 1'000'000}, {"b", "cpu", 1'000'000}}};
  pinned.tables[0].devices = {"cpu"};
  pinned.tables[1].devices = {"a"};
  for (es::table_spec& spec : pinned.tables) spec.shardings = {table_wise};
  BOOST_TEST(rows_on(es::plan_model(pinned), "hot", 1) == 700U);

  es::model_spec uneven{{table("wide", 1000)}, {{"a", "cpu", 1'600'000}, {"b", "cpu", 600'000}}};
  uneven.tables[0].dim = 512;
  uneven.tables[0].shardings = {column_wise};
  BOOST_TEST(es::plan_model(uneven).loads[0].bytes == 3 * 512'000U);

  es::model_spec copied{{table("t", 500)}, {{"full", "cpu", 1}, {"a", "cpu", 500'000}, {"b", "cpu", 500'000, 0, 0, 1}}};
  copied.tables[0].shardings = {replicated, replicated};
  BOOST_TEST(rows_on(es::plan_model(copied), "t", 1) == 500U);
}

BOOST_AUTO_TEST_CASE(a_faster_device_goes_to_what_gains_from_it) {
  es::model_spec tiny{{table("t", 10)}, {{"gpu", "hbm", 1 << 20}, {"ram", "cpu", 1 << 20}}, 1};
  BOOST_TEST(rows_on(es::plan_model(tiny), "t", 1) == 10U);

  const es::model_spec drives{{table("large", 100'000, 12), table("small", 1000, 10)},
                              {{"fast", "ssd", 50'000'000, 0, 1000}, {"slow", "ssd", 1 << 30, 0, 100'000}}};
  BOOST_TEST(rows_on(es::plan_model(drives), "small", 0) == 1000U);
}

BOOST_AUTO_TEST_CASE(what_does_not_fit_or_makes_no_sense_is_explained) {
  const std::vector<es::device_spec> ram = {{"ram", "cpu", 1'000'000}};
  CHECK_FAILS(es::plan_model({{table("a", 900, 9), table("b", 300)}, ram}), bad_plan, "does not fit", "(200000 bytes)",
              "table 'b'");
  CHECK_FAILS(es::plan_model({{table("a", 1), table("a", 1)}, ram}), invalid_argument, "two tables");
  CHECK_FAILS(es::plan_model({{table("a", 1, -1)}, ram}), invalid_argument, "table 'a'", "pooling factor");
  CHECK_FAILS(es::plan_model({{table("a", std::uint64_t{1} << 60)}, ram}), invalid_argument, "1 PiB");
  CHECK_FAILS(es::plan_model({{}, {{"x", "tape", 1}}}), invalid_argument, "device 'x'", "'tape'");
  CHECK_FAILS(es::plan_model({{}, {{"x", "hbm", 1}, {"y", "hbm", 1}}}), invalid_argument, "device 'y'", "GPU 0");
  es::table_spec odd = table("a", 1001);
  odd.shardings = {table_wise};
  CHECK_FAILS(es::plan_model({{odd}, ram}), bad_plan, "1001000 bytes of table 'a'", "1000000 bytes at most");
  odd.rows = 5;
  odd.devices = {"ssd"};
  CHECK_FAILS(es::plan_model({{odd}, ram}), not_found, "'ssd'");
  odd.sample = {5};
  CHECK_FAILS(es::plan_model({{odd}, ram}), bad_id, "id 5", "sample");
}

BOOST_AUTO_TEST_SUITE_END()
