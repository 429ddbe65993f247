#include "embshard/detail/open/budget.hpp"
#include "embshard/detail/open/table_traffic.hpp"
#include "embshard/open.hpp"
#include "io/model_folder.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(open_requests)
using namespace testing;
using namespace testing::checkpoints;

tensor i64(const std::string& name, const ids& values, const std::vector<std::size_t>& shape = {}) {
  return {name, "I64", shape.empty() ? std::vector{values.size()} : shape, raw(values)};
}

struct logged : model_folder {
  const std::string log = *this / "log";
  const floats values = floats(20);
  std::vector<es::table_config> tables = {{es::matrix("t", values, 2), "fp32", {.features = {"a", "b"}}}};

  [[nodiscard]] es::table_spec traffic(std::uint64_t most_ids = 1000) const {
    es::table_spec spec = es::detail::spec_for(es::detail::host_catalog<es::known_precisions>(), tables, {}).tables[0];
    es::detail::set_traffic(spec, tables[0], es::detail::read_requests(log, tables, most_ids));
    return spec;
  }

  es::table_spec traffic_of(const std::vector<tensor>& tensors) {
    save("log", tensors);
    return traffic();
  }

  es::table_spec traffic_of_npy(const std::string& type, const std::string& order_and_shape, const std::string& data) {
    const std::string header = "{'descr': '" + type + "', 'fortran_order': " + order_and_shape + "}\n";
    write_file(log, std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + data);
    return traffic();
  }
};

BOOST_FIXTURE_TEST_CASE(the_misses_of_a_managed_table_are_reads_of_the_row_that_they_share, logged) {
  ids sorted(10), rows(10);
  std::iota(sorted.begin(), sorted.end(), -20);
  std::iota(rows.begin(), rows.end(), 0);
  tables[0].source = es::managed_matrix(tables[0].source, es::sorted_collision{sorted, rows});
  BOOST_TEST(traffic_of({i64("a", {-20, 500, -1, -13})}).sample == (ids{-20, 9, 9, -13}));
}

BOOST_FIXTURE_TEST_CASE(the_features_of_a_table_take_turns_by_sample, logged) {
  for (const tensor& bags : {i64("a.lengths", {2, 0, 1}), i64("a.offsets", {0, 2, 2, 3})}) {
    const es::table_spec spec = traffic_of({i64("a.values", {1, 2, 3}), bags, i64("b", {4, 5, 6, 7, 8, 9}, {3, 2}),
                                            f32("label", {1}, {1}), i64("c", {-5})});
    BOOST_TEST(spec.sample == (ids{1, 2, 4, 5, 6, 7, 3, 8, 9}));
    BOOST_TEST(spec.pooling_factor == 3);
    BOOST_TEST(spec.bags == 2);
    BOOST_TEST(traffic(9).sample == (ids{1, 2, 4, 5, 6, 7}));
    BOOST_TEST(es::detail::read_requests(log, tables, 9).extent() == "the first 2 of 3 samples");
    CHECK_FAILS(traffic(3), unsupported, "first sample");
  }
}

BOOST_FIXTURE_TEST_CASE(only_ids_that_read_a_row_count, logged) {
  const ids mapping = {9, -1, 7, 6};
  tables[0].use = {.rules = {0, es::on_bad_id::skip, mapping, true}};
  save("log", {i64("t", {0, 1, 2, -1, 4, 0}, {2, 3})});
  BOOST_TEST(traffic().sample == (ids{7, 6}));
  BOOST_TEST(traffic().pooling_factor == 1);
  tables[0].use.is_sequence = true;  // A gather reads the row of the padding.
  BOOST_TEST(traffic().sample == (ids{9, 7, 6, 9}));
  BOOST_TEST(traffic().bags == 3);
  tables[0] = {es::virtual_matrix(es::matrix("t", four_rows(), 2), ids{1, 5, 70, 90}, ids{4}, 100), "fp32"};
  BOOST_TEST(traffic_of({i64("t", {90, 2, 5, 90})}).sample == (ids{90, 5, 90}));
  BOOST_TEST(traffic().pooling_factor == 0.75);
  CHECK_FAILS(traffic_of({i64("t", {100})}), bad_id, "[0, 100)");
}

