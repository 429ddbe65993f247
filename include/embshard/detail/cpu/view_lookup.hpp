// Lookups in one array of rows, with the precision erased.
#pragma once

#include <cstddef>
#include <span>

#include "embshard/core/executor.hpp"
#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/detail/cpu/kernel_set.hpp"

namespace embshard::detail {

lookup_result look_up(const kernel_set& kernels, const host_rows& rows, std::size_t dim, const bag_batch& bags,
                      reduction op, const output_matrix& into, const id_rules& rules, const executor_ref& threads);

lookup_result copy_encoded(const host_rows& rows, row_size size, index_span ids, std::span<std::byte> out,
                           row_layout layout, const id_rules& rules, executor_ref threads);

void decode_all(const kernel_set& kernels, const host_rows& rows, std::size_t dim, const host_output& out,
                executor_ref threads);

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/cpu/view_lookup.ipp"
#endif
