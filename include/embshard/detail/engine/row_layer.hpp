// Updated rows that readers take in place of those in the shards, until they have been written there.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "embshard/core/id_map.hpp"
#include "embshard/core/rows.hpp"
#include "embshard/detail/load/id_index.hpp"

namespace embshard::detail {

/// Whole rows by their numbers. It is filled by one thread, and never changes once readers can see it.
class row_layer {
 public:
  row_layer(std::size_t capacity, row_size size, std::pmr::memory_resource* memory)
      : size_(size),
        filter_words_(filter_words_for(capacity)),
        numbers_(capacity, memory),
        filter_(memory),
        bytes_(memory) {
    filter_.reserve(filter_words_);
    std::fill_n(filter_.data(), filter_words_, 0);
    bytes_.reserve(capacity * size.total());
  }

  static std::size_t bytes_for(std::size_t rows, row_size size) {
    return sizeof(row_layer) + rows * (size.total() + sizeof(std::uint64_t)) +
           hash_slots_for(rows) * sizeof(std::uint32_t) + filter_words_for(rows) * sizeof(std::uint64_t);
  }

  /// Replaces an earlier row of that number.
  void put(std::uint64_t row, row_ref value) {
    const std::int64_t found = may_hold(row) ? numbers_.find(row) : -1;
    std::byte* codes = &bytes_[(found >= 0 ? static_cast<std::size_t>(found) : numbers_.add(row)) * size_.total()];
    copy_row(value, size_, codes, codes + size_.codes);
    filter_[bit_of(row) / 64] |= std::uint64_t{1} << bit_of(row) % 64;
  }

  void put_all(const row_layer& other) {
    for (std::size_t i = 0; i < other.rows().size(); ++i) put(other.rows()[i], other.values()[i]);
  }

  /// A skip if it lacks the row.
  [[nodiscard]] row_ref find(std::uint64_t row) const {
    const std::int64_t found = may_hold(row) ? numbers_.find(row) : -1;
    if (found < 0) return row_ref::skip();
    const std::byte* codes = &bytes_[static_cast<std::size_t>(found) * size_.total()];
    return {codes, codes + size_.codes};
  }

  // These are for the updater.

  [[nodiscard]] std::span<const std::uint64_t> rows() const { return numbers_.ids(); }
  [[nodiscard]] host_rows values() const { return row_geometry({}, size_, rows().size()).view(bytes_.data()); }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.data(), rows().size() * size_.total()}; }
  [[nodiscard]] std::size_t footprint() const { return bytes_for(rows().size() + numbers_.room(), size_); }

  std::uint64_t version = 0;  ///< The first that has all of it.

 private:
  /// Most ids are not in a layer. With 16 bits a row, few get past a filter that stays in the processor's cache.
  static std::size_t filter_words_for(std::size_t rows) { return std::bit_ceil(rows / 4 + 1); }
  [[nodiscard]] std::size_t bit_of(std::uint64_t row) const {
    return hash_slot(row, std::countl_zero(filter_words_ * 64) + 1);
  }
  [[nodiscard]] bool may_hold(std::uint64_t row) const {
    return (filter_[bit_of(row) / 64] >> bit_of(row) % 64 & 1) != 0;
  }

  row_size size_;
  std::size_t filter_words_;
  id_numbers numbers_;
  buffer<std::uint64_t> filter_;
  buffer<std::byte> bytes_;
};

/// What one version of a table has that its shards may not have yet.
struct table_changes {
  std::vector<std::shared_ptr<const row_layer>> layers = {};  ///< The newest last.
  added_ids added = {};
  std::shared_ptr<const id_index> map = {};  ///< Of a virtual table.

  [[nodiscard]] bool has_ids() const { return added.count != 0; }
  /// The row that the layers give an id, if they have changed it.
  [[nodiscard]] std::optional<std::int64_t> row_of(std::int64_t id) const {
    const std::int64_t row = added.find(id);
    return row >= 0 ? std::optional(row) : std::nullopt;
  }

  /// Calls `visit(id, row)` for each id of this version.
  template <class Visit>
  void for_each_id(const id_index& beneath, Visit visit) const {
    beneath.for_each(visit);
    for (std::int64_t i = 0; i < added.count; ++i)
      visit(static_cast<std::int64_t>(added.numbers->ids()[static_cast<std::size_t>(i)]),
            static_cast<std::uint64_t>(added.first_row + i));
  }

  [[nodiscard]] row_ref find(std::uint64_t row) const {
    for (std::size_t i = layers.size(); i-- > 0;) {
      if (const row_ref found = layers[i]->find(row); found.is_live()) return found;
    }
    return row_ref::skip();
  }
};

}  // namespace embshard::detail
