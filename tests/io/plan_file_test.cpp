#include <nlohmann/json.hpp>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/plan_file.hpp"
#include "support/sources.hpp"

BOOST_AUTO_TEST_SUITE(io_plan_file)
using namespace testing;

struct json_file {
  es::tools::temporary_directory folder;
  std::string path = folder / "model.json";

  [[nodiscard]] es::model_spec model(const std::string& table, const std::string& device = R"("capacity": 1e6)") const {
    write_file(path, R"({"tables": [{"name": "t", "dim": 8, "precision": "int4", )" + table +
                         R"(}], "devices": [{"name": "ram", "tier": "cpu", )" + device + "}]}");
    return es::read_model(path);
  }
};

BOOST_FIXTURE_TEST_CASE(a_model_is_read_as_editors_save_it_and_its_plan_comes_back_whole, json_file) {
  write_file(folder / "ids", safetensors_bytes(R"({"x":{"dtype":"I32","shape":[100],"data_offsets":[0,400]}})",
                                               raw(std::vector<int>(100, 7))));
  write_file(path,
             "\xef\xbb\xbf{ // a comment\r\n"
             R"("devices": [{"tier": "cpu", "name": "記憶", "capacity": "1.5 MiB"},
                {"name": "\"disk\"", "tier": "ssd", "capacity": "2TB", "bandwidth": "3GB/s", "path": "/a", "tag": "v"}], "batch_size": 64,
                "tables": [{"name": "товары", "rows": 4e6, "dim": 64, "precision": "int8", "sample": {"file": "ids", "tensor": "x"}, "shardings": ["row_wise"]}]})"
             "\r\n");
  const es::model_spec spec = es::read_model(path);
  BOOST_TEST((spec.devices[0].capacity == 1'572'864 && spec.devices[1].capacity == 2'000'000'000'000 &&
              spec.devices[1].bandwidth == 3e9));
  BOOST_TEST((spec.tables[0].rows == 4'000'000 && spec.tables[0].sample == ids(100, 7) && spec.batch_size == 64));
  const es::model_plan planned = es::plan_model(spec);
  BOOST_TEST(planned.of("товары").layout.shards.at(0).cache_bytes > 0U);
  es::save_plan(planned, folder / "plan.json");
  const es::model_plan again = es::read_plan(folder / "plan.json");
  BOOST_TEST((again.tables[0].layout.shards == planned.tables[0].layout.shards));
  BOOST_TEST((again.devices[1].path == "/a" && again.devices[1].tag == "v"));
  BOOST_TEST(to_string(again) == to_string(planned));
}

BOOST_AUTO_TEST_CASE(the_committed_version_1_plan_opens) {
  const es::model_plan planned = es::read_plan(EMBSHARD_TEST_DATA "/plan_version1.json");
  BOOST_TEST((planned.of("items").layout.shards ==
              std::vector<es::shard>{{{0, 10}, {0, 16}, 0}, {{10, 100}, {0, 16}, 1, 0, 4096}}));
}

