// Runs lookups on the CPU, for any plan over host memory and storages.
#pragma once

#include <algorithm>
#include <cstddef>

#include "embshard/kernel/cpu/copy_rows.hpp"
#include "embshard/serving/engine.hpp"
#include "embshard/serving/host_staging.hpp"

namespace embshard::detail {

/// For tables that are all in host memory. Ids are resolved a block at a time, on the thread that uses them.
class cpu_engine final : public engine {
 public:
  cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options)
      : table_(table), kernels_(kernels), threads_(options.cpu.threads) {}

  lookup_result run(const lookup& request, const fetch_terms& /*terms*/) override {
    if (request.out.space != memory_space::host) refuse_gpu_work();
    for_each_band(request.bags.ids(), request.resolver, [&](const band& /*columns*/, const band_rows& rows) {
      reduce_band(kernels_, request, rows, threads_);
    });
    return {};
  }

  lookup_result copy(const encoded_lookup& request, const fetch_terms& /*terms*/) override {
    for_each_band(request.ids, request.resolver, [&](const band& columns, const band_rows& rows) {
      copy_band(request, rows.resolve, table_.format.code_bytes(rows.first_column), columns.size, threads_);
    });
    return {};
  }

 private:
  void for_each_band(index_span ids, const id_resolver& resolver,
                     function_ref<void(const band&, const band_rows&)> work) {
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
  }

  const snapshot& table_;
  const kernel_set& kernels_;
  executor_ref threads_;
};

/// For tables with rows in a storage. Bags are pooled as their rows come, while later reads are in flight.
class fetching_cpu_engine final : public engine {
 public:
  fetching_cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options)
      : table_(table),
        kernels_(kernels),
        threads_(options.cpu.threads),
        staging_(table, context_for(options), options.max_ids) {}

  lookup_result run(const lookup& request, const fetch_terms& terms) override {
    if (request.out.space != memory_space::host) refuse_gpu_work();
    if (terms.prefetched == nullptr && try_dense(request, terms.misses)) return {};
    const bag_batch& bags = request.bags;
    row_fetcher& fetcher = fetcher_for(bags.ids(), request.resolver, terms);
    const batch_guard guard(fetcher);
    const bag_cursor end{bags.size(), bags.ids().size()};
    for (bag_cursor first; first.bag < end.bag;) {
      bag_cursor next = seek(bags, first, std::min(first.bag + first.position + block_work, end.bag + end.position));
      if (fetcher.collect(next.position, terms.misses) == end.position) next = end;
      for_each_band(fetcher, [&](const band& /*columns*/, const band_rows& rows) {
        reduce_band(kernels_, request, rows, {first, next}, threads_);
      });
      first = next;
    }
    return fetcher.result();
  }

  lookup_result copy(const encoded_lookup& request, const fetch_terms& terms) override {
    row_fetcher& fetcher = fetcher_for(request.ids, request.resolver, terms);
    const batch_guard guard(fetcher);
    fetcher.collect(request.ids.size(), terms.misses);
    for_each_band(fetcher, [&](const band& columns, const band_rows& rows) {
      copy_band(request, rows.resolve, table_.format.code_bytes(rows.first_column), columns.size, threads_);
    });
    return fetcher.result();
  }

  lookup_result warm(index_span ids, const id_resolver& resolver) override {
    const warming_scope warming(staging_.context());
    staging_.submit(ids, resolver, false);
    const batch_guard guard(staging_.fetcher());
    staging_.fetcher().collect(ids.size(), {});
    return staging_.fetcher().result();
  }

  [[nodiscard]] std::optional<read_path> path() const override { return staging_.context().path; }

 private:
  /// Ids and bags that are pooled between two looks at the drive: some tens of microseconds, so that its queue lasts.
  static constexpr std::size_t block_work = 2048;

  /// Where nothing has to be fetched and the rows are evenly spaced, the kernel resolves the ids, as on the cpu tier.
  bool try_dense(const lookup& request, const miss_rules& misses) {
    staging_.fetcher().check_deadline(misses.until);
    const index_span ids = request.bags.ids();
    const std::optional<host_rows> rows =
        request.resolver.is_plain() ? staging_.fetcher().dense_view_for(ids) : std::nullopt;
    if (!rows) return false;
    const auto resolve = [&](std::size_t first, std::size_t count, row_ref* refs) {
      request.resolver.resolve(ids, first, count, refs, [&](std::uint64_t row) { return (*rows)[row]; });
      return refs;
    };
    reduce_band(kernels_, request, {0, table_.dim, resolve, &*rows}, threads_);
    return true;
  }

  row_fetcher& fetcher_for(index_span ids, const id_resolver& resolver, const fetch_terms& terms) {
    if (terms.prefetched != nullptr) return terms.prefetched->fetcher();
    staging_.submit(ids, resolver, true);
    return staging_.fetcher();
  }

  template <class Work>
  void for_each_band(const row_fetcher& fetcher, Work work) const {
    for (std::size_t index = 0; index < table_.bands.size(); ++index) {
      const band& columns = table_.bands[index];
      const row_ref* refs = fetcher.refs_of(index);
      const auto resolved = [refs](std::size_t first, std::size_t /*count*/, row_ref* /*scratch*/) {
        return refs + first;
      };
      work(columns, band_rows{columns.columns.begin, columns.columns.size(), resolved, nullptr});
    }
  }

  const snapshot& table_;
  const kernel_set& kernels_;
  executor_ref threads_;
  host_staging staging_;
};

}  // namespace embshard::detail
