// Runs an encoder over plain rows, on any number of threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/core/executor.hpp"
#include "embshard/detail/cpu/kernel_set.hpp"

namespace embshard::detail {

/// Plain rows that lie one after another.
struct plain_rows {
  const std::byte* data;
  element_type type;
  std::size_t count;
  std::size_t dim;
  std::uint64_t first_number = 0;  ///< What errors call the first of them.
};

/// Encodes `rows` into `out`. Of several bad rows, the first is reported, whatever the threads.
void encode_rows(const encoder_set& encoders, const plain_rows& rows, row_size size, const row_slots& out,
                 executor_ref threads);

inline std::size_t whole_plain_rows(std::size_t values, std::size_t dim) {
  check_dim(dim);
  if (values % dim != 0) fail(errc::size_mismatch, values, " values are not whole rows of dim ", dim);
  return values / dim;
}

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/cpu/encode_rows.ipp"
#endif
