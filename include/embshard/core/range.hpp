// Half-open ranges of rows or columns.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "embshard/core/error.hpp"

namespace embshard {

/// The rows or columns from `begin` up to, and not including, `end`.
struct index_range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  /// Returns the number of indices. `end` must not be before `begin`.
  [[nodiscard]] constexpr std::uint64_t size() const { return end - begin; }
  /// Returns whether the range holds no index.
  [[nodiscard]] constexpr bool empty() const { return end <= begin; }
  /// Returns whether the range holds `index`.
  [[nodiscard]] constexpr bool contains(std::uint64_t index) const { return begin <= index && index < end; }
  /// The part that `other` covers too, which may be empty.
  [[nodiscard]] constexpr index_range within(index_range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  friend constexpr bool operator==(const index_range&, const index_range&) = default;
};

/// Returns a range as text, such as `[2, 5)`.
inline std::string to_string(index_range range) { return detail::concat("[", range.begin, ", ", range.end, ")"); }

}  // namespace embshard
