// Runs lookups on the CPU, for any plan over host memory and storages.
#pragma once

#include <algorithm>
#include <cstddef>

#include "embshard/kernel/cpu/copy_rows.hpp"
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
    return for_each_band(request.bags.ids(), request.resolver, [&](const band& /*columns*/, const band_rows& rows) {
      reduce_band(kernels_, request, rows, threads_);
    });
  }

  std::size_t copy(const encoded_lookup& request) override {
    return for_each_band(request.ids, request.resolver, [&](const band& columns, const band_rows& rows) {
      copy_band(request, rows.resolve, table_.format.code_bytes(rows.first_column), columns.size, threads_);
    });
  }

 private:
  using band_work = function_ref<void(const band&, const band_rows&)>;

  void reserve(std::size_t ids) {
    fetcher_.reserve(ids);
    refs_.reserve(ids * table_.bands.size());
    staging_.reserve(fetcher_.staging_bytes(ids));
  }

  /// Returns how many rows it fetched.
  std::size_t for_each_band(index_span ids, const id_resolver& resolver, band_work work) {
    if (!is_resident_) return fetch_bands(ids, resolver, work);
    // With nothing to fetch, ids are resolved a block at a time, on the thread that uses them.
    for (const band& columns : table_.bands) {
      const auto resolve = [&](std::size_t first, std::size_t count, row_ref* refs) {
        resolver.resolve(ids, first, count, refs, [&](std::uint64_t row) {
          const slice& part = columns.slice_of(row);
          return part.access.rows[row - part.rows.begin];
        });
        return refs;
      };
      const host_rows* only_shard = columns.slices.size() == 1 ? &columns.slices[0].access.rows : nullptr;
      work(columns, {columns.columns.begin, columns.columns.size(), resolve, only_shard});
    }
    return 0;
  }

  std::size_t fetch_bands(index_span ids, const id_resolver& resolver, band_work work) {
    reserve(ids.size());
    const std::size_t rows = fetcher_.fetch(ids, resolver, refs_.data(), {staging_.data(), staging_.data()}).rows;
    const row_ref* refs = refs_.data();
    const auto resolved = [&](std::size_t first, std::size_t /*count*/, row_ref* /*scratch*/) { return refs + first; };
    for (const band& columns : table_.bands) {
      work(columns, {columns.columns.begin, columns.columns.size(), resolved, nullptr});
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
