// What is known of a table before its shards are made. loading.ipp has the definitions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "embshard/detail/cpu/kernel_set.hpp"
#include "embshard/detail/load/snapshot.hpp"
#include "embshard/serving/load_options.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard::detail {

using shard_factory = std::function<std::unique_ptr<any_shard>(const shard& piece, const shard_info& info)>;

/// A table with more rows is a space of keys, of which its storage has few.
inline constexpr std::uint64_t most_dense_rows = std::uint64_t{1} << 36;

/// Tells apart the types that write one precision in different ways.
template <class P>
std::string_view type_name_of() {
  return __PRETTY_FUNCTION__;
}

/// What a table's policies come to.
struct table_recipe {
  const matrix_source& source;
  row_format format;
  encoder_set encoders;
  std::string_view quantizer;  ///< From `type_name_of`.
  std::vector<std::string_view> tier_names;
  shard_factory make_shard;
  table_kernels kernels;
  const load_options& loading;
  memory_limits limits = {};
  bool is_updated = false, is_replacement = false;  ///< As in `shard_info`.
  const matrix_source* paced = nullptr;  ///< If set, the same rows at a limited rate, which shards are filled from.
  /// If set, it is told of a stored shard that has other rows than the source, before that is written anew.
  std::function<void(const shard&)> on_stale_shard = {};
  std::vector<bool> is_storage = {};  ///< By tier. Only a collection has it.
  mutable std::optional<std::uint64_t> known_files_stamp = {};

  /// `stamp_of_files`, taken once for all shards.
  [[nodiscard]] std::uint64_t files_stamp() const;

  /// If a virtual table has buckets, the rows of its shape are its ids.
  [[nodiscard]] table_shape shape() const;

  [[nodiscard]] snapshot blank(const plan& layout) const;

  [[nodiscard]] band band_of(index_range columns) const;

  /// Adds an empty shard for `piece`, whose columns are the band's.
  void add_slice(band& columns, const shard& piece, double tier_share) const;

  /// The map of some rows of a virtual table.
  [[nodiscard]] std::shared_ptr<const virtual_index> index_of(index_range rows) const;
};

}  // namespace embshard::detail
