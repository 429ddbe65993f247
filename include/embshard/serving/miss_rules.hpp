// What a lookup does about rows that it cannot have: those that are not stored, and those that come too late.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "embshard/precision/row_format.hpp"
#include "embshard/storage/io_options.hpp"

namespace embshard {

/// What a lookup does about a row that it cannot get.
enum class on_miss : std::uint8_t {
  raise,  ///< Fail the batch.
  fill,   ///< Use the default row, and count the id in `lookup_result::missing`. It counts towards a mean.
};

/// How long a lookup waits for rows, and what it does about those that it does not get.
struct miss_rules {
  /// When to stop waiting for a storage. Pooling the rows that have come is not cut short.
  deadline until = no_deadline;
  on_miss late = on_miss::raise;   ///< Applies to rows that miss the deadline. The error is `errc::timed_out`.
  on_miss absent = on_miss::fill;  ///< Applies to ids that have no stored row. The error is `errc::not_found`.
  /// The row that missing ids get: `dim` values, which are rounded to the table's precision. Without them, a missing id
  /// adds nothing and gathers zeros.
  std::span<const float> default_row = {};
  /// If given, gets one entry for each id: 1 if its row was missing, and otherwise 0.
  std::span<std::uint8_t> mask = {};
};

namespace detail {

/// `bytes` has room for a row.
inline row_ref encode_default_row(const row_format& format, std::span<const float> values, std::byte* bytes) {
  const row_size size = format.size(values.size());
  std::fill_n(bytes, size.total(), std::byte{0});
  try {
    format.encode(values, bytes, bytes + size.codes);
  } catch (const error& cause) {
    fail(cause.code(), "the default row cannot be stored: ", cause.what());
  }
  return {bytes, bytes + size.codes};
}

/// Checks the rules, and clears their mask.
inline void begin_misses(const miss_rules& rules, std::size_t ids, std::size_t dim) {
  if (!rules.default_row.empty() && rules.default_row.size() != dim)
    fail(errc::size_mismatch, "the default row has ", rules.default_row.size(), " values, but the dim is ", dim);
  for (std::size_t column = 0; column < rules.default_row.size(); ++column) {
    if (!is_finite(rules.default_row[column]))
      fail(errc::bad_value, "column ", column, " of the default row is not finite");
  }
  if (rules.mask.empty()) return;
  if (rules.mask.size() != ids)
    fail(errc::size_mismatch, "the miss mask has ", rules.mask.size(), " entries for ", ids, " ids");
  std::fill(rules.mask.begin(), rules.mask.end(), 0);
}

}  // namespace detail
}  // namespace embshard
