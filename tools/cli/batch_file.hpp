// The batch that `lookup` reads, and the result that it writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "embshard/detail/os/atomic_file.hpp"

namespace embshard::tools {

struct batch_file {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;
  std::vector<float> weights;
};

/// Ids of two dimensions are a bag a row. A gather needs no offsets, and takes no weights.
batch_file read_batch(const std::string& path, bool is_pooled);

/// Writes a safetensors file with the one FP32 tensor "output", whole or not at all.
void write_output(detail::atomic_file& file, std::span<const float> values, std::size_t dim);

}  // namespace embshard::tools
