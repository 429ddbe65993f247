// The definitions for recipe_source.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "embshard/detail/load/recipe_source.hpp"
#include "embshard/detail/load/source_stamp.hpp"
#include "embshard/detail/os/random.hpp"

namespace embshard::detail {

EMBSHARD_INLINE std::uint64_t recipe_source::stamp_at_hand() {
  // Updates go on while a table moves, so the rows that are hashed now need not be those that the shard gets.
  if (stamp_ == 0 && recipe_.is_updated) stamp_ = stamp_of({system::random_word()});
  if (stamp_ == 0 && recipe_.files_stamp() != 0) stamp_ = stamp_with(recipe_.files_stamp());
  return stamp_;
}

EMBSHARD_INLINE std::uint64_t recipe_source::stamp() {
  if (stamp_at_hand() != 0) return stamp_;
  std::uint64_t rows = 0;
  read_through(recipe_.source, piece_.rows, [&](auto bytes) { rows = stamp_of({rows, stamp_of(bytes)}); });
  return stamp_ = stamp_with(rows);
}

EMBSHARD_INLINE bool recipe_source::all_of(function_ref<bool(std::uint64_t, const host_rows&)> holds) {
  const std::uint64_t step = (std::size_t{1} << 24) / recipe_.source.dim;
  const std::size_t code_offset = recipe_.format.code_bytes(piece_.columns.begin);
  bool all_hold = true;
  for (std::uint64_t start = piece_.rows.begin; all_hold && start < piece_.rows.end; start += step) {
    encode(recipe_.source, piece_.rows.within({start, start + step}),
           [&, this](std::uint64_t first, const host_rows& rows) {
             all_hold = all_hold && holds(first - piece_.rows.begin, rows.slice(0, rows.count, code_offset));
           });
  }
  if (!all_hold && recipe_.on_stale_shard) recipe_.on_stale_shard(piece_);
  return all_hold;
}

EMBSHARD_INLINE bool recipe_source::differs_from_files() {
  // A table that moves is read with its updates, which will lie over the files. It was compared when it was loaded.
  return !recipe_.is_updated && differs_from_stored(recipe_.source, piece_.rows);
}

EMBSHARD_INLINE void recipe_source::encode(const matrix_source& source, index_range rows, row_sink sink) const {
  encode_stream(source, rows, recipe_.format, recipe_.encoders, recipe_.loading.cpu.threads, sink);
}

EMBSHARD_INLINE std::uint64_t recipe_source::stamp_with(std::uint64_t of_rows) const {
  const std::string place = concat(recipe_.source.format.name, " ", recipe_.source.dim, " ", recipe_.format.name,
                                   to_string(piece_.rows), to_string(piece_.columns));
  return stamp_of({of_rows, stamp_of(std::as_bytes(std::span(place))), stamp_of_encoder()});
}

EMBSHARD_INLINE std::uint64_t recipe_source::stamp_of_encoder() const {
  if (recipe_.source.format.name == recipe_.format.name) return 0;
  std::uint64_t stamp = stamp_of(std::as_bytes(std::span(recipe_.quantizer)));
  const row_geometry geometry({}, recipe_.format.size(recipe_.source.dim), 1);
  std::vector<std::byte> bytes(geometry.bytes());
  for (const std::uint64_t row : sampled_rows(piece_.rows)) {
    encode(recipe_.source, {row, row + 1},
           [&](std::uint64_t /*first*/, const host_rows& rows) { geometry.store(rows, bytes.data()); });
    stamp = stamp_of({stamp, stamp_of(bytes)});
  }
  return stamp;
}

}  // namespace embshard::detail
