// Resolve and fetch for one band: sorts a batch's positions by shard, and asks each shard once for each row.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "embshard/core/id_rules.hpp"
#include "embshard/core/memory.hpp"
#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/engine/lookup_meter.hpp"
#include "embshard/detail/load/snapshot.hpp"

namespace embshard::detail {

/// Where fetched rows go, and the address at which the reducer will find that area.
struct staging_area {
  std::byte* bytes = nullptr;
  std::byte* seen_at = nullptr;
  std::size_t size = 0;
  std::size_t front = 0, back = size;  ///< What lies between them is free.

  std::byte* take(std::size_t count, bool from_the_end = false) {
    return bytes + (from_the_end ? back -= count : std::exchange(front, front + count));
  }
  [[nodiscard]] std::byte* as_seen(const std::byte* staged) const { return seen_at + (staged - bytes); }
};

/// Staged codes start on 16 bytes, which the GPU's widest loads need.
inline std::size_t staged_stride(const band& columns) { return round_up(columns.size.total(), 16); }

/// How the rows of one slice reach a reducer.
struct route {
  std::unique_ptr<any_session> session;  ///< Null if the reducer reads them where they are.
  /// Whether the session takes them on to `seen_at` itself. Such rows are staged from the end of the area.
  bool delivers = false;
};

using route_factory = function_ref<route(const band&, const slice&)>;

class band_fetcher {
 public:
  struct open_slice {
    route way;
    std::span<row_request> requests = {};
    /// The positions that still wait, in order. Their `row` is the number of their request in the band.
    std::span<wanted_row> waiting = {};
    bool is_reading = false;
    tier_counters* counters = nullptr;
    std::chrono::steady_clock::time_point asked_at = {};

    template <class Work>
    decltype(auto) counting_errors(Work work) {
      try {
        return work();
      } catch (...) {
        if (counters != nullptr) counters->errors += 1;
        throw;
      }
    }

    bool advance(deadline limit) {
      const bool is_done = counting_errors([&, this] { return way.session->advance(limit); });
      if (is_done && counters != nullptr) counters->fetch_latency.record(nanoseconds_since(asked_at));
      return is_done;
    }
  };

  band_fetcher(const band& columns, route_factory route_for, const read_context& context, tier_counters* tiers)
      : columns_(columns),
        context_(context),
        ends_(columns.slices.size()),
        requests_(context.memory),
        wanted_(context.memory),
        unsorted_(context.memory),
        seen_(context.memory) {
    for (const slice& part : columns.slices) {
      slices_.push_back({.way = route_for(columns, part), .counters = tiers != nullptr ? tiers + part.tier : nullptr});
      if (slices_.back().way.session != nullptr) rows_elsewhere_ += part.rows.size();
    }
  }

  [[nodiscard]] const band& columns() const { return columns_; }
  [[nodiscard]] std::span<open_slice> slices() { return slices_; }
  [[nodiscard]] std::size_t most_requests(std::size_t ids) const {
    return std::min<std::uint64_t>(ids, rows_elsewhere_);
  }
  [[nodiscard]] std::size_t request_count() const { return request_count_; }
  [[nodiscard]] const row_request& request(std::size_t number) const { return requests_[number]; }

  /// The request of this batch for a row of the table, or null.
  [[nodiscard]] const row_request* request_for(std::uint64_t row) const {
    return seen_slots_ != 0 && entry_of(row).row == row ? &requests_[entry_of(row).request] : nullptr;
  }

  void reserve(std::size_t ids) {
    if (rows_elsewhere_ == 0) return;
    wanted_.reserve(ids);
    if (slices_.size() > 1) unsorted_.reserve(ids);
    requests_.reserve(most_requests(ids));
    seen_.reserve(hash_slots_for(most_requests(ids)));
    for (std::size_t i = 0; i < slices_.size(); ++i) {
      if (any_session* session = slices_[i].way.session.get())
        session->reserve(std::min<std::uint64_t>(ids, columns_.slices[i].rows.size()));
    }
  }

  void start(std::size_t ids) {
    ids_ = ids;
    request_count_ = seen_slots_ = 0;
  }

  /// Gives each of `positions` a reference, and starts reading the rows that are not yet behind theirs.
  template <class RowAt>
  void submit(index_range positions, RowAt row_at, row_ref* refs, staging_area& staging, bool borrows) {
    if (slices_.size() == 1 && rows_elsewhere_ != 0) {
      list_for_one(positions, row_at, refs);
    } else {
      list_by_slice(positions, row_at, refs);
    }
    for (std::size_t i = 0, begin = 0; i < slices_.size(); begin = ends_[i++]) {
      if (ends_[i] == begin) continue;
      open_slice& part = slices_[i];
      const std::span wanted(&wanted_[begin], ends_[i] - begin);
      part.waiting = borrows ? part.counting_errors([&] { return part.way.session->lend(wanted, refs); }) : wanted;
      part.requests = deduplicate(part, columns_.slices[i].rows.begin, refs, staging);
      if (!part.requests.empty()) ask(part, columns_.slices[i].access.place);
    }
  }

