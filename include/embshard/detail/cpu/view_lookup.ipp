// The definitions for view_lookup.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "embshard/detail/cpu/copy_rows.hpp"
#include "embshard/detail/cpu/reduce.hpp"
#include "embshard/detail/cpu/view_lookup.hpp"

namespace embshard::detail {

/// Resolves positions of `ids` to the rows of one shard that holds them all.
struct shard_resolver {
  const host_rows& rows;
  index_span ids;
  const id_resolver& resolver;

  const row_ref* operator()(std::size_t first, std::size_t count, row_ref* refs) const {
    resolver.resolve(ids, first, count, refs, [shard = rows](std::uint64_t row) { return shard[row]; });
    return refs;
  }
};

EMBSHARD_INLINE lookup_result look_up(const kernel_set& kernels, const host_rows& rows, std::size_t dim,
                                      const bag_batch& bags, reduction op, const host_output& out,
                                      const id_rules& rules, const executor_ref& threads) {
  const lookup request(bags, op, out.matrix(), rules, rows.count, dim);
  const shard_resolver resolve{rows, bags.ids(), request.resolver};
  reduce_band(kernels, request, {0, dim, resolve, &rows}, threads);
  return {.bad_ids = request.resolver.report_bad_ids(bags.ids())};
}

EMBSHARD_INLINE lookup_result copy_encoded(const host_rows& rows, row_size size, index_span ids,
                                           std::span<std::byte> out, row_layout layout, const id_rules& rules,
                                           executor_ref threads) {
  const encoded_lookup request(ids, out, layout, rules, rows.count, size);
  copy_band(request, shard_resolver{rows, ids, request.resolver}, 0, size, threads);
  return {.bad_ids = request.resolver.report_bad_ids(ids)};
}

EMBSHARD_INLINE void decode_all(const kernel_set& kernels, const host_rows& rows, std::size_t dim,
                                const host_output& out, executor_ref threads) {
  const output_matrix whole = checked_output(out.matrix(), rows.count, dim);
  // A gather of ids 0, 1, 2 and so on, from one slice of the table after another.
  static constexpr auto ids = [] {
    std::array<std::int64_t, cpu_tuning::block_bags> ascending{};
    std::iota(ascending.begin(), ascending.end(), 0);
    return ascending;
  }();
  const std::size_t tasks = task_count(rows.count, dim, threads);
  threads.run(tasks, [&](std::size_t task) {
    const std::uint64_t end = rows.count * (task + 1) / tasks;
    for (std::uint64_t first = rows.count * task / tasks; first < end; first += ids.size()) {
      const host_rows slice = rows.slice(first, std::min<std::uint64_t>(ids.size(), end - first));
      output_matrix part = whole;
      part.data = whole.at(first, 0);
      const lookup request(bag_batch::fixed(std::span(ids).first(slice.count), 1), reduction::gather, part, {},
                           slice.count, dim);
      const shard_resolver resolve{slice, request.bags.ids(), request.resolver};
      reduce_band(kernels, request, {0, dim, resolve, &slice}, {});
    }
  });
}

}  // namespace embshard::detail
