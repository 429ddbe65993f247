#include "common/temporary_directory.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/open.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(open_gpu)
using namespace testing;

BOOST_AUTO_TEST_CASE(every_budget_gives_the_same_rows_and_is_kept) {
  const es::tools::temporary_directory folder;
  const numbered values{16};
  const std::string file = folder / "t.embshard";
  es::save_table<es::fp32>(values.source(8192), file);
  const int gpu = es::gpu_count() - 1;
  for (const int hbm : {100'000, 1 << 20}) {
    for (const int ram : {0, 200'000, 1 << 20}) {
      for (const bool is_in_place : {true, false}) {
        const es::model opened = es::open(
            file, {.ram = ram, .ssd = folder / "shards", .hbm = hbm, .gpu = gpu, .reads_in_place = is_in_place});
        BOOST_TEST_INFO_SCOPE(to_string(opened));
        es::reader reader = opened.table().reader();
        for (int round = 0; round < 2; ++round) values.check(reader, run_of(1, 30, 270));
        const std::size_t held = opened.ledger().snapshot().bytes([&](const es::memory_holder& holder) {
          return holder.kind == es::memory_kind::device && holder.device == gpu &&
                 (holder.role == es::memory_role::rows || holder.role == es::memory_role::cache);
        });
        BOOST_TEST((held > 50'000 && held <= static_cast<std::size_t>(hbm)), held);
      }
    }
  }
  CHECK_FAILS(es::open(file, {.hbm = 1, .gpu = 99}), device, "GPU 99");
  // Rows in host memory can be decoded on a GPU too.
  es::reader reader = es::open(file).table().reader({.device = gpu});
  values.check(reader, {8191, 0});
}

BOOST_AUTO_TEST_SUITE_END()
