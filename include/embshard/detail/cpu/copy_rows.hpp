// A gather that leaves rows encoded.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "embshard/detail/cpu/reduce.hpp"

namespace embshard::detail {

/// Copies one band of each position's row. `size` is the band's, and its codes start at `code_offset`.
inline void copy_band(const encoded_lookup& request, block_resolver resolve, std::size_t code_offset, row_size size,
                      executor_ref threads) {
  const std::size_t positions = request.ids.size();
  const std::size_t lookahead = cpu_tuning::lookahead(size.total());
  const std::size_t tasks = task_count(positions, size.total(), threads);
  threads.run(tasks, [&](std::size_t task) {
    row_ref scratch[cpu_tuning::block_positions];
    const std::size_t end = positions * (task + 1) / tasks;
    for (std::size_t first = positions * task / tasks; first < end; first += cpu_tuning::block_positions) {
      const std::size_t count = std::min(cpu_tuning::block_positions, end - first);
      const row_ref* rows = resolve(first, count, scratch);
      for (std::size_t i = 0; i < count; ++i) {
        if (i + lookahead < count) {
          prefetch_bytes(address_of(rows[i + lookahead].codes), size.codes);
          prefetch_line(address_of(rows[i + lookahead].params));
        }
        std::byte* codes = request.out.codes_of(first + i) + code_offset;
        if (rows[i].is_live()) {
          copy_row(rows[i], size, codes, request.out.params_of(first + i));
        } else {
          std::memset(codes, 0, size.codes);
          std::memset(request.out.params_of(first + i), 0, size.params);
        }
      }
    }
  });
}

}  // namespace embshard::detail
