// A share in a loaded table, with its policies erased.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "embshard/serving/reader.hpp"

namespace embshard {

class lease;

namespace detail {

inline const std::shared_ptr<const snapshot>& snapshot_of(const lease& table);

}  // namespace detail

/// Keeps a table's rows alive, and makes readers of it. Cheap to copy, and safe to use from
/// many threads. It is no template and has no CUDA type, so a `.cpp` file can use a table built in a `.cu` file.
class lease {
 public:
  /// Made by a table or a collection.
  explicit lease(std::shared_ptr<const detail::snapshot> table) : table_(std::move(table)) {}

  /// That of its source.
  [[nodiscard]] const std::string& name() const { return table_->name; }
  /// Those that it stores.
  [[nodiscard]] std::uint64_t rows() const { return table_->rows; }
  /// Ids are valid below this. Only a virtual table has more ids than rows.
  [[nodiscard]] std::uint64_t id_count() const {
    return table_->ids != nullptr ? table_->ids->buckets.id_count : rows();
  }
  /// Whether it came from a `virtual_matrix`.
  [[nodiscard]] bool is_virtual() const { return table_->ids != nullptr || table_->is_remote_and_virtual; }
  /// The columns of a row.
  [[nodiscard]] std::size_t dim() const { return table_->dim; }

  /// Its precision.
  [[nodiscard]] const row_format& format() const { return table_->format; }
  /// Which rows and columns are on which tier.
  [[nodiscard]] const embshard::plan& plan() const { return table_->layout; }
  /// Throws `std::out_of_range` for a tier that it lacks.
  [[nodiscard]] std::string_view tier_name(std::size_t tier) const { return table_->tier_names.at(tier); }

  /// A reader that reduces on the GPU if a tier with rows names one, and otherwise on the CPU.
  [[nodiscard]] embshard::reader reader(const reader_options& options = {}) const {
    return embshard::reader(
        std::make_unique<detail::table_follower>(std::make_unique<detail::table_reader>(table_, options)));
  }

  /// Has its shards, its caches and its readers' scratch.
  [[nodiscard]] const memory_ledger& ledger() const { return table_->ledger; }

 private:
  friend const std::shared_ptr<const detail::snapshot>& detail::snapshot_of(const lease& table);

  std::shared_ptr<const detail::snapshot> table_;
};

inline const std::shared_ptr<const detail::snapshot>& detail::snapshot_of(const lease& table) { return table.table_; }

}  // namespace embshard
