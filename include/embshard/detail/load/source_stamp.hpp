// Numbers that are the same only while a source's rows are. Equal rows may get different ones, as a copied file does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "embshard/core/range.hpp"
#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/base/stamps.hpp"
#include "embshard/detail/storage/stored_rows.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard::detail {

/// Null unless it is a database, which has no `read`.
inline const key_listing* listing_of(const matrix_source& source) {
  return source.read || source.stored == nullptr ? nullptr : source.stored->keys.get();
}

/// Reads no row. 0 unless they come from a database, or from files whose times will show a change. Take it before
/// the rows are read.
std::uint64_t stamp_of_files(const matrix_source& source);

/// Passes `rows` on as the source has them, a MiB at a time.
void read_through(const matrix_source& source, index_range rows, function_ref<void(std::span<const std::byte>)> take);

/// Whether `read` is seen to give other bytes for `rows` than a tier would find through `stored`. It calls `read` only
/// if that is not the library's own, and only for some of the rows.
bool differs_from_stored(const matrix_source& source, index_range rows);

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/load/source_stamp.ipp"
#endif
