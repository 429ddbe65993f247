#include <set>
#include <sstream>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "support/allocations.hpp"
#include "support/numbered_rows.hpp"
#include "support/vector_storage.hpp"

BOOST_AUTO_TEST_SUITE(serving_statistics)
using namespace testing;

using tiered = es::table<es::fp32, es::row_wise, es::cpu, es::cached<es::cpu, es::ssd<vector_storage>>>;

BOOST_AUTO_TEST_CASE(each_tier_counts_its_own_and_readers_that_are_gone_still_count) {
  bool is_failing = false;
  const tiered table(numbered{4}.source(100), {}, {}, {1 << 20, {&is_failing}});
  es::statistics stats;
  floats out(24);
  table.reader({.stats = &stats}).gather(ids{1, 60, 60, 61, 2, 3}, out);
  es::reader reader = table.reader({.max_ids = 6, .max_bags = 6, .stats = &stats});
  const ids second = {60, 61, 62, 100, -1, 49};
  const std::size_t allocations = heap_allocations();
  reader.gather(second, out, {.bad_ids = es::on_bad_id::skip});
  const std::size_t later = heap_allocations();
  BOOST_TEST(later == allocations);
  CHECK_FAILS(reader.gather(ids(6, -1), out), bad_id, "id -1");
  is_failing = true;
  CHECK_FAILS(reader.gather(ids(6, 99), out), io, "gone");

  const es::table_statistics counts = stats.read().at("t");
  BOOST_TEST((counts.lookups == 4U && counts.ids == 12U && counts.bad_ids == 2U && counts.latency.count() == 4U));
  BOOST_TEST(
      (counts.errors[static_cast<int>(es::errc::bad_id)] == 1U && counts.errors[static_cast<int>(es::errc::io)] == 1U));
  const es::tier_statistics memory = counts.tiers.at("cpu"), drive = counts.tiers.at("cached");
  BOOST_TEST((memory.ids == 4U && memory.hits == 4U && memory.bytes_read == 0U));
  BOOST_TEST((drive.ids == 6U && drive.hits == 3U && drive.errors == 1U && drive.fetch_latency.count() == 2U));
  // The read that failed was asked for too.
  BOOST_TEST((drive.misses == 4U && drive.bytes_read == 64U && drive.bytes_copied == 64U));
}

BOOST_AUTO_TEST_CASE(hits_are_not_lost_to_warming_prefetching_or_bands) {
  es::statistics stats;
  const es::table<es::fp32, es::column_wise, es::cached<es::cpu, es::ssd<vector_storage>>> table(
      numbered{4}.source(100), es::column_wise::even(2), {1 << 20});
  es::reader reader = table.reader({.stats = &stats});
  const auto hits = [&] { return stats.read().at("t").tiers.at("cached").hits; };
  reader.warm(run_of(0, 10));
  numbered{4}.check(reader, run_of(0, 15));
  BOOST_TEST(hits() == 10U);
  static_cast<void>(reader.prefetch(run_of(50, 20)));
  BOOST_TEST(hits() == 10U);
  floats out(40);
  reader.gather(reader.prefetch(run_of(12, 10)), out);
  BOOST_TEST(hits() == 13U);
}

BOOST_AUTO_TEST_CASE(a_time_falls_in_the_first_bucket_that_bounds_it) {
  for (std::size_t bucket = 0; bucket < es::latency_histogram::bounded_buckets; ++bucket) {
    es::latency_histogram times;
    const std::uint64_t bound = es::latency_histogram::bound_ns(bucket);
    times.record(bound), times.record(bound + 1);
    BOOST_TEST((times.buckets[bucket] == 1U && times.buckets[bucket + 1] == 1U && times.quantile_ns(0.5) == bound));
  }
}

BOOST_AUTO_TEST_CASE(a_range_encloses_each_lookup_even_one_that_fails) {
  static std::string seen;
  es::statistics stats({[](const char* table) { seen += table; }, [] { seen += ')'; }});
  es::reader reader = tiered(numbered{1}.source(2), {}, {}, {1 << 10}).reader({.stats = &stats});
  numbered{1}.check(reader, {1});
  CHECK_FAILS(numbered{1}.check(reader, {2}), bad_id, "id 2");
  BOOST_TEST(seen == "t)t)");
}