 private:
  static constexpr std::uint64_t no_row = ~std::uint64_t{0};

  struct seen_row {
    std::uint64_t row;
    std::size_t request;
  };

  struct unsorted_row {
    wanted_row wanted;
    std::size_t slice;
  };

  void ask(open_slice& part, shard_place place) const {
    const std::size_t earlier_hits = context_.state.cache_hits;
    if (part.counters != nullptr) part.asked_at = std::chrono::steady_clock::now();
    part.counting_errors([&] { part.way.session->submit(part.requests); });
    part.is_reading = true;
    if (part.counters == nullptr) return;
    const std::size_t misses = part.requests.size() - (context_.state.cache_hits - earlier_hits);
    part.counters->misses += context_.state.is_warming ? 0 : misses;
    part.counters->bytes_read += place == shard_place::storage ? misses * columns_.size.total() : 0;
    part.counters->bytes_copied += part.requests.size() * columns_.size.total();
  }

  template <class RowAt>
  void list_for_one(index_range positions, RowAt row_at, row_ref* refs) {
    wanted_row* next = wanted_.data();
    for (std::size_t position = positions.begin; position < positions.end; ++position) {
      if (const std::int64_t row = row_at(position); row >= 0) [[likely]] {
        *next++ = {static_cast<std::uint64_t>(row), position};
      } else {
        refs[position] = id_resolver::ref_for(row);
      }
    }
    ends_[0] = static_cast<std::size_t>(next - wanted_.data());
  }

  /// A counting sort, which keeps each slice's positions in order.
  template <class RowAt>
  void list_by_slice(index_range positions, RowAt row_at, row_ref* refs) {
    std::fill(ends_.begin(), ends_.end(), 0);
    std::size_t count = 0;
    for (std::size_t position = positions.begin; position < positions.end; ++position) {
      const std::int64_t row = row_at(position);
      if (row < 0) {
        refs[position] = id_resolver::ref_for(row);
        continue;
      }
      const slice& part = columns_.slice_of(static_cast<std::uint64_t>(row));
      const auto index = static_cast<std::size_t>(&part - columns_.slices.data());
      const std::uint64_t own_row = static_cast<std::uint64_t>(row) - part.rows.begin;
      if (slices_[index].way.session == nullptr) {
        refs[position] = part.access.rows[own_row];
      } else {
        unsorted_[count++] = {{own_row, position}, index};
        ++ends_[index];
      }
    }
    for (std::size_t i = 0, begin = 0; i < ends_.size(); ++i) begin += std::exchange(ends_[i], begin);
    for (const unsorted_row& item : std::span(unsorted_.data(), count)) wanted_[ends_[item.slice]++] = item.wanted;
  }

  [[nodiscard]] seen_row& entry_of(std::uint64_t row) const {
    std::size_t slot = hash_slot(row, std::countl_zero(seen_slots_) + 1);
    while (seen_[slot].row != row && seen_[slot].row != no_row) slot = (slot + 1) & (seen_slots_ - 1);
    return seen_[slot];
  }

  /// Returns the requests that are new.
  std::span<row_request> deduplicate(const open_slice& part, std::uint64_t first_row, row_ref* refs,
                                     staging_area& staging) {
    if (part.waiting.empty()) return {};
    if (seen_slots_ == 0) {
      seen_slots_ = hash_slots_for(most_requests(ids_));
      std::fill_n(seen_.data(), seen_slots_, seen_row{no_row, 0});
    }
    const std::size_t first = request_count_;
    for (wanted_row& item : part.waiting) {
      seen_row& seen = entry_of(first_row + item.row);
      if (seen.row == no_row) {
        seen = {first_row + item.row, request_count_};
        requests_[request_count_++] = {item.row, staging.take(staged_stride(columns_), part.way.delivers)};
      }
      const std::byte* codes = staging.as_seen(requests_[seen.request].destination);
      refs[item.position] = {codes, codes + columns_.size.codes};
      item.row = seen.request;
    }
    return {requests_.data() + first, request_count_ - first};
  }

  const band& columns_;
  const read_context& context_;
  std::uint64_t rows_elsewhere_ = 0;
  std::size_t ids_ = 0, request_count_ = 0, seen_slots_ = 0;
  std::vector<std::size_t> ends_;  ///< Of each slice's part of `wanted_`.
  buffer<row_request> requests_;
  buffer<wanted_row> wanted_;
  buffer<unsorted_row> unsorted_;
  buffer<seen_row> seen_;
  std::vector<open_slice> slices_;
};

}  // namespace embshard::detail
