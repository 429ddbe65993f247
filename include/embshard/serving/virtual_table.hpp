// Virtual tables: a large space of ids, of which few have a row.
//
// The rows that exist form an ordinary table, on any tiers. A hash map in host memory leads from an id to its row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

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

/// A virtual table whose ids are any 64-bit values: row `i` of `weight` has the id `ids[i]`, in any order. The ids are
/// copied. An unsigned id from 2^63 on is the same id as the negative one with its bits.
///
/// Rows whose entry is `no_id` have no id, and a live collection gives them to new ids first. Its plan cuts rows.
matrix_source virtual_matrix(matrix_source weight, index_span ids, std::optional<std::int64_t> no_id = {});

/// A virtual table over any 64-bit ids that has no rows yet, for a live collection to fill. Its precision is FP32,
/// unless its `table_config` names another.
matrix_source empty_virtual_matrix(std::string name, std::size_t dim);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/virtual_table.ipp"
#endif
