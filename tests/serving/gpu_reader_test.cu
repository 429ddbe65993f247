#include <numeric>

#include "common/temporary_directory.hpp"
#include "common/tiers.hpp"
#include "embshard/cuda.cuh"
#include "support/allocations.hpp"
#include "support/encoded_gathers.hpp"
#include "support/gpu_back_ends.cuh"
#include "support/vector_storage.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(serving_gpu_reader)
using namespace testing;

enum tier : std::size_t { first_gpu, last_gpu, pinned, cached_pinned, cpu, stored, cached_cpu, cached_stored };

template <class P>
using every_tier =
    es::table<P, es::plan, es::hbm, es::hbm, es::pinned, es::cached<es::hbm, es::pinned>, es::cpu,
              es::ssd<vector_storage>, es::cached<es::hbm, es::cpu>, es::cached<es::hbm, es::ssd<vector_storage>>>;

template <class P>
every_tier<P> spread(const es::matrix_source& source, const es::plan& layout,
                     es::row_layout rows = {es::params_place::apart, 16}, std::size_t cache_bytes = 1 << 20) {
  return {
      source, layout, {.layout = rows},       {.device = es::gpu_count() - 1}, {.layout = rows}, {.bytes = cache_bytes},
      {},     {},     {.bytes = cache_bytes}, {.bytes = cache_bytes}};
}

es::plan halves(std::size_t first, std::size_t second) {
  return es::row_wise::by_size({3, 1}).on_tiers({first, second}).cut({4, 2, 1, 8});
}