BOOST_FIXTURE_TEST_CASE(a_lone_table_takes_ids_without_a_key, logged) {
  BOOST_TEST(traffic_of({i64("indices", {1, 2, 3}), i64("offsets", {0, 1, 3})}).pooling_factor == 1.5);
  BOOST_TEST(traffic_of({i64("indices", {1, 2, 3})}).pooling_factor == 1);
  BOOST_TEST(traffic_of_npy("|u1", "False, 'shape': (3,)", "\1\2\3").sample == (ids{1, 2, 3}));
  const std::string by_column("\0\1\0\2\0\3\0\4\0\5\0\6", 12);
  BOOST_TEST(traffic_of_npy(">i2", "True, 'shape': (3, 2)", by_column).sample == (ids{1, 4, 2, 5, 3, 6}));
  BOOST_TEST(traffic(6).sample == (ids{1, 4, 2, 5, 3, 6}));
  BOOST_TEST(traffic(5).sample == (ids{1, 4, 2, 5}));
  CHECK_FAILS(traffic_of_npy("<i2", "False, 'shape': (1,)", "\xfe\xff"), bad_id, "id -2 ");
  CHECK_FAILS(traffic_of_npy("<u8", "False, 'shape': (1,)", std::string(8, '\xff')), bad_value, "2^63");
  CHECK_FAILS(traffic_of_npy("<f4", "False, 'shape': (1,)", "1234"), unsupported, "<f4");
  CHECK_FAILS(traffic_of_npy("<i4", "False, 'shape': (2,)", "1234"), bad_file, "truncated");
  tables.push_back({es::matrix("u", values, 2), "fp32"});
  CHECK_FAILS(traffic(), invalid_argument, "2 tables");
  CHECK_FAILS(traffic_of({i64("indices", {1})}), invalid_argument, "2 tables");
}

BOOST_FIXTURE_TEST_CASE(a_faulty_log_is_refused_by_name, logged) {
  const tensor three = i64("a.values", {1, 2, 3});
  CHECK_FAILS(traffic_of({i64("c", {1})}), not_found, "'a', 'b'", "'c'");
  CHECK_FAILS(traffic_of({three, i64("a.length", {3})}), not_found, "'a.lengths'");
  CHECK_FAILS(traffic_of({i64("a.ids", {1}), i64("a.lengths", {1})}), not_found, "'a.values'");
  CHECK_FAILS(traffic_of({three, i64("a", {1})}), bad_file, "both");
  CHECK_FAILS(traffic_of({three, i64("a.lengths", {1, 1})}), bad_offsets, "'a.lengths'", "adds up to 2", "3 ids");
  CHECK_FAILS(traffic_of({three, i64("a.lengths", {4, -1})}), bad_offsets, "sample 1 a negative");
  CHECK_FAILS(traffic_of({three, i64("a.lengths", {INT64_MAX, INT64_MAX, 5})}), bad_offsets, "adds up");
  CHECK_FAILS(traffic_of({three, i64("a.offsets", {0, 2})}), bad_offsets, "and then the end");
  CHECK_FAILS(traffic_of({three, i64("a.offsets", {1, 4})}), bad_offsets, "start at 0");
  CHECK_FAILS(traffic_of({three, i64("a.lengths", {3}), f32("a.weights", {1}, {1})}), size_mismatch, "'a.weights'");
  CHECK_FAILS(traffic_of({i64("a", {1, 2}), i64("b", {1})}), size_mismatch, "2 samples of 'a' but 1 of 'b'");
  CHECK_FAILS(traffic_of({i64("a", {1, 2}), i64("b", {1, 10})}), bad_id, "feature 'b'", "id 10 at position 1");
  CHECK_FAILS(traffic_of({i64("a", {1, 2}, {1, 1, 2})}), size_mismatch, "[1, 1, 2]");
  CHECK_FAILS(traffic_of({f32("a", {1}, {1})}), unsupported, "F32");
  CHECK_FAILS(traffic_of({i64("a", {})}), invalid_argument, "no samples");
  write_file(*this / "log.csv", "user,item\n1,2\n");
  CHECK_FAILS(es::detail::read_requests(*this / "log.csv", tables, 9), bad_file, "no request file");
}

BOOST_FIXTURE_TEST_CASE(memory_goes_to_the_table_that_is_asked_for, logged) {
  const numbered rows{16};
  const floats all = rows.rows(run_of(0, 4096));
  save("model", {f32("first", {4096, 16}, all), f32("second", {4096, 16}, all), f32("third", {1, 16}, rows.rows({0}))});
  const ids each_row = run_of(0, 4096);
  for (const auto& [busy, idle] : {std::pair<std::string, std::string>("first", "second"), {"second", "first"}}) {
    save("log", {i64(busy, each_row), i64(idle + ".values", {}), i64(idle + ".lengths", ids(4096))});
    const es::model opened = es::open(*this / "model", {.ram = "300KB", .requests = log, .prints_warnings = false});
    es::reader reader = opened[busy].reader();
    BOOST_TEST(rows.check(reader, each_row) == 0U);
    BOOST_TEST(to_string(opened).find("from the requests in '" + log + "': 4096 samples") != std::string::npos);
    BOOST_TEST(opened.warnings().back().find("lack the feature 'third'") != std::string::npos);
  }
  CHECK_FAILS(es::open(*this / "model", {.plan = "plan.json", .requests = log}), invalid_argument, "no requests");
}

BOOST_AUTO_TEST_SUITE_END()
