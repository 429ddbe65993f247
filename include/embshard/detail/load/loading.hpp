// From a source and a plan to a snapshot.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "embshard/detail/load/table_recipe.hpp"

namespace embshard::detail {

/// The shards of one copy, by band, once the plan has been checked. None is empty.
std::vector<std::pair<index_range, std::vector<shard>>> checked_bands(const plan& layout, const table_shape& shape,
                                                                      std::size_t replica);

/// Encodes each such row once, and deals its bytes out. No shard is sealed before every row has been accepted.
void fill_bands(snapshot& table, const matrix_source& source, const encoder_set& encoders, executor_ref threads);

/// The first copy, which holds the others. `only` picks one alone.
std::shared_ptr<const snapshot> load_table(const table_recipe& recipe, const plan& layout,
                                           std::optional<std::size_t> only = {});

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/load/loading.ipp"
#endif