BOOST_AUTO_TEST_CASE(names_stay_text_in_prometheus) {
  es::statistics_report report;
  es::table_statistics& table = report["a\"} 1\n\\ \xc3\xa9\xff"];
  table.ids = 7;
  table.latency.record(1200), table.latency.record(20'000'000'000);
  const std::string text = es::prometheus_text(report), label = "{table=\"a\\\"} 1\\n\\\\ \xc3\xa9%FF\"";
  for (const std::string& line :
       {"ids_total" + label + "} 7", "lookup_seconds_bucket" + label + ",le=\"0.000001\"} 0",
        "lookup_seconds_bucket" + label + ",le=\"0.0000015\"} 1", "lookup_seconds_bucket" + label + ",le=\"+Inf\"} 2",
        "lookup_seconds_sum" + label + "} 20.0000012"})
    BOOST_TEST(text.find("\nembshard_" + line + "\n") != std::string::npos, line);
}

BOOST_AUTO_TEST_CASE(different_names_are_different_series) {
  es::statistics_report report;
  for (const char* name : {"c\rr", "c%0Dr", "c%250Dr", "c%0dr", "c%\rr", "c\xffr", "c%FFr", "c\nr", "c\\nr", "50%"})
    report[name].tiers["\t"] = report[name].tiers["%09"];
  std::istringstream lines(es::prometheus_text(report));
  std::set<std::string> seen;
  for (std::string line; std::getline(lines, line);) BOOST_REQUIRE_MESSAGE(seen.insert(line).second, line);
  for (const std::string name : {"c%0Dr", "c%250Dr", "c%25250Dr", "50%"})
    BOOST_TEST(seen.contains("embshard_ids_total{table=\"" + name + "\"} 0"), name);
}

BOOST_AUTO_TEST_CASE(a_nul_in_a_name_leaves_a_message_whole) {
  const es::table<es::fp32, es::table_wise, es::cpu> table(es::matrix(std::string("a\0b", 3), floats{1, 2}, 2));
  floats out(2);
  CHECK_FAILS(table.reader().gather(ids{7}, out), bad_id, "table 'a\\x00b': id 7");
  BOOST_TEST(es::error(es::errc::io, std::string("a\0b", 3)).what() == "a\\x00b");
}

/// What an unpickler does with the opcodes of plain data, as Python's pickletools describes them.
struct unpickled {
  std::vector<std::size_t> appended;  ///< The items of each APPENDS.
  std::multiset<std::string> texts;

  explicit unpickled(const std::string& bytes) {
    std::vector<std::size_t> since_mark = {0};
    for (std::size_t at = 2; bytes.at(at) != '.';) {
      const char opcode = bytes[at++];
      if (opcode == '(') {
        since_mark.push_back(0);
        continue;
      }
      if (opcode == 'e') appended.push_back(since_mark.back());
      if (opcode == 'e' || opcode == 'u' || opcode == 't') since_mark.pop_back();
      if (opcode != 'e' && opcode != 'u') ++since_mark.back();
      if (opcode == 'X') {
        const auto length = es::load_unaligned<std::uint32_t>(&bytes[at]);
        texts.insert(bytes.substr(at + 4, length));
        at += 4 + length;
      }
      if (opcode == 'J') at += 4;
      if (opcode == '\x8a') at += 1 + static_cast<std::size_t>(bytes[at]);
    }
    BOOST_TEST(since_mark == std::vector<std::size_t>{1});
  }
};

BOOST_AUTO_TEST_CASE(a_long_history_is_pickled_in_batches_and_its_names_stay_apart) {
  const es::memory_ledger ledger(2);
  using table = es::table<es::fp32, es::table_wise, es::cpu>;
  const table one({.ledger = ledger}, es::matrix("a;b", floats{1}, 1), {}, {});
  const table other({.ledger = ledger}, es::matrix("a%3Bb", floats{1}, 1), {}, {});
  es::memory_snapshot taken = ledger.snapshot();
  taken.history.assign(1250, es::memory_event(taken.history.back()));
  const es::tools::temporary_directory folder;
  es::save_memory_snapshot(folder / "memory.pickle", taken);

  unpickled read(read_file(folder / "memory.pickle"));
  // An allocation is two events there.
  std::erase_if(read.appended, [](std::size_t items) { return items < 10; });
  BOOST_TEST(read.appended == (std::vector<std::size_t>{1000, 1000, 500}));
  BOOST_TEST(read.texts.count("alloc") == 1250U);
  BOOST_TEST((read.texts.contains("a%3Bb") && read.texts.contains("a%253Bb")));
}

BOOST_AUTO_TEST_CASE(the_ledger_has_each_block_of_the_resources_and_names_who_holds_the_rest) {
  counting_memory rows, cache, scratch;
  const es::memory_ledger ledger(4);
  const auto held = [&](es::memory_role role) {
    return ledger.snapshot().bytes(
        [&](const es::memory_holder& holder) { return holder.role == role && holder.kind == es::memory_kind::host; });
  };
  {
    const tiered table({.ledger = ledger}, numbered{4}.source(1000), {}, {.memory = &rows}, {4096, {}, &cache});
    es::reader reader = table.reader({.memory = &scratch});
    numbered{4}.check(reader, run_of(400, 200));
    BOOST_TEST((held(es::memory_role::rows) == 8000U && rows.held == 8000U &&
                ledger.snapshot().bytes(es::memory_kind::drive) == 8000U));
    BOOST_TEST((held(es::memory_role::cache) == cache.held && held(es::memory_role::scratch) == scratch.held &&
                scratch.held != 0U));
    rows.limit = 9000;
    CHECK_FAILS(tiered({.ledger = ledger}, numbered{4}.source(500), {}, {.memory = &rows}, {4096}), out_of_memory,
                "cannot allocate 4000 bytes of host memory for the rows of 't' on cpu", "8000 as rows of 't' on cpu",
                "as cache of 't' on cached");
    BOOST_TEST((ledger.snapshot().history.back().what == es::memory_event::action::refused));
  }
  BOOST_TEST((ledger.snapshot().blocks.empty() && ledger.snapshot().history.size() == 4U));
}

BOOST_AUTO_TEST_SUITE_END()
