#include "embshard/cuda.cuh"
#include "support/gpu_back_ends.cuh"
#include "support/random_model.hpp"
#include "support/vector_storage.hpp"
#include "support/worked_cases.hpp"

BOOST_AUTO_TEST_SUITE(serving_gpu_collection)
using namespace testing;

using stored = es::ssd<vector_storage>;
using cached = es::cached<es::hbm, es::cpu>;

BOOST_AUTO_TEST_CASE(any_model_under_any_plan_gives_the_unsharded_bits) {
  const own_stream stream;
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed + 500);
    const random_model model(random, 4);
    es::places<es::hbm, es::pinned, es::cpu, stored, cached> where;
    where.add<es::hbm>().add<es::hbm>({.device = es::gpu_count() - 1});
    seed % 2 == 0 ? where.add<es::pinned>().add<cached>({1 << 20}) : where.add<es::cpu>().add<stored>();
    const with_model_precisions<es::collection> tables(model.tables(), where);
    const bool at_owner = seed % 3 == 0;

    es::collection_reader to_host = tables.reader({.pools_at_owner = at_owner});
    model.check(model.batch(random), on_collection(to_host), !at_owner);

    es::collection_reader to_device =
        tables.reader({.reader = {.device = 0, .stream = stream}, .pools_at_owner = at_owner});
    const auto run = [&](const es::keyed_batch& batch, bool is_pooled, floats& out) {
      const device_array<float> on_device(out);
      const es::lookup_result result =
          is_pooled ? to_device.pool_async(batch, on_device.span()) : to_device.gather_async(batch, on_device.span());
      to_device.wait();
      out = on_device.values();
      return result;
    };
    model.check(model.batch(random), run, !at_owner);
    if (at_owner) continue;

    es::collection_reader other_copy = tables.reader({.reader = {.replica = 1}});
    model.check_whole(model.batch(random), through_prefetch(other_copy, to_host));
    model.check_whole(model.batch(random), [&](const es::keyed_batch& batch, floats& pooled, floats& sequences) {
      const device_array<float> first(pooled), second(sequences);
      const es::lookup_result result =
          seed % 3 == 1 ? to_device.lookup_async(batch, first.span(), second.span())
                        : to_device.lookup_async(to_host.prefetch(batch), first.span(), second.span());
      to_device.wait();
      pooled = first.values(), sequences = second.values();
      return result;
    });
  }
}

BOOST_AUTO_TEST_CASE(a_gpu_reads_its_own_copy) {
  const es::table<es::fp32, es::replicated, es::cpu, es::hbm> table(es::matrix("t", small_table, 2));
  floats out(2);
  BOOST_TEST(es::gpu_reader(table, 0).gather(ids{3}, out).rows_fetched == 0U);
  CHECK_BITS(out, {4, 40});

  es::reader on_gpu = es::gpu_reader(table, 0), on_cpu = table.reader();
  on_cpu.gather(on_gpu.prefetch(ids{1}), out);
  CHECK_BITS(out, {2, 20});
  on_gpu.gather(on_cpu.prefetch(ids{2}), out);
  CHECK_BITS(out, {3, 30});
}

BOOST_AUTO_TEST_CASE(a_virtual_table_refuses_ids_on_the_device) {
  const es::table<es::fp32, es::table_wise, es::hbm> table(
      es::virtual_matrix(es::matrix("t", small_table, 2), ids{9, 8, 7, 6}, ids{4}, 10));
  es::reader reader = table.reader();
  CHECK_FAILS(result_of(on_reader_with_device_ids(reader), 2, {ids{7}, ids{0, 1}}, es::sum), unsupported, "virtual");
  CHECK_FAILS(es::device_view<es::fp32>(table), unsupported, "virtual");
}

BOOST_AUTO_TEST_SUITE_END()
