// Virtual tables: a large space of ids, of which few have a row.
//
// The rows that exist form an ordinary table, in the order of their buckets, on any tiers. A hash map in host memory
// leads from an id to its row.
#pragma once

#include <cstdint>

#include "embshard/core/id_map.hpp"
#include "embshard/core/range.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard {

/// A virtual table of `id_count` ids, up to 2^63, from TorchRec's three tensors: row `i` of `weight` has the id
/// `weight_id[i]`, the rows are in the order of their buckets, and `bucket` counts the rows of each.
/// Both are copied.
///
/// Its plan cuts ids, on whole buckets. Looking up an id that has no row is a miss, which `miss_rules` decides about.
matrix_source virtual_matrix(matrix_source weight, index_span weight_id, index_span bucket, std::uint64_t id_count);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/virtual_table.ipp"
#endif
