// The definitions for lease.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "embshard/detail/engine/model_reader.hpp"
#include "embshard/serving/lease.hpp"

namespace embshard {

EMBSHARD_INLINE const std::string& lease::name() const { return table_->name; }

EMBSHARD_INLINE std::uint64_t lease::rows() const { return table_->rows; }

EMBSHARD_INLINE std::uint64_t lease::id_count() const {
  return table_->ids != nullptr ? table_->ids->space.id_count() : rows();
}

EMBSHARD_INLINE bool lease::is_virtual() const { return table_->is_virtual(); }

EMBSHARD_INLINE std::size_t lease::dim() const { return table_->dim; }

EMBSHARD_INLINE const row_format& lease::format() const { return table_->format; }

EMBSHARD_INLINE const embshard::plan& lease::plan() const { return table_->layout; }

EMBSHARD_INLINE std::string_view lease::tier_name(std::size_t tier) const { return table_->tier_names.at(tier); }

EMBSHARD_INLINE embshard::reader lease::reader(const reader_options& options) const {
  return embshard::reader(
      std::make_unique<detail::model_reader>(detail::features_of_table(table_), detail::staging_options{options}));
}

EMBSHARD_INLINE const memory_ledger& lease::ledger() const { return table_->ledger; }

}  // namespace embshard
