// The limit that memory sets: a loop that touches the same cache lines as a lookup, and computes nothing.
#pragma once

#include <cstddef>
#include <cstring>

#include "cpu/peers.hpp"

namespace bench {

/// `Lines` is the row's size in cache lines, rounded up, so that the loops over it unroll; or 0 for any size.
template <std::size_t Lines>
void touch_rows(const packed_table& table, std::size_t ahead, const sum_batch& batch) {
  const std::byte* rows = table.bytes.data();
  const std::int64_t* ids = batch.ids.data();
  const std::size_t size = table.row_bytes;
  const std::size_t lines = Lines != 0 ? Lines : (size + 63) / 64;
  const std::size_t prefetch_end = ahead != 0 && ahead < batch.ids.size() ? batch.ids.size() - ahead : 0;
  const auto each_line = [&](std::size_t position, auto touch) {
    const std::byte* row = rows + static_cast<std::size_t>(ids[position]) * size;
#pragma GCC unroll 16
    for (std::size_t line = 0; line < lines; ++line) touch(row + 64 * line);
    touch(row + size - 1);
  };
  const auto prefetch = [](const std::byte* at) {
    __builtin_prefetch(at);
    asm volatile("");  // Or GCC drops a function that only prefetches.
  };
  for (std::size_t position = 0; prefetch_end != 0 && position < ahead; ++position) each_line(position, prefetch);
  for (std::size_t bag = 0, position = 0; bag + 1 < batch.offsets.size(); ++bag) {
    std::byte seen{};
    for (const auto end = static_cast<std::size_t>(batch.offsets[bag + 1]); position < end; ++position) {
      if (position < prefetch_end) each_line(position + ahead, prefetch);
      each_line(position, [&](const std::byte* at) { seen ^= *at; });
    }
    std::memset(&batch.out[bag * table.dim], static_cast<int>(seen), table.dim * sizeof(float));
  }
}

/// Reads a byte of every cache line of every row, and writes the output. `ahead` is a prefetch distance.
template <std::size_t Lines = 16>
contender touching(const packed_table& table, std::size_t ahead) {
  if constexpr (Lines != 0) {
    if ((table.row_bytes + 63) / 64 != Lines) return touching<Lines - 1>(table, ahead);
  }
  return {"limit", [=](const sum_batch& batch) { touch_rows<Lines>(table, ahead, batch); }};
}

}  // namespace bench
