// Checks that a plan covers its table, and takes it apart into copies and bands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "embshard/sharding/plan.hpp"

namespace embshard::detail {

std::size_t replica_count(const plan& layout);

/// The shards of one copy. It checks those of all.
plan copy_of(const plan& layout, const table_shape& shape, std::size_t replica);

/// The shards of `layout` that reach into `columns`, trimmed to them and in row order.
std::vector<shard> checked_band(const plan& layout, index_range columns, std::uint64_t rows);

/// Every column at which a shard starts or ends, in order.
std::vector<std::uint64_t> column_cuts(const plan& layout, const table_shape& shape);

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/planner/plan_checks.ipp"
#endif
