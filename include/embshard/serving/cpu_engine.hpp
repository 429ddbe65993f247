// Runs lookups on the CPU, for any plan over host memory and storages.
#pragma once

#include <cstddef>

#include "embshard/kernel/cpu/copy_rows.hpp"
#include "embshard/serving/engine.hpp"
#include "embshard/serving/row_fetcher.hpp"

namespace embshard::detail {

/// For tables that are all in host memory.
class cpu_engine : public engine {
 public:
  cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options)
      : table_(table), kernels_(kernels), threads_(options.cpu.threads) {}

  lookup_result run(const lookup& request) final {
    if (request.out.space != memory_space::host) refuse_gpu_work();
    return for_each_band(request.bags.ids(), request.resolver, [&](const band& /*columns*/, const band_rows& rows) {
      reduce_band(kernels_, request, rows, threads_);
    });
  }

  lookup_result copy(const encoded_lookup& request) final {
    return for_each_band(request.ids, request.resolver, [&](const band& columns, const band_rows& rows) {
      copy_band(request, rows.resolve, table_.format.code_bytes(rows.first_column), columns.size, threads_);
    });
  }

 protected:
  using band_work = function_ref<void(const band&, const band_rows&)>;

  [[nodiscard]] const snapshot& table() const { return table_; }

 private:
  /// With nothing to fetch, ids are resolved a block at a time, on the thread that uses them.
  virtual lookup_result for_each_band(index_span ids, const id_resolver& resolver, band_work work) {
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
    return {};
  }

  const snapshot& table_;
  const kernel_set& kernels_;
  executor_ref threads_;
};

/// For tables with rows in a storage.
class fetching_cpu_engine final : public cpu_engine {
 public:
  fetching_cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options)
      : cpu_engine(table, kernels, options),
        refs_(options.memory),
        staging_(options.memory),
        fetcher_(
            table, [](const band& /*columns*/, const slice& part) { return route{part.owner->open()}; },
            options.memory) {
    reserve(options.max_ids);
  }

 private:
  void reserve(std::size_t ids) {
    fetcher_.reserve(ids);
    refs_.reserve(ids * table().bands.size());
    staging_.reserve(fetcher_.staging_bytes(ids));
  }

  lookup_result for_each_band(index_span ids, const id_resolver& resolver, band_work work) override {
    reserve(ids.size());
    fetcher_.start(ids.size(), refs_.data(), ids.size(), {staging_.data(), staging_.data(), staging_.size()});
    fetcher_.fetch({0, ids.size()}, [&](std::size_t position) { return resolver.row_of(ids[position]); });
    const row_ref* refs = refs_.data();
    const auto resolved = [&](std::size_t first, std::size_t /*count*/, row_ref* /*scratch*/) { return refs + first; };
    for (const band& columns : table().bands) {
      work(columns, {columns.columns.begin, columns.columns.size(), resolved, nullptr});
      refs += ids.size();
    }
    return {.rows_fetched = fetcher_.rows_fetched()};
  }

  buffer<row_ref> refs_;
  buffer<std::byte> staging_;
  row_fetcher fetcher_;
};

}  // namespace embshard::detail
