// What a shard is told of its rows in a source, for storages that keep them from one run to the next.
#pragma once

#include <cstdint>

#include "embshard/detail/load/encode_stream.hpp"
#include "embshard/detail/load/table_recipe.hpp"
#include "embshard/detail/storage/shard_source.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard::detail {

/// For a source that can be read.
class recipe_source final : public shard_source {
 public:
  recipe_source(const table_recipe& recipe, const shard& piece) : recipe_(recipe), piece_(piece) {}

  std::uint64_t stamp_at_hand() override;
  std::uint64_t stamp() override;
  bool all_of(function_ref<bool(std::uint64_t, const host_rows&)> holds) override;
  bool differs_from_files() override;

 private:
  void encode(const matrix_source& source, index_range rows, row_sink sink) const;
  [[nodiscard]] std::uint64_t stamp_with(std::uint64_t of_rows) const;
  /// Several types may share a precision's name, and the code of one may change. A few rows show the latter.
  [[nodiscard]] std::uint64_t stamp_of_encoder() const;

  const table_recipe& recipe_;
  shard piece_;
  std::uint64_t stamp_ = 0;
};

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/load/recipe_source.ipp"
#endif
