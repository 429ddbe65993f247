#include "embshard/cuda.cuh"
#include "embshard/serving/nvtx.hpp"
#include "support/churn.hpp"
#include "support/device_array.cuh"
#include "support/failing_allocations.hpp"
#include "support/stress.hpp"

BOOST_AUTO_TEST_SUITE(live_gpu)
using namespace testing;

using live = es::live_collection<es::fp32>;

template <class Storage>
using twice_cached = es::cached<es::hbm, es::cached<es::cpu, es::ssd<Storage>>>;

template <class Storage>
auto gpu_places(es::device_memory_resource* memory = nullptr, std::pmr::memory_resource* pinned = nullptr) {
  es::places<es::hbm, es::pinned, es::cached<es::hbm, es::pinned>, twice_cached<Storage>> where;
  where.template add<es::hbm>({.memory = memory}).template add<es::pinned>({.memory = pinned});
  where.template add<es::cached<es::hbm, es::pinned>>({.bytes = 4 << 10, .slow = {.memory = pinned}, .memory = memory});
  return where.template add<twice_cached<Storage>>({.bytes = 4 << 10, .slow = {8 << 10}, .memory = memory});
}

BOOST_AUTO_TEST_CASE(no_row_is_torn_stale_or_of_another_version) {
  const es::tools::temporary_directory folder;
  const auto where = gpu_places<flaky_storage>();
  stress(where, folder.path(), 70).run();
}

BOOST_AUTO_TEST_CASE(work_that_is_still_enqueued_keeps_its_version) {
  const editions model{.id_count = 60, .groups = 2};
  const ids listed = model.every(1);
  const device_array<std::int64_t> on_device(listed);
  for (std::size_t tier = 0; tier < 4; ++tier) {
    BOOST_TEST_INFO_SCOPE("tier " << tier);
    const es::tools::temporary_directory folder;
    live tables(model.tables(es::table_wise{tier}), gpu_places<vector_storage>(), {folder.path()});
    const own_stream stream;
    es::reader reader = tables.table_reader("dense", {.stream = stream}),
               fetcher = tables.table_reader("virtual", {.stream = stream});
    const floats blank(listed.size() * editions::dim, NAN);
    const device_array<float> first(blank), second(blank), third(blank), fetched(blank);
    const auto update = [&] { tables.apply(model.update(tables, tables.version() + 1)); };

    BOOST_TEST(reader.gather_async(listed, first.span()).version == 0U);
    update();
    BOOST_TEST(reader.gather_async(on_device.span(), second.span()).version == 1U);
    BOOST_TEST(fetcher.fetch(listed, stream).version == 1U);
    update();
    BOOST_TEST(reader.gather_async(on_device.span(), third.span()).version == 2U);
    fetcher.decode_async(fetched.span());
    fetcher.refresh();
    update();
    stream.wait();
    CHECK_BITS(first.values(), model.rows(listed, 0, false));
    CHECK_BITS(second.values(), model.rows(listed, 1, false));
    CHECK_BITS(third.values(), model.rows(listed, 2, false));
    CHECK_BITS(fetched.values(), model.rows(listed, 1, true));
    BOOST_TEST(model.version_in(tables) == 3);
  }
}

BOOST_AUTO_TEST_CASE(ids_come_and_go_on_every_tier) {
  for (std::size_t seed = 0; seed < 8; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const es::tools::temporary_directory folder;
    churn changes(seed, 40, seed >= 4);
    live tables(changes.tables(es::column_wise::even(2).on_tiers({seed % 4, 0})), gpu_places<vector_storage>(),
                {folder.path()});
    const own_stream stream;
    es::reader reader = tables.table_reader("t", {.device = 0, .stream = stream}),
               fetcher = tables.table_reader("t", {.device = 0, .stream = stream});
    const device_array<std::uint64_t> on_device(std::vector<std::uint64_t>(changes.pool.begin(), changes.pool.end()));
    const floats blank(2 * changes.pool.size(), NAN);
    for (int step = 0; step < 4; ++step) {
      const device_array<float> earlier(blank), pending(blank);
      const floats before = changes.expected();
      fetcher.fetch(changes.pool, stream);
      tables.apply(changes.update(tables));
      reader.gather_async(on_device.span(), pending.span());
      fetcher.decode_async(earlier.span());
      stream.wait();
      CHECK_BITS(earlier.values(), before);
      CHECK_BITS(pending.values(), changes.expected());
    }
  }
}

/// Device and pinned memory, of which one allocation fails.
struct failing_memory : counting_device_memory, std::pmr::memory_resource {
  std::size_t until_failure = 0;
  counting_memory pinned{es::pinned_memory()};

  void count() {
    if (until_failure == 0) return;
    if (--until_failure == 0) throw std::bad_alloc();
  }
  void* allocate(std::size_t size) override { return count(), counting_device_memory::allocate(size); }
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    return count(), pinned.allocate(size, alignment);
  }
  void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
    pinned.deallocate(block, size, alignment);
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

BOOST_AUTO_TEST_CASE(failing_each_allocation) {
  failing_memory memory;
  const auto arm = [&](std::size_t nth) { return std::exchange(memory.until_failure, nth); };
  std::size_t nth = 1;
  while (survives_a_failure(arm, nth, gpu_places<vector_storage>(&memory, &memory),
                            {.pinned_memory = &memory, .device_memory = &memory})) {
    BOOST_TEST_REQUIRE(memory.held + memory.pinned.held == 0U, "allocation " << nth);
    ++nth;
  }
  BOOST_TEST(nth > 20U);
}

BOOST_AUTO_TEST_CASE(the_ledger_and_the_statistics_follow_the_gpu) {
  const es::tools::temporary_directory folder;
  failing_memory memory;
  es::statistics stats(es::nvtx_ranges);
  const editions model;
  live tables(model.tables(es::row_wise()), gpu_places<vector_storage>(&memory, &memory), {folder.path()});
  tables.apply(model.update(tables, 1));
  es::collection_reader reader = tables.reader({{.stats = &stats, .pinned_memory = &memory, .device_memory = &memory}});
  BOOST_TEST((model.read(reader, model.every(1)) == 1U));
  BOOST_TEST(tables.ledger().snapshot().bytes(es::memory_kind::device) == memory.held);
  // Updates go to the GPU through the default pinned memory.
  const auto is_ours = [](const es::memory_holder& holder) {
    return holder.kind == es::memory_kind::pinned && holder.role != es::memory_role::updates;
  };
  BOOST_TEST(tables.ledger().snapshot().bytes(is_ours) == memory.pinned.held);
  const es::table_statistics dense = stats.read().at("dense");
  BOOST_TEST((dense.tiers.at("hbm").ids == 300U && dense.tiers.at("hbm").misses == 0U && dense.tiers.size() == 4U));

  memory.limit = memory.held;
  CHECK_FAILS(tables.replan({{"dense", es::table_wise{}}}, gpu_places<vector_storage>(&memory)), out_of_memory,
              "38400 bytes on GPU 0", "9600 as rows of 'dense' on hbm");
}

BOOST_AUTO_TEST_SUITE_END()
