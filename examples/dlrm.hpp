// The shape of MLPerf's DLRM-DCNv2 on Criteo 1TB: 26 tables of dim 128, and 214 ids a sample.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "embshard/core/keyed_batch.hpp"

namespace dlrm {

inline constexpr std::size_t tables = 26, dim = 128, ids_per_sample = 214;
inline constexpr std::uint64_t most_rows = 40'000'000;

inline constexpr std::array<std::uint64_t, tables> full_rows = {
    most_rows, 39060, 17295, 7424, 20265, 3,  7122,      1543,      63,        most_rows, 3067956, 405282, 10,
    2209,      11938, 155,   4,    976,   14, most_rows, most_rows, most_rows, 590152,    12973,   108,    36};
inline constexpr std::array<std::size_t, tables> bag_sizes = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                                              6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

inline std::string name_of(std::size_t table) { return "cat_" + std::to_string(table); }
/// In a model whose tables are cut off at `limit` rows.
inline std::uint64_t rows_of(std::size_t table, std::uint64_t limit) { return std::min(full_rows[table], limit); }

struct batch {
  std::size_t samples;
  std::vector<std::string> keys = {};
  std::vector<std::int64_t> ids = {}, offsets = {0};

  explicit batch(std::size_t size) : samples(size), ids(size * ids_per_sample) {
    for (std::size_t table = 0; table < tables; ++table) {
      keys.push_back(name_of(table));
      for (std::size_t sample = 0; sample < size; ++sample)
        offsets.push_back(offsets.back() + static_cast<std::int64_t>(bag_sizes[table]));
    }
  }

  /// `draw(table)` gives each id.
  template <class Draw>
  void fill(Draw draw) {
    auto next = ids.begin();
    for (std::size_t table = 0; table < tables; ++table)
      next = std::generate_n(next, samples * bag_sizes[table], [&] { return static_cast<std::int64_t>(draw(table)); });
  }

  [[nodiscard]] embshard::keyed_batch view() const { return {.keys = keys, .ids = ids, .offsets = offsets}; }
};

}  // namespace dlrm
