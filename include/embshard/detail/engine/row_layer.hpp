// Updated rows and ids, which readers take in place of those in the shards and the map until they have been written
// there.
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

#include "embshard/core/rows.hpp"
#include "embshard/detail/base/id_numbers.hpp"
#include "embshard/detail/load/id_index.hpp"

namespace embshard::detail {

/// Whole rows by their numbers, and the new rows of some ids of a virtual table. It is filled by one thread, and never
/// changes once readers can see it.
class row_layer {
 public:
  row_layer(std::size_t capacity, row_size size, std::pmr::memory_resource* memory, std::size_t id_capacity = 0)
      : size_(size),
        filter_words_(filter_words_for(capacity)),
        numbers_(capacity, memory),
        filter_(memory),
        bytes_(memory),
        rows_of_ids_(memory) {
    filter_.reserve(filter_words_);
    std::fill_n(filter_.data(), filter_words_, 0);
    bytes_.reserve(capacity * size.total());
    if (id_capacity != 0) ids_.emplace(id_capacity, memory), rows_of_ids_.reserve(id_capacity);
  }

  static std::size_t bytes_for(std::size_t rows, row_size size, std::size_t ids = 0) {
    return sizeof(row_layer) +
           (ids == 0 ? 0 : ids * sizeof(std::int64_t) + (ids + hash_slots_for(ids)) * sizeof(std::uint32_t)) +
           rows * (size.total() + sizeof(std::uint64_t)) + hash_slots_for(rows) * sizeof(std::uint32_t) +
           filter_words_for(rows) * sizeof(std::uint64_t);
  }

  /// Replaces an earlier row of that number.
  void put(std::uint64_t row, row_ref value) {
    const std::int64_t found = may_hold(row) ? numbers_.find(row) : -1;
    std::byte* codes = &bytes_[(found >= 0 ? static_cast<std::size_t>(found) : numbers_.add(row)) * size_.total()];
    copy_row(value, size_, codes, codes + size_.codes);
    filter_[bit_of(row) / 64] |= std::uint64_t{1} << bit_of(row) % 64;
  }

  /// Replaces an earlier entry of that id. The row is -1 if the id is erased.
  void put_id(std::int64_t id, std::int64_t row) {
    const std::int64_t found = ids_->find(static_cast<std::uint64_t>(id));
    rows_of_ids_[found >= 0 ? static_cast<std::size_t>(found) : ids_->add(static_cast<std::uint64_t>(id))] =
        static_cast<std::uint32_t>(row + 1);
  }

  void put_all(const row_layer& other) {
    other.for_each_id([this](std::int64_t id, std::int64_t row) { put_id(id, row); });
    for (std::size_t i = 0; i < other.rows().size(); ++i) put(other.rows()[i], other.values()[i]);
  }

  /// A skip if it lacks the row.
  [[nodiscard]] row_ref find(std::uint64_t row) const {
    const std::int64_t found = may_hold(row) ? numbers_.find(row) : -1;
    if (found < 0) return row_ref::skip();
    const std::byte* codes = &bytes_[static_cast<std::size_t>(found) * size_.total()];
    return {codes, codes + size_.codes};
  }

  /// What `put_id` gave an id, if anything.
  [[nodiscard]] std::optional<std::int64_t> row_of(std::int64_t id) const {
    const std::int64_t found = ids_ ? ids_->find(static_cast<std::uint64_t>(id)) : -1;
    return found >= 0 ? std::optional(row_of_number(static_cast<std::size_t>(found))) : std::nullopt;
  }

  [[nodiscard]] std::size_t id_count() const { return ids_ ? ids_->ids().size() : 0; }

  template <class Visit>
  void for_each_id(Visit visit) const {
    for (std::size_t i = 0; i < id_count(); ++i) visit(static_cast<std::int64_t>(ids_->ids()[i]), row_of_number(i));
  }

  // These are for the updater.

  [[nodiscard]] std::span<const std::uint64_t> rows() const { return numbers_.ids(); }
  [[nodiscard]] host_rows values() const { return row_geometry({}, size_, rows().size()).view(bytes_.data()); }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {bytes_.data(), rows().size() * size_.total()}; }
  [[nodiscard]] std::size_t footprint() const {
    return bytes_for(rows().size() + numbers_.room(), size_, rows_of_ids_.size());
  }

  std::uint64_t version = 0;  ///< The first that has all of it.

 private:
  [[nodiscard]] std::int64_t row_of_number(std::size_t number) const { return std::int64_t{rows_of_ids_[number]} - 1; }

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
  std::optional<id_numbers> ids_;
  buffer<std::uint32_t> rows_of_ids_;  ///< A row plus one, or 0.
};

/// What one version of a table has that its shards may not have yet.
struct table_changes {
  std::vector<std::shared_ptr<const row_layer>> layers = {};  ///< The newest last.
  std::shared_ptr<const id_index> map = {};  ///< Of a virtual table. It is right for the ids that no layer has.

  [[nodiscard]] bool has_ids() const {
    return std::any_of(layers.begin(), layers.end(), [](const auto& layer) { return layer->id_count() != 0; });
  }

  /// What the layers from `first_layer` on say of an id, if anything. The row is -1 if the id is erased.
  [[nodiscard]] std::optional<std::int64_t> row_of(std::int64_t id, std::size_t first_layer = 0) const {
    for (std::size_t i = layers.size(); i-- > first_layer;) {
      if (const std::optional<std::int64_t> row = layers[i]->row_of(id)) return row;
    }
    return std::nullopt;
  }

  /// Calls `visit(id, row)` for each id of this version, given the map that is `beneath` its layers.
  template <class Visit>
  void for_each_id(const id_index& beneath, Visit visit) const {
    beneath.for_each([&, this](std::int64_t id, std::uint64_t row) {
      if (!row_of(id)) visit(id, row);
    });
    for (std::size_t i = 0; i < layers.size(); ++i) {
      layers[i]->for_each_id([&, this](std::int64_t id, std::int64_t row) {
        if (row >= 0 && !row_of(id, i + 1)) visit(id, static_cast<std::uint64_t>(row));
      });
    }
  }

  [[nodiscard]] row_ref find(std::uint64_t row) const {
    for (std::size_t i = layers.size(); i-- > 0;) {
      if (const row_ref found = layers[i]->find(row); found.is_live()) return found;
    }
    return row_ref::skip();
  }
};

}  // namespace embshard::detail
