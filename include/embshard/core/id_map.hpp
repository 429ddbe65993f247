// Pruning: maps from a model's ids to the rows that were kept.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "embshard/core/batch.hpp"
#include "embshard/core/error.hpp"

namespace embshard {
namespace detail {

/// Fibonacci hashing into `2^(64 - shift)` slots.
EMBSHARD_HOST_DEVICE constexpr std::size_t hash_slot(std::uint64_t key, int shift) {
  return ((key ^ key >> 32) * 0x9e3779b97f4a7c15ULL) >> shift;
}

/// How many slots a short-lived hash table needs for `keys` keys.
inline std::size_t hash_slots_for(std::size_t keys) { return std::bit_ceil(keys + keys / 2 + 2); }

}  // namespace detail

/// The kept ids of a pruned table and their rows, for when an array over all ids would be mostly -1.
/// It is immutable, so any number of threads may use it.
class id_hash_map {
 public:
  /// `ids[i]` is stored in `rows[i]`. Throws if the sizes differ, or an id is negative or listed twice.
  id_hash_map(index_span ids, index_span rows)
      : slots_(std::bit_ceil(2 * ids.size() + 2)), shift_(std::countl_zero(slots_.size()) + 1) {
    if (ids.size() != rows.size()) {
      detail::fail(errc::size_mismatch, "the id map has ", ids.size(), " ids but ", rows.size(), " rows");
    }
    for (std::size_t i = 0; i < ids.size(); ++i) {
      entry& slot = slots_[slot_of(ids[i])];
      if (ids[i] < 0 || slot.id == ids[i]) {
        detail::fail(errc::invalid_argument, "id ", ids[i], " at position ", i, " of the id map is ",
                     ids[i] < 0 ? "negative" : "listed twice");
      }
      slot = {ids[i], rows[i]};
    }
  }

  /// The row of `id`, or -1 if it was pruned.
  [[nodiscard]] std::int64_t find(std::int64_t id) const { return slots_[slot_of(id)].row; }

  /// Calls `visit(id, row)` for each entry.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const entry& slot : slots_) {
      if (slot.id != -1) visit(slot.id, slot.row);
    }
  }

  void prefetch(std::int64_t id) const {
    __builtin_prefetch(&slots_[detail::hash_slot(static_cast<std::uint64_t>(id), shift_)]);
  }

  /// For a copy on a GPU: each slot's id and row, and the shift of `hash_slot`.
  [[nodiscard]] std::span<const std::byte> slots() const { return std::as_bytes(std::span(slots_)); }
  [[nodiscard]] int shift() const { return shift_; }

 private:
  struct entry {
    std::int64_t id = -1;
    std::int64_t row = -1;
  };

  [[nodiscard]] std::size_t slot_of(std::int64_t id) const {
    std::size_t slot = detail::hash_slot(static_cast<std::uint64_t>(id), shift_);
    while (slots_[slot].id != id && slots_[slot].id != -1) slot = (slot + 1) & (slots_.size() - 1);
    return slot;
  }

  std::vector<entry> slots_;
  int shift_;
};

/// A view of a table's pruning. A pruned id adds nothing, counts towards a mean and gathers zeros.
class id_map {
 public:
  /// No pruning: an id is its row.
  id_map() = default;

  /// Id `i` is stored in row `rows[i]`, or pruned if that is -1. Ids past the array are bad.
  template <class Range>
    requires std::convertible_to<const Range&, index_span>
  id_map(const Range& rows) : array_(rows), is_array_(true) {}

  /// Ids that `map` lacks are pruned. Negative ids are bad, and so are those from `id_count` on.
  id_map(const id_hash_map& map, std::uint64_t id_count = std::uint64_t{1} << 63)
      : hash_(&map), hashed_ids_(id_count) {}

  [[nodiscard]] bool is_identity() const { return !is_array_ && hash_ == nullptr; }

  /// How many ids are valid for a table of `rows` rows.
  [[nodiscard]] std::uint64_t id_count(std::uint64_t rows) const {
    return is_array_ ? array_.size() : hash_ != nullptr ? hashed_ids_ : rows;
  }

  /// The row of a valid id, or -1 if it was pruned.
  [[nodiscard]] std::int64_t row_of(std::int64_t id) const {
    return is_array_ ? array_[static_cast<std::size_t>(id)] : hash_ != nullptr ? hash_->find(id) : id;
  }

 private:
  index_span array_;
  const id_hash_map* hash_ = nullptr;
  std::uint64_t hashed_ids_ = 0;
  bool is_array_ = false;
};

}  // namespace embshard
