// The definitions for virtual_table.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/serving/virtual_table.hpp"

namespace embshard {

EMBSHARD_INLINE matrix_source virtual_matrix(matrix_source weight, index_span weight_id, index_span bucket,
                                             std::uint64_t id_count) {
  detail::naming_table(weight.name, [&] {
    if (weight_id.size() != weight.rows)
      detail::fail(errc::size_mismatch, "there are ", weight_id.size(), " ids for ", weight.rows, " rows");
    std::vector<std::int64_t> kept(weight_id.size());
    for (std::size_t row = 0; row < kept.size(); ++row) kept[row] = weight_id[row];
    auto read = [kept = std::move(kept)](std::uint64_t first, std::span<std::int64_t> ids) {
      std::copy_n(kept.data() + first, ids.size(), ids.begin());
    };
    weight.ids = std::make_shared<detail::virtual_source>(
        detail::virtual_source{{id_count, bucket, weight.rows}, std::move(read)});
  });
  return weight;
}

}  // namespace embshard
