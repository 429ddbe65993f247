// One table's part of an update that is being put together. Rows are quantized as soon as they are whole.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "embshard/detail/load/encode_stream.hpp"
#include "embshard/detail/load/file_read.hpp"
#include "embshard/detail/load/virtual_index.hpp"

namespace embshard::detail {

/// A growing table is a virtual one without a rule for collisions.
enum class table_kind : std::uint8_t { plain, growing, managed };

/// What an update needs to know of a table. Moving the table changes none of it.
struct table_schema {
  std::string name;
  std::size_t dim = 0;
  row_format format;
  encoder_set encoders;
  std::uint64_t id_count = 0;
  table_kind kind = table_kind::plain;
  std::uint64_t rows = 0;  ///< Of its source.
  bool is_pruned = false;

  [[nodiscard]] row_size size() const { return format.size(dim); }
};

inline void check_routable(const std::string& table, std::uint64_t id_count) {
  if (id_count == every_id)
    fail(errc::unsupported, "table '", table,
         "' takes any 64-bit id or has managed collision, so a plan does not say who has an id");
}

/// An id that is assigned a row, or erased if that is -1.
struct staged_move {
  std::int64_t id, row;
  std::size_t values_before;  ///< How many had been staged by then.
};

class staged_rows {
 public:
  explicit staged_rows(const table_schema& schema) : schema_(&schema) {}

  /// In the order in which they became whole. They may repeat. For a managed table they are row numbers.
  [[nodiscard]] std::span<const std::int64_t> ids() const { return ids_; }
  [[nodiscard]] host_rows values() const { return row_geometry({}, schema_->size(), ids_.size()).view(bytes_.data()); }
  [[nodiscard]] std::span<const staged_move> moves() const { return moves_; }
  [[nodiscard]] bool is_empty() const { return ids_.empty() && moves_.empty(); }

  void erase(index_span ids) {
    if (schema_->kind == table_kind::plain)
      fail(errc::unsupported, "it is not virtual, so every id has a row for good and none can be erased");
    check_ids(ids);
    add_moves(ids, [](std::size_t /*i*/) { return -1; });
    for (std::size_t i = 0; !partial_.empty() && i < ids.size(); ++i) partial_.erase(id_at(ids, i));
  }

  void assign(index_span ids, index_span rows) {
    check_rows(rows, "assign");
    check_ids(ids);
    if (ids.size() != rows.size())
      fail(errc::size_mismatch, "there are ", rows.size(), " rows for ", ids.size(), " ids");
    add_moves(ids, [&](std::size_t i) { return rows[i]; });
  }

  void add_by_row(index_span rows, const matrix_source& values) {
    check_rows(rows, "set_rows");
    check(rows, values, {0, schema_->dim});
    add_whole(rows, values);
  }

  void add(index_span ids, const matrix_source& values, index_range columns) {
    if (schema_->kind == table_kind::managed)
      fail(errc::unsupported,
           "its trainer chooses the row of each id, so it takes assign and set_rows in place of set");
    check(ids, values, columns);
    check_ids(ids);
    if (columns.size() == schema_->dim) {
      add_whole(ids, values);
      for (std::size_t i = 0; !partial_.empty() && i < ids.size(); ++i) partial_.erase(id_at(ids, i));
      return;
    }
    std::vector<std::int64_t> whole;
    const row_size size = values.format.size(values.dim);
    std::vector<std::byte> read(ids.size() * size.total());
    if (!read.empty()) read_checked(values, 0, read);
    const host_rows pieces = row_geometry({}, size, ids.size()).view(read.data());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      partial_row& row = partial_.try_emplace(id_at(ids, i), schema_->dim).first->second;
      row.is_added = false;
      values.format.decode(pieces[i], std::span(row.values).subspan(columns.begin, columns.size()));
      if (row.cover(columns)) whole.push_back(id_at(ids, i));
    }
    std::vector<float> joined(whole.size() * schema_->dim);
    for (std::size_t i = 0; i < whole.size(); ++i)
      std::copy_n(partial_.at(whole[i]).values.data(), schema_->dim, &joined[i * schema_->dim]);
    add_whole(whole, matrix(schema_->name, joined, schema_->dim));
    for (const std::int64_t id : whole) partial_.at(id).is_added = true;
  }

