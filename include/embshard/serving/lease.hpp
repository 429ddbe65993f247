// A share in a loaded table, with its policies erased.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "embshard/core/memory_ledger.hpp"
#include "embshard/precision/row_format.hpp"
#include "embshard/serving/reader.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard {

class lease;

namespace detail {

struct snapshot;
inline const std::shared_ptr<const snapshot>& snapshot_of(const lease& table);

}  // namespace detail

/// Keeps a table's rows alive, and makes readers of it. Cheap to copy, and safe to use from
/// many threads. It is no template and has no CUDA type, so a `.cpp` file can use a table built in a `.cu` file.
class lease {
 public:
  /// A lease comes from a `table` or a collection.
  explicit lease(std::shared_ptr<const detail::snapshot> table) : table_(std::move(table)) {}

  /// Returns the table's name, which is that of its source.
  [[nodiscard]] const std::string& name() const;
  /// Returns the number of rows that the table stores.
  [[nodiscard]] std::uint64_t rows() const;
  /// Returns the number of valid ids, which start at 0. Only a virtual table has more ids than rows. If it
  /// takes every 64-bit id, this is 2^64 - 1.
  [[nodiscard]] std::uint64_t id_count() const;
  /// Returns whether the table came from a `virtual_matrix`.
  [[nodiscard]] bool is_virtual() const;
  /// Returns the number of columns in a row.
  [[nodiscard]] std::size_t dim() const;

  /// Returns the table's precision, as plain data.
  [[nodiscard]] const row_format& format() const;
  /// Returns which rows and columns are on which tier.
  [[nodiscard]] const embshard::plan& plan() const;
  /// Returns the name of one of the table's tiers. Throws `std::out_of_range` for a tier that it lacks.
  [[nodiscard]] std::string_view tier_name(std::size_t tier) const;

  /// A reader that reduces on the GPU if a tier with rows names one, and otherwise on the CPU.
  [[nodiscard]] embshard::reader reader(const reader_options& options = {}) const;

  /// Returns the memory ledger that records the table's shards, its caches and its readers' scratch.
  [[nodiscard]] const memory_ledger& ledger() const;

 private:
  friend const std::shared_ptr<const detail::snapshot>& detail::snapshot_of(const lease& table);

  std::shared_ptr<const detail::snapshot> table_;
};

inline const std::shared_ptr<const detail::snapshot>& detail::snapshot_of(const lease& table) { return table.table_; }

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/lease.ipp"
#endif
