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
namespace detail {

using engine_factory = std::unique_ptr<engine> (*)(const snapshot&, const reader_options&);

}  // namespace detail

/// Keeps one version of a table's rows alive, and makes readers of it. Cheap to copy, and safe to use from
/// many threads. It is no template and has no CUDA type, so a `.cpp` file can use a table built in a `.cu` file.
class lease {
 public:
  lease(std::shared_ptr<const detail::snapshot> table, detail::engine_factory make_engine)
      : table_(std::move(table)), make_engine_(make_engine) {}

  [[nodiscard]] const std::string& name() const { return table_->name; }
  /// Those that it stores.
  [[nodiscard]] std::uint64_t rows() const { return table_->rows; }
  /// Ids are valid below this. Only a virtual table has more ids than rows.
  [[nodiscard]] std::uint64_t id_count() const {
    return table_->ids != nullptr ? table_->ids->buckets.id_count : rows();
  }
  [[nodiscard]] bool is_virtual() const { return table_->ids != nullptr || table_->is_remote_and_virtual; }
  [[nodiscard]] std::size_t dim() const { return table_->dim; }
  [[nodiscard]] std::uint64_t version() const { return table_->version; }
  [[nodiscard]] const row_format& format() const { return table_->format; }
  /// Which rows and columns are on which tier.
  [[nodiscard]] const embshard::plan& plan() const { return table_->layout; }
  [[nodiscard]] std::string_view tier_name(std::size_t tier) const { return table_->tier_names.at(tier); }

  /// A reader that reduces on the GPU if a tier with rows names one, and otherwise on the CPU.
  [[nodiscard]] embshard::reader reader(const reader_options& options = {}) const {
    return reader_with(options, [&](const detail::snapshot& table) { return make_engine_(table, options); });
  }

  // The rest is for the library.

  [[nodiscard]] const detail::snapshot& loaded() const { return *table_; }

  [[nodiscard]] lease with(std::shared_ptr<const detail::snapshot> table) const {
    return {std::move(table), make_engine_};
  }

  [[nodiscard]] lease replica_for(const reader_options& options) const {
    const auto& others = table_->other_copies;
    for (const auto& copy : others) {
      if (options.device >= 0 && copy->device() == options.device && table_->device() != options.device)
        return with(copy);
    }
    const std::size_t copy =
        options.device >= 0 && table_->device() == options.device ? 0 : options.replica % (others.size() + 1);
    return copy == 0 ? *this : with(others[copy - 1]);
  }

  template <class MakeEngine>
  [[nodiscard]] embshard::reader reader_with(const reader_options& options, MakeEngine make_engine) const {
    const std::shared_ptr<const detail::snapshot> copy = replica_for(options).table_;
    return {copy, options, detail::naming_table(name(), [&] { return make_engine(*copy); })};
  }

 private:
  std::shared_ptr<const detail::snapshot> table_;
  detail::engine_factory make_engine_;
};

}  // namespace embshard
