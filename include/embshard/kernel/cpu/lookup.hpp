// Lookups on rows in the caller's memory. They allocate nothing, keep no state, and may run concurrently.
#pragma once

#include <cstddef>
#include <span>

#include "embshard/core/values.hpp"
#include "embshard/detail/cpu/kernels.hpp"
#include "embshard/detail/cpu/view_lookup.hpp"
#include "embshard/kernel/cpu/options.hpp"
#include "embshard/precision/table_view.hpp"

namespace embshard {

/// Pools each bag into one row of `out`, which is `[bags, dim]` and must not overlap an input.
/// Throws `error` for bad offsets or sizes before any work; after a bad id, `out` is unspecified.
template <precision P>
lookup_result pool(const table_view<P>& table, const bag_batch& bags, pooling mode, host_output out,
                   const id_rules& rules = {}, const cpu_options& options = {}) {
  return detail::look_up(detail::kernels_for<P>(options.instructions), table.rows(), table.dim(), bags,
                         detail::reduction_of(mode), out.matrix(), rules, options.threads);
}

/// Decodes the row of each id into `out`, which is `[ids, dim]`. Skipped ids give zeros. Errors as in `pool`.
template <precision P>
lookup_result gather(const table_view<P>& table, index_span ids, host_output out, const id_rules& rules = {},
                     const cpu_options& options = {}) {
  return detail::look_up(detail::kernels_for<P>(options.instructions), table.rows(), table.dim(),
                         bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules, options.threads);
}

/// Copies the row of each id into `out` as it is stored, for decoding elsewhere. `out` holds
/// `encoded_bytes<P>(ids.size(), dim, layout)`. Skipped ids give zero bytes, and padding is left as it was.
template <precision P>
lookup_result gather_encoded(const table_view<P>& table, index_span ids, std::span<std::byte> out,
                             row_layout layout = {}, const id_rules& rules = {}, const cpu_options& options = {}) {
  return detail::copy_encoded(table.rows(), detail::row_size_of<P>(table.dim()), ids, out, layout, rules,
                              options.threads);
}

}  // namespace embshard
