// A gather that leaves rows encoded.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "embshard/detail/cpu/strip.hpp"
#include "embshard/detail/cpu/tasks.hpp"
#include "embshard/detail/cpu/tile_rows.hpp"

namespace embshard::detail {

/// Copies one band of each id's row. `band` is its first strip, `size` is its own, and its codes start at
/// `code_offset`.
inline void copy_band(index_span ids, const row_slots& out, const strip& band, std::size_t code_offset, row_size size,
                      executor_ref threads) {
  const std::size_t positions = ids.size();
  const std::size_t lookahead = cpu_tuning::lookahead(size.total());
  const std::size_t tasks = task_count(positions, size.total(), threads);
  threads.run(tasks, [&](std::size_t task) {
    row_ref rows[cpu_tuning::block_positions];
    const std::size_t end = positions * (task + 1) / tasks;
    for (std::size_t first = positions * task / tasks; first < end; first += cpu_tuning::block_positions) {
      const std::size_t count = std::min(cpu_tuning::block_positions, end - first);
      band.resolve(ids, first, count, rows);
      for (std::size_t i = 0; i < count; ++i) {
        if (i + lookahead < count) {
          prefetch_bytes(address_of(rows[i + lookahead].codes), size.codes);
          prefetch_line(address_of(rows[i + lookahead].params));
        }
        std::byte* codes = out.codes_of(first + i) + code_offset;
        if (rows[i].is_live()) {
          copy_row(rows[i], size, codes, out.params_of(first + i));
        } else {
          clear_row(size, codes, out.params_of(first + i));
        }
      }
    }
  });
}

}  // namespace embshard::detail
