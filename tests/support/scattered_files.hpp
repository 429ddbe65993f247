// A table's bytes strewn over files, as some container might keep them.
#pragma once

#include "common/temporary_directory.hpp"
#include "support/back_ends.hpp"

namespace testing {

/// Pieces of random sizes, at random offsets and strides, in two files, with the parameters in the rows or apart.
template <class P>
es::matrix_source scattered(dice& random, const random_table<P>& table, const es::tools::temporary_directory& folder) {
  const es::row_size size = es::format_of<P>().size(table.dim);
  std::string files[2];
  const auto strew = [&](std::size_t from, std::size_t count) {
    std::vector<es::file_extent> extents;
    for (std::size_t row = 0; row < table.rows;) {
      const std::size_t file = random.below(2), rows = std::min(random.below(table.rows), table.rows - row);
      const std::size_t gap = random.pick<std::size_t>({0, 0, 1, 600});
      files[file].append(random.below(700), '?');
      extents.push_back({folder / std::to_string(file), files[file].size(), rows, gap == 0 ? 0 : count + gap});
      for (const std::size_t end = row + rows; row < end; ++row) {
        files[file].append(reinterpret_cast<const char*>(&table.packed[row * size.total() + from]), count);
        if (row + 1 != end) files[file].append(gap, '?');
      }
    }
    return extents;
  };
  const bool is_apart = size.params != 0 && random.one_in(2);
  const std::vector<es::file_extent> codes = strew(0, is_apart ? size.codes : size.total());
  const std::vector<es::file_extent> scales =
      is_apart ? strew(size.codes, size.params) : std::vector<es::file_extent>{};
  for (const std::size_t file : {0U, 1U}) write_file(folder / std::to_string(file), files[file]);
  return es::extent_matrix<P>("t", table.dim, codes, scales);
}

}  // namespace testing
