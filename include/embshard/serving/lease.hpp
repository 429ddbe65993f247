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
  [[nodiscard]] std::uint64_t rows() const { return table_->rows; }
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

  template <class MakeEngine>
  [[nodiscard]] embshard::reader reader_with(const reader_options& options, MakeEngine make_engine) const {
    return {table_, options, detail::naming_table(name(), [&] { return make_engine(*table_); })};
  }

 private:
  std::shared_ptr<const detail::snapshot> table_;
  detail::engine_factory make_engine_;
};

}  // namespace embshard
