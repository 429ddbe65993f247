// MLPerf's DLRM in INT4: in one launch with its ids on the device, and as a collection with its ids on the host.
#pragma once

#include <random>

#include "dlrm.hpp"
#include "gpu/results.cuh"

namespace bench {

inline void measure_dlrm(const stopwatch& watch, results& list) {
  const std::uint64_t row_limit = list.is_small() ? 500 : 4'000'000;
  std::vector<es::table_config> tables(dlrm::tables, {generated_rows<es::int4>(1, dlrm::dim)});
  std::string shapes;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    tables[table].source.name = dlrm::name_of(table);
    tables[table].source.rows = dlrm::rows_of(table, row_limit);
    shapes += es::detail::concat(table == 0 ? "" : " ", tables[table].source.rows, ":", dlrm::bag_sizes[table]);
  }
  es::collection_reader on_cpu = es::collection<es::int4>(tables).reader();
  const es::collection<es::int4> model(tables, es::places<es::hbm>().add<es::hbm>());
  es::collection_reader as_collection = model.reader({.reader = {.device = 0, .stream = watch.stream()}});
  std::vector<es::feature> features;
  for (const es::collection_table& entry : model.tables()) features.push_back({entry.table});
  es::table_batch<es::int4> in_one_launch(features, 0, {.stream = watch.stream()});

  std::mt19937_64 random(1);
  for (const std::size_t samples :
       list.is_small() ? std::vector<std::size_t>{2} : std::vector<std::size_t>{1, 256, 4096, 65536}) {
    dlrm::batch batch(samples);
    batch.fill([&](std::size_t table) { return random() % dlrm::rows_of(table, row_limit); });
    std::vector<float> expected(samples * in_one_launch.dim());
    on_cpu.pool(batch.view(), expected);
    const id_array ids(batch.ids), offsets(batch.offsets);
    const device_vector<float> out(expected.size());
    const auto add = [&](const char* name, const timing& measured) {
      expect_same_bits(out, expected);
      list.add({name, "int4", row_limit, dlrm::dim, samples, dlrm::ids_per_sample, "fp32", shapes},
               bytes_moved<es::int4>(batch.ids.size(), samples * dlrm::tables, dlrm::dim), measured);
    };

    list.attempt("dlrm", [&] {
      add("dlrm", watch.replay(1, [&](std::size_t /*call*/) {
        in_one_launch.pool_async({ids.device.span(), offsets.device.span()}, out.span());
      }));
    });
    list.attempt("dlrm_host_ids", [&] {
      add("dlrm_host_ids", watch.race({[&] { as_collection.pool_async(batch.view(), out.span()); }}, true));
    });
  }
}

}  // namespace bench