  void check_whole() const {
    const auto found =
        std::find_if(partial_.begin(), partial_.end(), [](const auto& entry) { return !entry.second.is_added; });
    if (found == partial_.end()) return;
    const auto& [id, row] = *found;
    const auto gap = static_cast<std::size_t>(std::find(row.has.begin(), row.has.end(), false) - row.has.begin());
    fail(errc::invalid_argument, "a row is not whole: id ", id,
         gap != schema_->dim ? concat(" lacks column ", gap) : " was refused when its last part came");
  }

 private:
  struct partial_row {
    std::vector<float> values;
    std::vector<bool> has;
    bool is_added = false;  ///< It stays, for a later piece that changes some of its columns again.

    explicit partial_row(std::size_t dim) : values(dim), has(dim) {}

    /// True if it is whole now.
    bool cover(index_range columns) {
      std::fill_n(has.begin() + static_cast<std::ptrdiff_t>(columns.begin), columns.size(), true);
      return std::find(has.begin(), has.end(), false) == has.end();
    }
  };

  void check(index_span ids, const matrix_source& values, index_range columns) const {
    check_not_virtual(values);
    check_readable(values);
    check_not_outdated(values);
    if (columns.empty() || columns.end > schema_->dim)
      fail(errc::invalid_argument, "columns ", to_string(columns), " do not lie within dim ", schema_->dim);
    if (schema_->format.is_read_only && columns.size() != schema_->dim)
      fail(errc::unsupported, schema_->format.name, " rows have no encoder, so an update must give whole rows");
    if (values.rows != ids.size() || values.dim != columns.size())
      fail(errc::size_mismatch, "there are ", values.rows, " rows of ", values.dim, " values for ", ids.size(),
           " ids and ", columns.size(), " columns");
  }

  void check_rows(index_span rows, const char* call) const {
    if (schema_->kind != table_kind::managed)
      fail(errc::unsupported, "it is no managed-collision table, so it takes set in place of ", call);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (static_cast<std::uint64_t>(rows[i]) >= schema_->rows)
        fail(errc::bad_id, "row ", index_text(rows, i), " at position ", i, " is out of range [0, ", schema_->rows,
             ")");
    }
  }

  template <class RowAt>
  void add_moves(index_span ids, RowAt row_at) {
    const std::size_t earlier = moves_.size();
    moves_.resize(earlier + ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) moves_[earlier + i] = {id_at(ids, i), row_at(i), ids_.size()};
  }

  void check_ids(index_span ids) const {
    for (std::size_t i = 0; schema_->id_count != every_id && i < ids.size(); ++i) {
      if (static_cast<std::uint64_t>(ids[i]) >= schema_->id_count)
        fail(errc::bad_id, "id ", index_text(ids, i), " at position ", i, " is out of range [0, ", schema_->id_count,
             ")");
    }
  }

  void add_whole(index_span ids, const matrix_source& values) {
    const std::size_t earlier = ids_.size();
    const row_geometry geometry({}, schema_->size(), earlier + ids.size());
    bytes_.resize(geometry.bytes());
    encode_stream(values, {0, ids.size()}, schema_->format, schema_->encoders, {},
                  [&, this](std::uint64_t first, const host_rows& rows) {
                    geometry.store(rows, bytes_.data(), earlier + first);
                  });
    ids_.resize(earlier + ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) ids_[earlier + i] = id_at(ids, i);
  }

  const table_schema* schema_;
  std::vector<std::int64_t> ids_;
  std::vector<std::byte> bytes_;  ///< What lies past the rows of `ids_` is left from a failure.
  std::vector<staged_move> moves_;
  std::unordered_map<std::int64_t, partial_row> partial_;
};

}  // namespace embshard::detail
