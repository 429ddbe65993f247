#include <map>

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
  if (random.one_in(2)) model.devices[0].costs = {200, 30, 3, 0.1, 2, 0.1, 5, {{1000, 1e11, 1}, {100'000, 2e10, 2}}};
  for (std::size_t index = 0, count = random.below(8); index < count; ++index) {
    es::table_spec& spec =
        model.tables.emplace_back(table("t" + std::to_string(index), random.pick<std::uint64_t>({0, 3, 1000, 8000}),
                                        static_cast<double>(random.below(100))));
    spec.dim = random.pick<std::size_t>({7, 64, 256, 384});
    spec.format = random.one_in(2) ? es::format_of<es::int4>() : es::format_of<es::fp16>();
    spec.skew = random.pick({0.0, 0.0, 0.5, 1.0, 10.0});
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
  std::vector<std::uint64_t> booked = least_bytes;
  std::uint64_t cached = 0, in_memory = 0;
  for (const es::table_spec& spec : model.tables) {
    const es::table_plan& cut = planned.of(spec.name);
    const es::table_shape shape{std::max(spec.rows, spec.id_count), spec.dim, spec.format.granule, model.devices.size(),
                                spec.buckets};
    for (std::size_t copy = 0; copy < es::detail::replica_count(cut.layout); ++copy)
      BOOST_CHECK_NO_THROW(es::detail::checked_bands(cut.layout, shape, copy));
    BOOST_TEST((spec.shardings.empty() || spec.rows == 0 || cut.sharding == spec.shardings[0]));
    std::map<std::size_t, std::size_t> gpu_of_host;
    for (std::size_t i = 0; i < cut.layout.shards.size(); ++i) {
      const es::shard& piece = cut.layout.shards[i];
      const es::device_spec& device = model.devices[piece.tier];
      booked[piece.tier] += cut.bytes_of(i);
      if (piece.hbm_cache_bytes != 0) {
        const es::device_spec& gpu = model.devices.at(piece.hbm_cache_tier);
        BOOST_TEST((model.may_cache_in_hbm && gpu.tier == "hbm" && gpu.host == device.host));
        BOOST_TEST((spec.devices.empty() || spec.devices[0] == gpu.tier || spec.devices[1] == gpu.name));
        BOOST_TEST(gpu_of_host.emplace(gpu.host, piece.hbm_cache_tier).first->second == piece.hbm_cache_tier);
        for (const es::shard& other : cut.layout.shards) BOOST_TEST(model.devices[other.tier].tier != "hbm");
        booked[piece.hbm_cache_tier] += piece.hbm_cache_bytes;
      }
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
    BOOST_TEST((model.devices[device].tier == "cpu" || planned.loads[device].bytes == booked[device]));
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

BOOST_AUTO_TEST_CASE(the_id_map_of_a_virtual_table_takes_host_memory_first) {
  es::model_spec model{{table("v", 1000)}, memory_and_drive(124'000)};
  model.tables[0].takes_any_id = true;
  model.tables[0].sample = {-1, INT64_MIN};
  const es::model_plan planned = es::plan_model(model);
  BOOST_TEST((rows_on(planned, "v", 0) == 100U && rows_on(planned, "v", 1) == 900U));
  BOOST_TEST(planned.loads[0].bytes == 124'000U);
  model.devices = memory_and_drive(23'999);
  CHECK_FAILS(es::plan_model(model), bad_plan, "id maps", "24000 bytes");
}

BOOST_AUTO_TEST_CASE(allowing_caches_in_hbm_never_makes_a_plan_slower_or_invalid) {
  std::size_t faster = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed);
    es::model_spec model = random_spec(random);
    for (es::device_spec& device : model.devices)
      device.capacity = device.tier == "hbm" ? device.capacity / 20 : device.capacity * 3;
    double without = 0;
    try {
      without = es::plan_model(model).batch_ns;
    } catch (const es::error&) {
      continue;
    }
    model.may_cache_in_hbm = true;
    const es::model_plan planned = es::plan_model(model);
    check_plan(model, planned);
    BOOST_TEST(planned.batch_ns <= without);
    faster += planned.batch_ns < without ? 1 : 0;
  }
  BOOST_TEST(faster > 20U);
}

BOOST_AUTO_TEST_CASE(memory_goes_to_the_rows_that_are_read_most) {
  const es::model_plan planned = es::plan_model(
      {{table("small and cold", 4000, 1), table("large and hot", 8000, 100)}, memory_and_drive(10'000'000)});
  BOOST_TEST(rows_on(planned, "large and hot", 0) == 8000U);
  BOOST_TEST(rows_on(planned, "small and cold", 0) == 2000U);
  BOOST_TEST(planned.loads[0].bytes == 10'000'000U);
  // Each of the drive's rows that is among the cold table's 512 ids takes 2.5 us, and 1000 bytes at 2 GB/s.
  const double reads = 2000 * (1 - std::pow(1 - 1 / 4000.0, 512));
  BOOST_TEST(std::abs(planned.loads[1].batch_ns / (500 + reads * 3000) - 1) < 0.001);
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

/// 100,000 rows. Six tenths of the ids are of 1,000 of them, three tenths of 4,000 more, and the rest of any.
es::table_spec skewed_table(const std::string& name) {
  dice random(1);
  es::table_spec spec = table(name, 100'000, 100);
  spec.sample.resize(400'000);
  for (std::int64_t& id : spec.sample) {
    const std::uint64_t tenth = random.below(10);
    id = static_cast<std::int64_t>(tenth < 6   ? random.below(1000) * 100
                                   : tenth < 9 ? random.below(4000) * 25 + 1
                                               : random.below(100'000));
  }
  return spec;
}

/// In a cache in HBM, a row of 1,000 bytes is padded to 1,008 and has 5 more.
constexpr std::uint64_t hbm_cached_row = 1013;

es::model_spec with_hbm_caches(std::vector<es::table_spec> tables, std::vector<es::device_spec> devices) {
  return {.tables = std::move(tables), .devices = std::move(devices), .may_cache_in_hbm = true};
}

bool is_near(double value, double expected) { return std::abs(value / expected - 1) < 0.1; }

BOOST_AUTO_TEST_CASE(hbm_becomes_a_cache_only_for_skewed_ids_and_when_asked) {
  const es::model_spec model =
      with_hbm_caches({skewed_table("t")}, {{"ram", "cpu", 1 << 30}, {"gpu", "hbm", 8000 * hbm_cached_row}});
  const es::model_plan planned = es::plan_model(model);
  BOOST_TEST_REQUIRE(planned.tables[0].layout.shards.size() == 1U);
  const es::shard& piece = planned.tables[0].layout.shards[0];
  BOOST_TEST((piece.tier == 0 && piece.hbm_cache_tier == 1 && piece.cache_bytes == 0));
  BOOST_TEST(piece.hbm_cache_bytes > 7999 * hbm_cached_row);
  BOOST_TEST(planned.loads[1].bytes == piece.hbm_cache_bytes);
  BOOST_TEST(planned.loads[0].bytes == 100'000 * 1008U);  // As pinned rows.
  // Of 51,200 ids, 90.8% hit at 1.05 ns, and the rest take 105 ns.
  BOOST_TEST(is_near(planned.loads[1].batch_ns, 3000 + 51'200 * 0.908 * 1.05), planned.loads[1].batch_ns);
  BOOST_TEST(is_near(planned.loads[0].batch_ns, 51'200 * 0.092 * 105), planned.loads[0].batch_ns);
  BOOST_TEST(planned.batch_ns == planned.loads[0].batch_ns + planned.loads[1].batch_ns);
  BOOST_TEST(to_string(planned).find("7.73 MiB on gpu") != std::string::npos, to_string(planned));

  std::vector<es::model_spec> others(4, model);
  others[0].may_cache_in_hbm = false;
  others[1].tables[0].may_cache = false;
  dice random(2);
  for (std::int64_t& id : others[2].tables[0].sample) id = static_cast<std::int64_t>(random.below(100'000));
  others[3].devices[1].host = 1;
  for (const es::model_spec& other : others) {
    const es::model_plan uncached = es::plan_model(other);
    BOOST_TEST(rows_on(uncached, "t", 1) == 8000 * hbm_cached_row / 1008);
    for (const es::shard& each : uncached.tables[0].layout.shards) BOOST_TEST(each.hbm_cache_bytes == 0U);
  }
}

BOOST_AUTO_TEST_CASE(a_cache_in_hbm_gets_only_the_bytes_that_save_more_than_rows_would) {
  // For each row, a sample has 0.06 ids of the hottest, 0.02 of the uniform table, and 0.0075 of the next hottest.
  const es::model_plan planned = es::plan_model(with_hbm_caches({skewed_table("skewed"), table("uniform", 10'000, 200)},
                                                                {{"gpu", "hbm", 5'000'000}, {"ram", "cpu", 1 << 30}}));
  const auto cache = static_cast<double>(planned.of("skewed").layout.shards.at(0).hbm_cache_bytes);
  // Sets fill unevenly, so the hottest rows need a little more room than their own.
  BOOST_TEST((cache > 1000 * hbm_cached_row && cache < 1250 * hbm_cached_row), cache);
  BOOST_TEST(is_near(static_cast<double>(rows_on(planned, "uniform", 0)), (5e6 - cache) / 1008));
}

BOOST_AUTO_TEST_CASE(a_cache_in_host_memory_serves_the_misses_of_one_in_hbm) {
  const es::model_plan planned = es::plan_model(
      with_hbm_caches({skewed_table("t")},
                      {{"gpu", "hbm", 1000 * hbm_cached_row}, {"ram", "cpu", 4000 * 1008}, {"disk", "ssd", 1 << 30}}));
  const es::shard& piece = planned.tables[0].layout.shards.at(0);
  BOOST_TEST((piece.tier == 2 && piece.hbm_cache_bytes > 1'000'000 && piece.cache_bytes > 4'000'000));
  BOOST_TEST(is_near(planned.loads[0].batch_ns, 3000 + 51'200 * 0.6 * 1.05), planned.loads[0].batch_ns);
  BOOST_TEST(is_near(planned.loads[1].batch_ns, 51'200 * 0.305 * 105), planned.loads[1].batch_ns);
  BOOST_TEST(is_near(planned.loads[2].batch_ns, 51'200 * 0.095 * 3000), planned.loads[2].batch_ns);
}

BOOST_AUTO_TEST_CASE(a_table_has_one_gpu_on_each_host_for_its_caches) {
  es::model_spec model =
      with_hbm_caches({skewed_table("t")},
                      {{"small", "hbm", 1'000'000}, {"large", "hbm", 3'000'000, 0, 0, 0, 1}, {"ram", "cpu", 1 << 30}});
  const es::model_plan planned = es::plan_model(model);
  BOOST_TEST(planned.of("t").layout.shards.at(0).hbm_cache_tier == 1U);
  BOOST_TEST(planned.of("t").layout.shards.at(0).hbm_cache_bytes == 3'000'000U);

  model.tables[0].shardings = {row_wise};
  model.devices.push_back({"far gpu", "hbm", 3'000'000, 0, 0, 1});
  model.devices.push_back({"far ram", "cpu", 1 << 30, 0, 0, 1});
  const es::model_plan spread = es::plan_model(model);
  BOOST_TEST(spread.tables[0].layout.shards.size() == 2U);
  for (const es::shard& piece : spread.tables[0].layout.shards)
    BOOST_TEST((piece.hbm_cache_bytes == 3'000'000 && piece.hbm_cache_tier == (piece.tier == 2 ? 1U : 3U)));
}

BOOST_AUTO_TEST_CASE(no_cache_in_hbm_pushes_a_table_out_of_memory) {
  const es::model_plan planned =
      es::plan_model(with_hbm_caches({skewed_table("t")}, {{"gpu", "hbm", 10'080'000}, {"ram", "cpu", 90'000'000}}));
  BOOST_TEST(rows_on(planned, "t", 0) == 10'000U);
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
