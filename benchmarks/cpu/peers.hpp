// FBGEMM's kernels and PyTorch's operators, from the installed torch package, on one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace bench {

/// Rows in PyTorch's layout.
struct packed_table {
  std::string precision;
  std::size_t dim;
  std::size_t row_bytes;
  std::span<std::byte> bytes;

  [[nodiscard]] std::size_t rows() const { return bytes.size() / row_bytes; }
};

struct sum_batch {
  std::span<std::int64_t> ids;
  std::span<std::int64_t> offsets;
  std::span<float> out;
  bool wants_output;  ///< PyTorch returns a tensor of its own, which is copied to `out` only to be checked.
};

struct contender {
  std::string name;
  std::function<void(const sum_batch&)> sum;
};

/// Adds AMD's zentorch to the peers.
void load_zentorch(const std::string& library);

std::vector<contender> peers_on(const packed_table& table);

/// Memory from PyTorch's allocator.
std::shared_ptr<std::byte> peer_memory(std::size_t bytes);

/// PyTorch's prepack of FP32 rows, in memory that it allocates.
std::shared_ptr<std::byte> peer_quantize(const std::string& precision, std::span<float> values, std::size_t dim);

}  // namespace bench
