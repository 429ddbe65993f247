// Runs lookups on the CPU, for any plan over host memory and storages.
#pragma once

#include <algorithm>
#include <cstddef>

#include "embshard/detail/cpu/copy_rows.hpp"
#include "embshard/detail/engine/engine.hpp"
#include "embshard/detail/engine/host_staging.hpp"
#include "embshard/detail/engine/shard_index.hpp"

namespace embshard::detail {

/// For tables that are all in host memory. Ids are resolved a block at a time, on the thread that uses them.
class cpu_engine final : public engine {
 public:
  cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options,
             const reader_context& reader)
      : table_(table), reader_(reader), kernels_(kernels), threads_(options.cpu.threads), default_row_(options.memory) {
    for (const band& columns : table.bands) indices_.emplace_back(columns, table.rows);
    if (table.ids != nullptr) default_row_.reserve(table.format.size(table.dim).total());
  }

  lookup_result run(const lookup& request, const fetch_terms& terms) override {
    if (request.out.space != memory_space::host) refuse_gpu_work();
    for_each_band(
        request.bags.ids(), request.resolver, terms,
        [&, this](const band& /*columns*/, const band_rows& rows) { reduce_band(kernels_, request, rows, threads_); });
    return {};
  }

  lookup_result copy(const encoded_lookup& request, const fetch_terms& terms) override {
    for_each_band(request.ids, request.resolver, terms, [&, this](const band& columns, const band_rows& rows) {
      copy_band(request, rows.resolve, table_.format.code_bytes(rows.first_column), columns.size, threads_);
    });
    return {};
  }

  /// Asks for the first rows, so that the cache misses of several tables overlap.
  void start(index_span ids, const id_resolver& resolver) override {
    for (const band& columns : table_.bands) {
      if (!resolver.is_plain() || is_small(columns)) continue;
      for (std::size_t position = 0; position < std::min(ids.size(), cpu_tuning::lookahead(columns.size.total()) / 2);
           ++position) {
        const auto row = static_cast<std::uint64_t>(ids[position]);
        if (row >= table_.rows) continue;
        const slice& part = columns.slice_of(row);
        prefetch_bytes(address_of(part.access.rows[row - part.rows.begin].codes), columns.size.total());
      }
    }
  }

  [[nodiscard]] bool starts_early() const override { return !is_small(table_.bands[0]); }

 private:
  [[nodiscard]] bool is_small(const band& columns) const {
    return table_.rows * columns.size.total() <= cpu_tuning::cached_table_bytes;
  }

  void take_updated(const table_changes& updated, const band& columns, const id_resolver& resolver, index_span ids,
                    row_ref* refs) const {
    const std::size_t code_offset = table_.format.code_bytes(columns.columns.begin);
    const std::uint64_t plain_ids = resolver.is_plain() ? table_.rows : 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (!refs[i].is_live()) continue;
      const std::int64_t row = static_cast<std::uint64_t>(ids[i]) < plain_ids ? ids[i] : resolver.row_of(ids[i]);
      if (const row_ref found = updated.find(table_.first_row + static_cast<std::uint64_t>(row)); found.is_live())
        refs[i] = {found.codes + code_offset, found.params};
    }
  }

  void for_each_band(index_span ids, const id_resolver& resolver, const fetch_terms& terms,
                     function_ref<void(const band&, const band_rows&)> work) {
    const row_ref filler = terms.defaulted.empty()
                               ? row_ref::skip()
                               : encode_default_row(table_.format, terms.misses.default_row, default_row_.data());
    const table_changes* updated = reader_.updated_rows();
    for (const band& columns : table_.bands) {
      const shard_index& shards = indices_[static_cast<std::size_t>(&columns - table_.bands.data())];
      const auto resolve = [&, this](std::size_t first, std::size_t count, row_ref* refs) {
        shards.resolve(resolver, ids.subspan(first, count), refs);
        if (updated != nullptr) take_updated(*updated, columns, resolver, ids.subspan(first, count), refs);
        if (!filler.is_live()) return refs;
        for (const std::size_t position : terms.defaulted_in({first, first + count}))
          refs[position - first] = {filler.codes + table_.format.code_bytes(columns.columns.begin), filler.params};
        return refs;
      };
      const host_rows* only_shard =
          columns.slices.size() == 1 && updated == nullptr ? &columns.slices[0].access.rows : nullptr;
      work(columns, {columns.columns.begin, columns.columns.size(), resolve, only_shard});
    }
  }

  const snapshot& table_;
  const reader_context& reader_;
  const kernel_set& kernels_;
  executor_ref threads_;
  std::vector<shard_index> indices_;
  buffer<std::byte> default_row_;
};

