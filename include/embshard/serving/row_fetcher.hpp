// Resolve and fetch for a batch: every position gets a reference to a row that the reducer can read.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <vector>

#include "embshard/core/id_rules.hpp"
#include "embshard/core/memory.hpp"
#include "embshard/serving/snapshot.hpp"

namespace embshard::detail {

/// Where fetched rows go, and the address at which the reducer will find that area.
struct staging_area {
  std::byte* bytes = nullptr;
  std::byte* seen_at = nullptr;
  std::size_t size = 0;
};

/// How the rows of one slice reach a reducer.
struct route {
  std::unique_ptr<any_session> session;  ///< Null if the reducer reads them where they are.
  /// Whether the session takes them on to `seen_at` itself. Such rows are staged from the end of the area.
  bool delivers = false;
};

/// Rows that the reducer can read where they are stay there. Each other row of a batch is brought once, still
/// encoded, into a staging area. One reader owns a fetcher.
class row_fetcher {
 public:
  row_fetcher(const snapshot& table, function_ref<route(const band&, const slice&)> route_for,
              std::pmr::memory_resource* memory)
      : seen_(memory), requests_(memory) {
    for (const band& columns : table.bands) {
      open_band& open = bands_.emplace_back(open_band{&columns, {}, 0});
      for (const slice& part : columns.slices) {
        open.slices.push_back({route_for(columns, part)});
        if (open.slices.back().way.session != nullptr) open.rows_elsewhere += part.rows.size();
      }
    }
  }

  /// Staged codes start on 16 bytes, which the GPU's widest loads need.
  static std::size_t staged_stride(const band& columns) { return round_up(columns.size.total(), 16); }

  /// The most staging that `ids` ids can need.
  [[nodiscard]] std::size_t staging_bytes(std::size_t ids) const {
    std::size_t bytes = 0;
    for (const open_band& open : bands_)
      bytes += std::min<std::uint64_t>(ids, open.rows_elsewhere) * staged_stride(*open.columns);
    return bytes;
  }

  void reserve(std::size_t ids) {
    if (staging_bytes(ids) == 0) return;
    seen_.reserve(slots_for(ids) * bands_.size());
    requests_.reserve(ids * bands_.size());
    for (const open_band& open : bands_) {
      for (std::size_t i = 0; i < open.slices.size(); ++i) {
        if (any_session* session = open.slices[i].way.session.get())
          session->reserve(std::min<std::uint64_t>(ids, open.columns->slices[i].rows.size()));
      }
    }
  }

  /// Begins a batch of `ids` ids, whose references go to `refs`, band after band, `band_step` apart.
  void start(std::size_t ids, row_ref* refs, std::size_t band_step, staging_area staging) {
    reserve(ids);
    batch_ = {ids, slots_for(ids), refs, band_step, staging, 0, staging.size, 0};
    if (staging_bytes(ids) != 0) std::fill_n(seen_.data(), batch_.slots * bands_.size(), seen_row{no_row, 0});
  }

  /// Resolves and fetches some positions of the batch. `row_at(position)` is as `id_resolver::row_of`.
  /// Nothing is in flight when it ends.
  template <class RowAt>
  void fetch(index_range positions, RowAt row_at) {
    std::exception_ptr failure;
    try {
      for (std::size_t index = 0; index < bands_.size(); ++index) {
        row_ref* refs = batch_.refs + index * batch_.band_step;
        bands_[index].requests = 0;
        for (std::size_t position = positions.begin; position < positions.end; ++position) {
          const std::int64_t row = row_at(position);
          refs[position] = row >= 0 ? locate(index, static_cast<std::uint64_t>(row)) : id_resolver::ref_for(row);
        }
        submit(index);
      }
    } catch (...) {
      failure = std::current_exception();
    }
    wait_for_all(failure);
    if (failure) std::rethrow_exception(failure);
  }

  /// Of the batch so far: the rows asked of sessions, and the bytes that fill the start of the staging area.
  [[nodiscard]] std::size_t rows_fetched() const { return batch_.rows; }
  [[nodiscard]] std::size_t staged_bytes() const { return batch_.front; }

 private:
  struct open_slice {
    route way;
    bool is_reading = false;
  };

  struct open_band {
    const band* columns;
    std::vector<open_slice> slices;
    std::uint64_t rows_elsewhere;
    std::size_t requests = 0;
  };

  struct seen_row {
    std::uint64_t row;
    std::size_t offset;  ///< In the staging area.
  };

  struct batch_state {
    std::size_t ids, slots;
    row_ref* refs;
    std::size_t band_step;
    staging_area staging;
    std::size_t front, back;  ///< The staging between them is free.
    std::size_t rows;
  };

  static constexpr std::uint64_t no_row = ~std::uint64_t{0};

  static std::size_t slots_for(std::size_t ids) { return std::bit_ceil(ids + ids / 2 + 2); }

  row_ref locate(std::size_t index, std::uint64_t row) {
    open_band& open = bands_[index];
    const slice& part = open.columns->slice_of(row);
    const route& way = open.slices[static_cast<std::size_t>(&part - open.columns->slices.data())].way;
    if (way.session == nullptr) return part.access.rows[row - part.rows.begin];

    seen_row* seen = &seen_[index * batch_.slots];
    std::size_t slot = hash_slot(row, std::countl_zero(batch_.slots) + 1);
    while (seen[slot].row != row && seen[slot].row != no_row) slot = (slot + 1) & (batch_.slots - 1);
    if (seen[slot].row == no_row) {
      const std::size_t stride = staged_stride(*open.columns);
      seen[slot] = {row, way.delivers ? batch_.back -= stride : std::exchange(batch_.front, batch_.front + stride)};
      requests_[index * batch_.ids + open.requests++] = {row, batch_.staging.bytes + seen[slot].offset};
    }
    const std::byte* codes = batch_.staging.seen_at + seen[slot].offset;
    return {codes, codes + open.columns->size.codes};
  }

  void submit(std::size_t index) {
    open_band& open = bands_[index];
    if (open.requests == 0) return;
    batch_.rows += open.requests;
    std::span requests(&requests_[index * batch_.ids], open.requests);
    std::sort(requests.begin(), requests.end(),
              [](const row_request& a, const row_request& b) { return a.row < b.row; });
    for (std::size_t i = 0; !requests.empty(); ++i) {
      const index_range rows = open.columns->slices[i].rows;
      std::size_t count = 0;
      for (; count < requests.size() && requests[count].row < rows.end; ++count) requests[count].row -= rows.begin;
      if (count == 0) continue;
      open.slices[i].way.session->submit(requests.first(count));
      open.slices[i].is_reading = true;
      requests = requests.subspan(count);
    }
  }

  /// Keeps the first failure, and goes on, so that no read outlives the call.
  void wait_for_all(std::exception_ptr& failure) {
    for (open_band& open : bands_) {
      for (open_slice& part : open.slices) {
        try {
          if (std::exchange(part.is_reading, false)) part.way.session->wait();
        } catch (...) {
          if (!failure) failure = std::current_exception();
        }
      }
    }
  }

  std::vector<open_band> bands_;
  buffer<seen_row> seen_;
  buffer<row_request> requests_;
  batch_state batch_{};
};

}  // namespace embshard::detail
