// Virtual tables: a large space of ids, of which few have a row.
//
// The rows that exist form an ordinary table, in the order of their buckets, on any tiers. A hash map in host memory
// leads from an id to its row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "embshard/core/id_map.hpp"
#include "embshard/core/range.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard {
namespace detail {

/// Id `i` is in bucket `i / (id_count / buckets)`.
struct id_buckets {
  std::uint64_t id_count = 0;
  std::vector<std::uint64_t> starts;  ///< The first row of each bucket, and the end.

  id_buckets(std::uint64_t ids, index_span counts, std::uint64_t rows) : id_count(ids), starts(1) {
    if (ids == 0 || ids > std::uint64_t{1} << 63 || counts.size() == 0 || ids % counts.size() != 0)
      fail(errc::invalid_argument, "a virtual table has 1 to 2^63 ids in buckets of one size, not ", ids, " in ",
           counts.size());
    for (std::size_t bucket = 0; bucket < counts.size(); ++bucket) {
      if (static_cast<std::uint64_t>(counts[bucket]) > rows - starts.back())
        fail(errc::size_mismatch, "bucket ", bucket, " counts ", counts[bucket], " rows, but ", rows - starts.back(),
             " are left");
      starts.push_back(starts.back() + static_cast<std::uint64_t>(counts[bucket]));
    }
    if (starts.back() != rows)
      fail(errc::size_mismatch, "the buckets count ", starts.back(), " rows, but there are ", rows);
  }

  [[nodiscard]] std::size_t count() const { return starts.size() - 1; }
  [[nodiscard]] std::uint64_t size() const { return id_count / count(); }
  /// For whole buckets.
  [[nodiscard]] index_range rows_of(index_range ids) const {
    return {starts[ids.begin / size()], starts[ids.end / size()]};
  }
};

struct virtual_source {
  id_buckets buckets;
  std::function<void(std::uint64_t first_row, std::span<std::int64_t> ids)> read;
};

/// The ids of some rows of a source, which it numbers from 0.
struct virtual_index {
  id_buckets buckets;
  id_hash_map map;

  virtual_index(const virtual_source& source, index_range rows)
      : buckets(source.buckets), map(read_map(source, rows)) {}

 private:
  [[gnu::cold]] static id_hash_map read_map(const virtual_source& source, index_range rows) {
    std::vector<std::int64_t> ids(rows.size()), numbers(rows.size());
    source.read(rows.begin, ids);
    std::iota(numbers.begin(), numbers.end(), 0);
    const id_buckets& buckets = source.buckets;
    for (std::uint64_t row = rows.begin; row < rows.end; ++row) {
      const std::int64_t id = ids[row - rows.begin];
      if (static_cast<std::uint64_t>(id) >= buckets.id_count)
        fail(errc::bad_id, "row ", row, " has id ", id, ", which is out of range [0, ", buckets.id_count, ")");
      const std::uint64_t bucket = static_cast<std::uint64_t>(id) / buckets.size();
      if (row < buckets.starts[bucket] || row >= buckets.starts[bucket + 1]) {
        fail(errc::bad_id, "row ", row, " has id ", id, " of bucket ", bucket,
             ", but by the counts that bucket is rows ",
             to_string({buckets.starts[bucket], buckets.starts[bucket + 1]}));
      }
    }
    return {ids, numbers};
  }
};

}  // namespace detail

/// A virtual table of `id_count` ids, up to 2^63, from TorchRec's three tensors: row `i` of `weight` has the id
/// `weight_id[i]`, the rows are in the order of their buckets, and `bucket` counts the rows of each.
/// Both are copied.
///
/// Its plan cuts ids, on whole buckets. Looking up an id that has no row is a miss, which `miss_rules` decides about.
inline matrix_source virtual_matrix(matrix_source weight, index_span weight_id, index_span bucket,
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
