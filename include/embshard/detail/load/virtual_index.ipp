// The definitions for virtual_index.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "embshard/detail/load/virtual_index.hpp"

namespace embshard::detail {

EMBSHARD_INLINE id_buckets::id_buckets(std::uint64_t ids, index_span counts, std::uint64_t rows)
    : id_count(ids), starts(1) {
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

EMBSHARD_INLINE virtual_index::virtual_index(const virtual_source& source, index_range rows)
    : buckets(source.buckets), map(read_map(source, rows)) {}

[[gnu::cold]] EMBSHARD_INLINE id_hash_map virtual_index::read_map(const virtual_source& source, index_range rows) {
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
      fail(errc::bad_id, "row ", row, " has id ", id, " of bucket ", bucket, ", but by the counts that bucket is rows ",
           to_string({buckets.starts[bucket], buckets.starts[bucket + 1]}));
    }
  }
  return {ids, numbers};
}

}  // namespace embshard::detail