BOOST_FIXTURE_TEST_CASE(only_a_plan_with_a_cache_in_hbm_is_of_version_2, json_file) {
  es::model_plan planned = es::read_plan(EMBSHARD_TEST_DATA "/plan_version2.json");
  const std::vector<es::shard> shards = {{{0, 100}, {0, 16}, 0, 0, 0, 2048, 1},
                                         {{100, 1000}, {0, 16}, 2, 0, 4096, 3000, 1}};
  BOOST_TEST((planned.of("items").layout.shards == shards));
  BOOST_TEST(to_string(planned).find("4 KiB, and 2.93 KiB on gpu") != std::string::npos, to_string(planned));
  es::save_plan(planned, path);
  BOOST_TEST((es::read_plan(path).of("items").layout.shards == shards));
  BOOST_TEST(es::to_json(planned).find(R"("version": 2)") != std::string::npos);

  for (es::shard& piece : planned.tables[0].layout.shards) piece.hbm_cache_bytes = 0;
  BOOST_TEST(es::to_json(planned).find(R"("version": 1)") != std::string::npos);
  BOOST_TEST(es::to_json(planned).find("hbm_cache") == std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(a_plan_says_whether_its_speeds_were_assumed_and_keeps_their_costs, json_file) {
  const std::string table = R"("rows": 100, "skew": 0.8, "bags": 3)";
  BOOST_TEST((model(table).tables[0].skew == 0.8 && model(table).tables[0].bags == 3));
  for (const char* device : {R"("capacity": 1e6)", R"("capacity": 1e6, "row_ns": 4)"}) {
    const es::model_plan assumed = es::plan_model(model(table, device));
    BOOST_TEST(to_string(assumed).find("assumptions about the speeds of ram") != std::string::npos);
    BOOST_TEST(es::to_json(assumed).find(R"("speeds": "assumed")") != std::string::npos);
  }

  const es::model_plan known = es::plan_model(model(table, R"("capacity": 1e6, "row_ns": 4, "bandwidth": 1e9,
      "costs": {"call_ns": 150, "probe_ns": 2.5, "by_size": [{"bytes": "1MiB", "bandwidth": "50GB/s", "row_ns": 1}]})"));
  BOOST_TEST((to_string(known) + es::to_json(known)).find("assum") == std::string::npos);
  es::save_plan(known, path);
  const es::device_costs costs = es::read_plan(path).devices[0].costs;
  BOOST_TEST((costs.call_ns == 150 && costs.probe_ns == 2.5 && costs.by_size.at(0).bandwidth == 50e9));
  // Release 0.1.0 refuses a device that has any key but its nine.
  const nlohmann::json saved = nlohmann::json::parse(es::to_json(known));
  BOOST_TEST((saved["version"] == 1 && saved["devices"][0].size() == 9));
}

BOOST_FIXTURE_TEST_CASE(a_model_has_to_ask_for_caches_in_hbm, json_file) {
  BOOST_TEST(!model(R"("rows": 1)").may_cache_in_hbm);
  write_file(path, R"({"tables": [], "devices": [], "may_cache_in_hbm": true})");
  BOOST_TEST(es::read_model(path).may_cache_in_hbm);
}

BOOST_FIXTURE_TEST_CASE(mistakes_are_named_with_their_place, json_file) {
  CHECK_FAILS(model(R"("rows": 1, "poling_factor": 2)"), bad_file, path, "tables[0]", "'poling_factor'",
              "pooling_factor");
  CHECK_FAILS(model(R"("min_width": 1)"), bad_file, "tables[0] lacks 'rows'");
  CHECK_FAILS(model(R"("rows": -1)"), bad_file, "tables[0].rows is -1");
  CHECK_FAILS(model(R"("rows": "12")"), bad_file, "whole number");
  CHECK_FAILS(model(R"("rows": 1, "rows": 2)"), bad_file, "'rows' twice");
  CHECK_FAILS(model(R"("rows": 1,)"), bad_file, "not JSON", "line 1");
  CHECK_FAILS(model(R"("rows": 1, "shardings": ["rowwise"])"), bad_file, "shardings[0]", "row_wise");
  for (const std::string size : {"8G", "8Gb", "1,5GB", "GB", "-1"})
    CHECK_FAILS(model(R"("rows": 1)", R"("capacity": ")" + size + '"'), bad_file, "devices[0].capacity", size);
  write_file(path, std::string(100'000, '['));
  CHECK_FAILS(es::read_model(path), bad_file, "nested");
  write_file(path, R"({"version": 3})");
  CHECK_FAILS(es::read_plan(path), unsupported, "version 3");
  write_file(path,
             R"({"version": 2, "devices": [{"name": "ram", "tier": "cpu", "capacity": 1}], "tables": [{"name": "t",
    "shards": [{"device": "ram", "rows": [0, 1], "columns": [0, 1], "hbm_cache": {"device": "ram", "bytes": 9}}]}]})");
  CHECK_FAILS(es::read_plan(path), bad_file, "shards[0].hbm_cache.device", "tier hbm");
}

BOOST_AUTO_TEST_SUITE_END()
