// The files that the tool reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "embshard/core/atomic_file.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard::tools {

/// The matrix in a safetensors, npy or table file. Without a `tensor`, that called "weight" or the only one.
matrix_source open_matrix(const std::string& path, const std::string& tensor);

struct batch_file {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;
  std::vector<float> weights;
};

/// A gather needs no offsets, and takes no weights.
batch_file read_batch(const std::string& path, bool is_pooled);

/// Writes a safetensors file with the one FP32 tensor "output", whole or not at all.
void write_output(detail::atomic_file& file, std::span<const float> values, std::size_t dim);

/// Throws if writing `output` would replace one of `inputs`.
void check_not_an_input(const std::string& output, std::initializer_list<std::string> inputs);

/// `text` with its control characters spelled out, so that a name from a file cannot break a line.
std::string printable(const std::string& text);

}  // namespace embshard::tools
