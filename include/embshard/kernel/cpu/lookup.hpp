// Lookups on rows in the caller's memory. They allocate nothing, keep no state, and may run concurrently.
#pragma once

#include <cstddef>

#include "embshard/kernel/cpu/copy_rows.hpp"
#include "embshard/kernel/cpu/options.hpp"
#include "embshard/kernel/cpu/reduce.hpp"
#include "embshard/kernel/cpu/targets.hpp"
#include "embshard/precision/table_view.hpp"

namespace embshard {
namespace detail {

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

template <class P>
lookup_result look_up(const table_view<P>& table, const bag_batch& bags, reduction op, host_output out,
                      const id_rules& rules, const cpu_options& options) {
  const lookup request(bags, op, out.matrix(), rules, table.rows().count, table.dim());
  const shard_resolver resolve{table.rows(), bags.ids(), request.resolver};
  reduce_band(kernels_for<P>(options.instructions), request, {0, table.dim(), resolve, &table.rows()}, options.threads);
  return {.bad_ids = request.resolver.settle(bags.ids())};
}

}  // namespace detail

/// Pools each bag into one row of `out`, which is `[bags, dim]` and must not overlap an input.
/// Throws `error` for bad offsets or sizes before any work; after a bad id, `out` is unspecified.
template <precision P>
lookup_result pool(const table_view<P>& table, const bag_batch& bags, pooling mode, host_output out,
                   const id_rules& rules = {}, const cpu_options& options = {}) {
  return detail::look_up(table, bags, detail::reduction_of(mode), out, rules, options);
}

/// Decodes the row of each id into `out`, which is `[ids, dim]`. Skipped ids give zeros. Errors as in `pool`.
template <precision P>
lookup_result gather(const table_view<P>& table, index_span ids, host_output out, const id_rules& rules = {},
                     const cpu_options& options = {}) {
  return detail::look_up(table, bag_batch::fixed(ids, 1), detail::reduction::gather, out, rules, options);
}

/// Copies the row of each id into `out` as it is stored, for decoding elsewhere. `out` holds
/// `encoded_bytes<P>(ids.size(), dim, layout)`. Skipped ids give zero bytes, and padding is left as it was.
template <precision P>
lookup_result gather_encoded(const table_view<P>& table, index_span ids, std::span<std::byte> out,
                             row_layout layout = {}, const id_rules& rules = {}, const cpu_options& options = {}) {
  const row_size size = detail::row_size_of<P>(table.dim());
  const detail::encoded_lookup request(ids, out, layout, rules, table.rows().count, size);
  detail::copy_band(request, detail::shard_resolver{table.rows(), ids, request.resolver}, 0, size, options.threads);
  return {.bad_ids = request.resolver.settle(ids)};
}

}  // namespace embshard
