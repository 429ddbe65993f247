// The ids of a virtual table: their buckets, and the map that leads to their rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "embshard/core/id_map.hpp"
#include "embshard/core/range.hpp"

namespace embshard::detail {

/// Id `i` is in bucket `i / (id_count / buckets)`.
struct id_buckets {
  std::uint64_t id_count = 0;
  std::vector<std::uint64_t> starts;  ///< The first row of each bucket, and the end.

  id_buckets(std::uint64_t ids, index_span counts, std::uint64_t rows);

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

  virtual_index(const virtual_source& source, index_range rows);

 private:
  static id_hash_map read_map(const virtual_source& source, index_range rows);
};

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/load/virtual_index.ipp"
#endif