BOOST_AUTO_TEST_CASE(worked_cases_on_each_tier) {
  const own_stream stream, side;
  for (std::size_t place = first_gpu; place <= cached_stored; ++place) {
    BOOST_TEST_INFO_SCOPE("tier " << place);
    es::reader reader = es::gpu_reader(spread<es::fp16>(es::matrix("small", small_table, 2), halves(place, first_gpu)),
                                       0, {.stream = stream});
    check_worked_cases(on_reader(reader));
    check_worked_cases(on_reader_with_device_ids(reader));
    check_worked_cases(on_reader_in_halves(reader, side));
    CHECK_FAILS(result_of(on_reader_with_device_ids(reader), 2, {ids{4}, ids{0, 1}}, es::sum), bad_id, "table 'small'");
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(any_plan_on_any_gpu_matches_the_reference, P, standard_precisions) {
  for (std::uint64_t seed = 0; seed < 15; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed + P::bits * 2000);
    const random_table<P> rows(random, 40, random.dim());
    const es::table_shape shape{40, rows.dim, es::format_of<P>().granule};
    const es::plan layout = seed % 3 == 0   ? random_plan(random, shape, {first_gpu, last_gpu, pinned})
                            : seed % 3 == 1 ? random_plan(random, shape, {first_gpu, cached_pinned})
                                            : random_plan(random, shape, {0, 1, 2, 3, 4, 5, 6, 7});
    const es::row_layout arranged = random.one_in(3) ? random_layout(random) : es::hbm::options().layout;
    const auto table = spread<P>(es::matrix("t", rows.view), layout, arranged, 30'000 + 20 * rows.packed.size());
    const int device = random.one_in(4) ? es::gpu_count() - 1 : 0;
    const es::detail::owned_stream stream(device), side(device);
    es::reader reader = es::gpu_reader(table, device, {.stream = stream.get(), .uses_peer_access = !random.one_in(3)});
    for (const back_end& run : {on_reader(reader), on_reader_with_device_ids(reader, device),
                                on_reader_in_halves(reader, side.get(), device)}) {
      random_lookup(random, rows.reference).check(run);
    }
    check_encoded_gather(random, rows,
                         [&](const ids& listed, bytes& out, es::row_layout wanted, const es::id_rules& rules) {
                           return reader.gather_encoded(listed, out, wanted, rules);
                         });
    BOOST_TEST(es::detail::current_device() == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_large_batch_goes_in_blocks_and_each_row_crosses_once) {
  dice random(1);
  const random_table<es::int4> rows(random, 9000, 16);
  const es::plan layout{
      {{{0, 1000}, {0, 16}, first_gpu}, {{1000, 9000}, {0, 8}, cpu}, {{1000, 9000}, {8, 16}, cached_stored}}};
  const own_stream stream;
  es::reader reader = spread<es::int4>(es::matrix("t", rows.view), layout).reader({.stream = stream});
  ids listed(40'000);
  for (std::size_t i = 0; i < listed.size(); ++i)
    listed[i] = static_cast<std::int64_t>(i % 2 == 0 ? i / 2 * 9 / 20 : random.below(9000));
  const floats weights = random_values(random, 1, listed.size());
  const es::bag_batch bags = es::bag_batch::fixed(listed, 100, weights);
  floats out(bags.size() * 16);
  BOOST_TEST(reader.pool(bags, es::sum, out).rows_fetched == 16'000U);
  CHECK_BITS(out, result_of(on_view(rows.view), 16, bags, es::sum));
}

BOOST_AUTO_TEST_CASE(staging_is_not_reused_before_its_copy_ends) {
  for (const tier place : {first_gpu, last_gpu, cached_pinned, cpu, cached_stored}) {
    const own_stream stream;
    es::reader reader = es::gpu_reader(spread<es::fp32>(es::matrix("t", small_table, 2), halves(place, place)), 0,
                                       {.stream = stream, .uses_peer_access = false});
    const device_array<float> out(floats(16, NAN));
    for (std::int64_t call = 0; call < 8; ++call) {
      // Later batches are longer, so scratch grows while earlier ones are pending.
      reader.pool_async(
          es::bag_batch::fixed(ids(static_cast<std::size_t>(call < 4 ? 1 : 100), call % 4), call < 4 ? 1 : 100),
          es::mean, es::device_span{out.span().pointer + 2 * call, 2});
    }
    stream.wait();
    CHECK_BITS(out.values(), {1, 10, 2, 20, 3, 30, 4, 40, 1, 10, 2, 20, 3, 30, 4, 40});
  }
}

BOOST_AUTO_TEST_CASE(a_graph_of_an_all_gpu_lookup_replays_on_new_ids) {
  for (const tier place : {first_gpu, pinned, cached_pinned}) {
    const own_stream stream, launcher;
    es::reader reader = spread<es::fp32>(es::matrix("t", small_table, 2), halves(first_gpu, place))
                            .reader({.max_ids = 3, .stream = stream});
    const device_array<std::int64_t> listed(ids{0, 0, 0}), offsets(ids{0, 0, 3});
    const device_array<float> out(floats(4));
    const captured_graph graph(stream,
                               [&] { reader.pool_async({listed.span(), offsets.span()}, es::sum, out.span()); });
    const auto replayed = [&](const ids& new_ids, const ids& new_offsets) {
      listed.assign(new_ids);
      offsets.assign(new_offsets);
      graph.launch(launcher);
      reader.wait();
      return out.values();
    };
    CHECK_BITS(replayed({3, 1, 2}, {0, 2, 3}), {6, 60, 3, 30});
    CHECK_FAILS(replayed({0, 1, 9}, {0, 2, 3}), bad_id, "id 9 at position 2");
    CHECK_BITS(replayed({0, 3, 3}, {0, 1, 3}), {1, 10, 8, 80});
  }
}

BOOST_AUTO_TEST_CASE(a_graph_of_a_tiered_lookup_replays_on_new_ssd_ids,
                     *boost::unit_test::enable_if<es::tools::has_ssd>()) {
  const es::tools::temporary_directory drive;
  const es::table<es::fp32, es::row_wise, es::hbm, es::tools::ssd_if_built> table(
      es::matrix("t", small_table, 2), es::row_wise::by_size({1, 3}), {}, {.path = drive.path()});
  const own_stream stream, side;
  es::reader reader = table.reader({.max_ids = 5, .max_bags = 2, .stream = stream});
  const device_array<float> out(floats(4)), history(floats(12, NAN));
  CHECK_FAILS(reader.decode_async(es::sum, out.span()), invalid_argument, "call fetch first");
  CHECK_FAILS(captured_graph(stream, [&] { reader.pool_async({ids{1}, ids{0, 0, 1}}, es::sum, out.span()); }),
              invalid_argument, "cannot be captured");

  reader.fetch({ids{0}, ids{0, 0, 1}}, side);
  CHECK_FAILS(reader.decode_async(out.span()), invalid_argument, "takes a pooling");
  const captured_graph graph(stream, [&] { reader.decode_async(es::sum, out.span()); });
  const std::pair<ids, ids> batches[] = {{{3, 1}, {0, 1, 2}}, {{2, 2, 0, 3, 1}, {0, 2, 5}}, {{}, {0, 0, 0}}};
  for (std::size_t i = 0; i < 3; ++i) {
    reader.fetch({batches[i].first, batches[i].second}, side);
    graph.launch(stream);
    REQUIRE_CUDA(
        cudaMemcpyAsync(history.span().pointer + 4 * i, out.span().pointer, 16, cudaMemcpyDeviceToDevice, stream));
  }
  stream.wait();
  CHECK_BITS(history.values(), {4, 40, 2, 20, 6, 60, 7, 70, 0, 0, 0, 0});
  CHECK_FAILS(reader.fetch({ids(6), ids{0, 1, 6}}, side), invalid_argument, "up to 5 ids");
  CHECK_FAILS(reader.fetch({ids{0}, ids{0, 1}}, side), invalid_argument, "for 2 unweighted bags");
  CHECK_FAILS(reader.pool_async({ids{1}, ids{0, 0, 1}}, es::sum, out.span()), invalid_argument, "only through fetch");
}

BOOST_AUTO_TEST_CASE(within_its_reserve_a_lookup_allocates_nothing) {
  for (std::size_t place = first_gpu; place <= cached_stored; ++place) {
    counting_memory host, page_locked(es::pinned_memory());
    counting_device_memory device;
    es::reader reader = es::gpu_reader(spread<es::fp32>(es::matrix("t", small_table, 2), halves(place, first_gpu)), 0,
                                       {.max_ids = 50,
                                        .max_bags = 50,
                                        .memory = &host,
                                        .pinned_memory = &page_locked,
                                        .device_memory = &device,
                                        .uses_peer_access = false});
    const std::size_t before = host.allocations + page_locked.allocations + device.allocations;
    ids listed(50), offsets(51);
    std::iota(offsets.begin(), offsets.end(), 0);
    listed[1] = 1;
    listed[2] = 2;
    for (const back_end& run :
         {on_reader(reader), on_reader_with_device_ids(reader), on_reader_in_halves(reader, nullptr)}) {
      result_of(run, 2, {listed, offsets, floats(50, 1)}, es::sum);
    }
    BOOST_TEST(host.allocations + page_locked.allocations + device.allocations == before, "tier " << place);
  }
}

BOOST_AUTO_TEST_CASE(a_failed_read_or_allocation_leaves_the_reader_usable) {
  bool is_failing = true;
  const es::table<es::fp32, es::row_wise, es::cached<es::hbm, es::cpu>, es::cached<es::hbm, es::ssd<vector_storage>>>
      table(es::matrix("t", small_table, 2), {}, {.bytes = 1000}, {.bytes = 1000, .slow = {&is_failing}});
  counting_device_memory device;
  es::reader reader = table.reader({.device_memory = &device});
  const auto summed = [&] { return result_of(on_reader(reader), 2, {ids{0, 3}, ids{0, 2}}, es::sum); };
  device.limit = device.held + 10;
  CHECK_FAILS(summed(), out_of_memory, "table 't'", "on GPU 0");
  device.limit = 1 << 20;
  CHECK_FAILS(summed(), io, "the drive is gone");
  is_failing = false;
  CHECK_BITS(summed(), {5, 50});
}

BOOST_AUTO_TEST_CASE(scratch_that_failed_to_grow_is_not_used) {
  counting_memory page_locked(es::pinned_memory());
  counting_device_memory device;
  es::reader reader = es::gpu_reader(spread<es::fp32>(es::matrix("t", small_table, 2), halves(cpu, cpu)), 0,
                                     {.pinned_memory = &page_locked, .device_memory = &device});
  const device_array<float> out(floats(2));
  const ids many(5000);
  for (std::size_t* limit : {&page_locked.limit, &device.limit}) {
    reader.fetch({ids{1}, ids{0, 1}}, nullptr);
    *limit = 10'000;
    CHECK_FAILS(reader.pool_async(es::bag_batch::fixed(many, many.size()), es::sum, out.span()), out_of_memory,
                "bytes");
    CHECK_FAILS(reader.decode_async(es::sum, out.span()), invalid_argument, "call fetch first");
    for (int side = 0; side < 2; ++side)
      CHECK_BITS(result_of(on_reader(reader), 2, {ids{0, 3}, ids{0, 2}}, es::sum), {5, 50});
    *limit = 1 << 20;
  }
}

BOOST_AUTO_TEST_CASE(rows_in_another_gpus_pool_come_through_the_host) {
  struct pool_memory : es::device_memory_resource {
    void* allocate(std::size_t size) override {
      void* block = nullptr;
      REQUIRE_CUDA(cudaMallocAsync(&block, size, nullptr));
      REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
      return block;
    }
    void deallocate(void* block, std::size_t /*size*/) noexcept override { cudaFreeAsync(block, nullptr); }
  } pool;
  const es::table<es::fp32, es::row_wise, es::hbm, es::hbm, es::hbm> table(
      es::matrix("t", small_table, 2), es::row_wise::by_size({1, 1, 2}), {}, {.device = es::gpu_count() - 1},
      {.device = es::gpu_count() - 1, .memory = &pool});
  es::reader reader = table.reader();
  check_worked_cases(on_reader(reader));
}

BOOST_AUTO_TEST_CASE(a_fetch_does_not_wait_for_the_kernels_before_it) {
  for (const tier place : {cpu, cached_stored}) {
    const own_stream stream;
    es::reader reader = es::gpu_reader(spread<es::fp32>(es::matrix("t", small_table, 2), halves(place, place)), 0,
                                       {.max_ids = 2, .max_bags = 1, .stream = stream});
    const device_array<float> out(floats(2));
    // Holds the stream up until the lookup has returned. If the lookup waits for it, it gives up.
    std::atomic<int> state = 0;
    const auto hold_up = [](void* shared) {
      auto& seen = *static_cast<std::atomic<int>*>(shared);
      for (int waited = 0; seen == 0 && waited < 20'000; ++waited)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      seen = 2;
    };
    REQUIRE_CUDA(cudaLaunchHostFunc(stream, hold_up, &state));
    reader.pool_async({ids{0, 3}, ids{0, 2}}, es::sum, out.span());
    BOOST_TEST(state.exchange(1) == 0);
    stream.wait();
    CHECK_BITS(out.values(), {5, 50});
  }
}

BOOST_AUTO_TEST_CASE(a_captured_gather_takes_no_bags) {
  const own_stream stream;
  es::reader reader = spread<es::fp32>(es::matrix("t", small_table, 2), halves(first_gpu, cached_cpu))
                          .reader({.max_ids = 4, .stream = stream});
  const device_array<float> out(floats(4));
  reader.fetch(ids{0, 0}, stream);
  const captured_graph graph(stream, [&] { reader.decode_async(out.span()); });
  CHECK_FAILS(reader.fetch({ids{0, 1, 2}, ids{0, 2, 3}}, stream), invalid_argument, "captured a gather");
  reader.fetch(ids{3, 1}, stream);
  graph.launch(stream);
  reader.wait();
  CHECK_BITS(out.values(), {4, 40, 2, 20});
}

BOOST_AUTO_TEST_CASE(a_reader_on_the_cpu_refuses_work_on_a_device) {
  es::reader reader = spread<es::fp32>(es::matrix("t", small_table, 2), halves(cpu, stored)).reader();
  CHECK_FAILS(result_of(on_reader_with_device_ids(reader), 2, {ids{0}, ids{0, 1}}, es::sum), invalid_argument,
              "gpu_reader");
}

BOOST_AUTO_TEST_SUITE_END()
