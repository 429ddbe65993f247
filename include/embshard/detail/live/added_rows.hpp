// The slice of a live virtual table that follows the rows of its source. It spans all row numbers that are left, so the
// table grows without any reader having to open it again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "embshard/detail/load/row_chunks.hpp"
#include "embshard/detail/load/snapshot.hpp"

namespace embshard::detail {

/// One band of the rows in `chunks`. Without them it is a storage of zeros, for the update store to lie over: the store
/// has every added row that has an id.
class added_shard final : public any_shard {
 public:
  added_shard(std::shared_ptr<row_chunks> chunks, const snapshot& table, const band& columns)
      : chunks_(std::move(chunks)),
        size_(columns.size),
        first_code_(table.format.code_bytes(columns.columns.begin)),
        all_codes_(table.format.size(table.dim).codes) {}

  [[nodiscard]] bool has_rows() const override { return true; }
  void append(const host_rows& /*rows*/) override {}
  shard_access seal() override {
    return {.place = chunks_ != nullptr ? shard_place::host : shard_place::storage, .takes_writes = true};
  }

  [[nodiscard]] std::unique_ptr<any_session> open(read_context& /*context*/) const override {
    return chunks_ != nullptr ? nullptr : std::make_unique<zeros>(size_.total());
  }

  void write(std::span<const std::uint64_t> rows, const host_rows& values) override {
    for (std::size_t i = 0; chunks_ != nullptr && i < rows.size(); ++i)
      copy_row(values[i], size_, chunks_->at(rows[i]) + first_code_, chunks_->at(rows[i]) + all_codes_);
  }

 private:
  class zeros final : public any_session {
   public:
    explicit zeros(std::size_t row_bytes) : row_bytes_(row_bytes) {}

    void submit(std::span<row_request> requests) override {
      for (row_request& request : requests) {
        std::fill_n(request.destination, row_bytes_, std::byte{0});
        request.state = row_state::filled;
      }
    }
    bool advance(deadline /*limit*/) override { return true; }

   private:
    std::size_t row_bytes_;
  };

  std::shared_ptr<row_chunks> chunks_;
  row_size size_;
  std::size_t first_code_, all_codes_;
};

/// Gives each band of one copy of a table that slice, on a tier of its own.
inline void append_added_rows(snapshot& table, const std::shared_ptr<row_chunks>& chunks) {
  for (band& columns : table.bands) {
    const auto shard = std::make_shared<added_shard>(chunks, table, columns);
    columns.slices.push_back(
        {{table.rows, id_index::most_rows}, shard->seal(), shard, table.tier_names.size(), chunks});
  }
  table.tier_names.emplace_back("added");
  table.rows = id_index::most_rows;
}

/// Null unless it has added rows in host memory.
inline std::shared_ptr<row_chunks> chunks_of(const snapshot& table) {
  return table.bands[0].slices.empty() ? nullptr : table.bands[0].slices.back().chunks;
}

}  // namespace embshard::detail
