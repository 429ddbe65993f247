// Reading a whole source, and writing the files that sources come from.
#pragma once

#include "embshard/serving/matrix_source.hpp"
#include "support/checks.hpp"

namespace testing {

inline floats values_of(const es::matrix_source& source, std::uint64_t first_row = 0) {
  const es::row_size size = source.format.size(source.dim);
  const std::size_t rows = source.rows - first_row;
  bytes stored(rows * size.total());
  source.read(first_row, stored);
  floats values(rows * source.dim);
  for (std::size_t row = 0; row < rows; ++row) {
    const std::byte* codes = &stored[row * size.total()];
    source.format.decode({codes, codes + size.codes}, std::span(values).subspan(row * source.dim, source.dim));
  }
  return values;
}

inline std::string safetensors_bytes(const std::string& header, const std::string& data) {
  return raw(std::vector<std::uint64_t>{header.size()}) + header + data;
}

}  // namespace testing