/// For tables with rows in a storage. Bags are pooled as their rows come, while later reads are in flight.
class fetching_cpu_engine final : public engine {
 public:
  fetching_cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options,
                      const reader_context& reader)
      : table_(table),
        kernels_(kernels),
        threads_(options.cpu.threads),
        staging_(table, context_for(options, reader.shared_queue), reader, options.max_ids) {}

  lookup_result run(const lookup& request, const fetch_terms& terms) override {
    if (request.out.space != memory_space::host) refuse_gpu_work();
    if (terms.prefetched == nullptr && !is_started_ && try_dense(request, terms.misses)) return {};
    const bag_batch& bags = request.bags;
    row_fetcher& fetcher = fetcher_for(bags.ids(), request.resolver, terms);
    const batch_guard guard(fetcher);
    fetcher.use_default_row(terms.defaulted, terms.misses);
    const bag_cursor end{bags.size(), bags.ids().size()};
    for (bag_cursor first; first.bag < end.bag;) {
      bag_cursor next = seek(bags, first, std::min(first.bag + first.position + block_work, end.bag + end.position));
      if (fetcher.collect(next.position, terms.misses) == end.position) next = end;
      for_each_band(fetcher, [&, this](const band& /*columns*/, const band_rows& rows) {
        reduce_band(kernels_, request, rows, {first, next}, threads_);
      });
      first = next;
    }
    return fetcher.result();
  }

  lookup_result copy(const encoded_lookup& request, const fetch_terms& terms) override {
    row_fetcher& fetcher = fetcher_for(request.ids, request.resolver, terms);
    const batch_guard guard(fetcher);
    fetcher.use_default_row(terms.defaulted, terms.misses);
    fetcher.collect(request.ids.size(), terms.misses);
    for_each_band(fetcher, [&, this](const band& columns, const band_rows& rows) {
      copy_band(request, rows.resolve, table_.format.code_bytes(rows.first_column), columns.size, threads_);
    });
    return fetcher.result();
  }

  void start(index_span ids, const id_resolver& resolver) override {
    if (resolver.is_plain() && staging_.fetcher().dense_view_for(ids)) return;
    staging_.submit(ids, resolver, true);
    is_started_ = true;
    saw_bad_id_ = resolver.saw_bad_id();
  }

  [[nodiscard]] bool starts_early() const override { return true; }

  void cancel() noexcept override {
    is_started_ = false;
    staging_.fetcher().finish();
  }

  lookup_result warm(index_span ids, const id_resolver& resolver) override {
    const warming_scope warming(staging_.context());
    staging_.submit(ids, resolver, false);
    const batch_guard guard(staging_.fetcher());
    staging_.fetcher().collect(ids.size(), {});
    return staging_.fetcher().result();
  }

  [[nodiscard]] std::optional<read_path> path() const override { return staging_.context().state.path; }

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
    const index_range columns = table_.bands[0].columns;
    reduce_band(kernels_, request, {columns.begin, columns.size(), resolve, &*rows}, threads_);
    return true;
  }

  row_fetcher& fetcher_for(index_span ids, const id_resolver& resolver, const fetch_terms& terms) {
    if (terms.prefetched != nullptr) return terms.prefetched->fetcher();
    if (!std::exchange(is_started_, false)) {
      staging_.submit(ids, resolver, true);
    } else if (saw_bad_id_) {
      resolver.note_bad_id();
    }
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
  bool is_started_ = false, saw_bad_id_ = false;
};

}  // namespace embshard::detail
