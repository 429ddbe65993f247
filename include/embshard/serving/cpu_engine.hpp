// Runs lookups on the CPU, for any plan over host memory and storages.
#pragma once

#include <algorithm>
#include <cstddef>

#include "embshard/kernel/cpu/reduce.hpp"
#include "embshard/serving/reader.hpp"
#include "embshard/serving/row_fetcher.hpp"

namespace embshard::detail {

class cpu_engine final : public engine {
 public:
  cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options)
      : table_(table),
        kernels_(kernels),
        threads_(options.cpu.threads),
        is_resident_(std::all_of(table.bands.begin(), table.bands.end(),
                                 [](const band& columns) { return columns.is_all_in(shard_place::host); })),
        refs_(options.memory),
        staging_(options.memory),
        fetcher_(table, shard_place::host, options.memory) {
    if (!is_resident_) reserve(options.max_ids);
  }

  std::size_t run(const lookup& request) override {
    if (request.out.space != memory_space::host) {
      fail(errc::invalid_argument, "this reader runs on the CPU; make one with gpu_reader for output on a device");
    }
    if (!is_resident_) return fetch_and_reduce(request);
    for (const band& columns : table_.bands) reduce_in_place(columns, request);
    return 0;
  }

 private:
  void reserve(std::size_t ids) {
    fetcher_.reserve(ids);
    refs_.reserve(ids * table_.bands.size());
    staging_.reserve(fetcher_.staging_bytes(ids));
  }

  /// With nothing to fetch, ids are resolved a block at a time, on the thread that reduces them.
  void reduce_in_place(const band& columns, const lookup& request) const {
    const index_span ids = request.bags.ids();
    const auto resolve = [&](std::size_t first, std::size_t count, row_ref* refs) {
      request.resolver.resolve(ids, first, count, refs, [&](std::uint64_t row) {
        const slice& part = columns.slice_of(row);
        return part.access.rows[row - part.rows.begin];
      });
      return refs;
    };
    const host_rows* only_shard = columns.slices.size() == 1 ? &columns.slices[0].access.rows : nullptr;
    reduce_band(kernels_, request, {columns.columns.begin, columns.columns.size(), resolve, only_shard}, threads_);
  }

  std::size_t fetch_and_reduce(const lookup& request) {
    const index_span ids = request.bags.ids();
    reserve(ids.size());
    const std::size_t rows =
        fetcher_.fetch(ids, request.resolver, refs_.data(), {staging_.data(), staging_.data()}).rows;
    const row_ref* refs = refs_.data();
    for (const band& columns : table_.bands) {
      const auto resolved = [&](std::size_t first, std::size_t /*count*/, row_ref* /*scratch*/) {
        return refs + first;
      };
      reduce_band(kernels_, request, {columns.columns.begin, columns.columns.size(), resolved, nullptr}, threads_);
      refs += ids.size();
    }
    return rows;
  }

  const snapshot& table_;
  const kernel_set& kernels_;
  executor_ref threads_;
  bool is_resident_;
  buffer<row_ref> refs_;
  buffer<std::byte> staging_;
  row_fetcher fetcher_;
};

}  // namespace embshard::detail
