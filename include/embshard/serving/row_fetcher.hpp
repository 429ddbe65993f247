// Resolve and fetch for a whole batch: every position gets a reference to a row that the reducer can read.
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

/// Rows that the reducer can read where they are stay there. Each other row is brought once, still
/// encoded, into a staging area. One reader owns a fetcher.
class row_fetcher {
 public:
  /// Where the fetched rows go, and the address at which the reducer will find that area.
  struct staging_area {
    std::byte* bytes;
    const std::byte* seen_at;
  };

  struct fetched {
    std::size_t rows = 0;
    std::size_t bytes = 0;
  };

  row_fetcher(const snapshot& table, shard_place reducer, std::pmr::memory_resource* memory)
      : table_(table), reducer_(reducer), seen_(memory), requests_(memory), copies_(memory) {
    for (const band& columns : table.bands) {
      std::vector<open_slice>& open = sessions_.emplace_back();
      for (const slice& part : columns.slices) {
        if (part.access.place == shard_place::storage) open.push_back({part.rows, part.owner->open(), false});
      }
    }
  }

  /// Staged codes start on 16 bytes, which the GPU's widest loads need.
  static std::size_t staged_stride(const band& columns) { return round_up(columns.size.total(), 16); }

  /// The most staging that `ids` ids can need.
  [[nodiscard]] std::size_t staging_bytes(std::size_t ids) const {
    std::size_t bytes = 0;
    for (const band& columns : table_.bands) {
      std::uint64_t elsewhere = 0;
      for (const slice& part : columns.slices) elsewhere += part.access.place == reducer_ ? 0 : part.rows.size();
      bytes += std::min<std::uint64_t>(ids, elsewhere) * staged_stride(columns);
    }
    return bytes;
  }

  void reserve(std::size_t ids) {
    seen_.reserve(slots_for(ids));
    requests_.reserve(ids * table_.bands.size());
    if (reducer_ != shard_place::host) copies_.reserve(ids);
  }

  /// Fills `refs` with a reference for each position, band after band. Nothing is in flight when it ends.
  fetched fetch(index_span ids, const id_resolver& resolver, row_ref* refs, staging_area staging) {
    reserve(ids.size());
    fetched total;
    std::exception_ptr failure;
    try {
      for (std::size_t index = 0; index < table_.bands.size(); ++index) {
        const band& columns = table_.bands[index];
        row_request* requests = requests_.data() + index * ids.size();
        const wanted_rows wanted = resolve(columns, ids, resolver, refs + index * ids.size(), requests,
                                           {staging.bytes + total.bytes, staging.seen_at + total.bytes});
        submit(sessions_[index], {requests, wanted.reads});
        copy_host_rows(columns.size, wanted.copies);
        total.rows += wanted.reads + wanted.copies;
        total.bytes += (wanted.reads + wanted.copies) * staged_stride(columns);
      }
    } catch (...) {
      failure = std::current_exception();
    }
    wait_for_all(failure);
    if (failure) std::rethrow_exception(failure);
    return total;
  }

 private:
  struct open_slice {
    index_range rows;
    std::unique_ptr<any_session> session;
    bool is_reading;
  };

  struct seen_row {
    std::uint64_t row;
    std::size_t offset;  ///< In the band's staging.
  };

  struct host_copy {
    row_ref from;
    std::byte* to;
  };

  struct wanted_rows {
    std::size_t reads = 0;
    std::size_t copies = 0;
  };

  static constexpr std::uint64_t no_row = ~std::uint64_t{0};

  static std::size_t slots_for(std::size_t ids) { return std::bit_ceil(ids + ids / 2 + 2); }

  wanted_rows resolve(const band& columns, index_span ids, const id_resolver& resolver, row_ref* refs,
                      row_request* requests, staging_area staging) {
    const std::size_t slots = slots_for(ids.size());
    const int shift = std::countl_zero(slots) + 1;
    if (!columns.is_all_in(reducer_)) std::fill_n(seen_.data(), slots, seen_row{no_row, 0});
    wanted_rows wanted;
    resolver.resolve(ids, 0, ids.size(), refs, [&](std::uint64_t row) -> row_ref {
      const slice& part = columns.slice_of(row);
      if (part.access.place == reducer_) return part.access.rows[row - part.rows.begin];
      std::size_t slot = hash_slot(row, shift);
      while (seen_[slot].row != row && seen_[slot].row != no_row) slot = (slot + 1) & (slots - 1);
      if (seen_[slot].row == no_row) {
        seen_[slot] = {row, (wanted.reads + wanted.copies) * staged_stride(columns)};
        std::byte* destination = staging.bytes + seen_[slot].offset;
        if (part.access.place == shard_place::storage) {
          requests[wanted.reads++] = {row, destination};
        } else {
          copies_[wanted.copies++] = {part.access.rows[row - part.rows.begin], destination};
        }
      }
      const std::byte* codes = staging.seen_at + seen_[slot].offset;
      return {codes, codes + columns.size.codes};
    });
    return wanted;
  }

  static void submit(std::vector<open_slice>& slices, std::span<row_request> requests) {
    std::sort(requests.begin(), requests.end(),
              [](const row_request& a, const row_request& b) { return a.row < b.row; });
    for (open_slice& part : slices) {
      std::size_t count = 0;
      for (; count < requests.size() && requests[count].row < part.rows.end; ++count)
        requests[count].row -= part.rows.begin;
      if (count == 0) continue;
      part.session->submit(requests.first(count));
      part.is_reading = true;
      requests = requests.subspan(count);
    }
  }

  void copy_host_rows(row_size size, std::size_t count) const {
    constexpr std::size_t lookahead = 16;
    for (std::size_t i = 0; i < count; ++i) {
      const row_ref ahead = copies_[std::min(i + lookahead, count - 1)].from;
      __builtin_prefetch(ahead.codes);
      __builtin_prefetch(ahead.params);
      copy_row(copies_[i].from, size, copies_[i].to, copies_[i].to + size.codes);
    }
  }

  /// Keeps the first failure, and goes on, so that no read outlives the batch.
  void wait_for_all(std::exception_ptr& failure) {
    for (std::vector<open_slice>& slices : sessions_) {
      for (open_slice& part : slices) {
        try {
          if (std::exchange(part.is_reading, false)) part.session->wait();
        } catch (...) {
          if (!failure) failure = std::current_exception();
        }
      }
    }
  }

  const snapshot& table_;
  shard_place reducer_;
  std::vector<std::vector<open_slice>> sessions_;  ///< By band.
  buffer<seen_row> seen_;
  buffer<row_request> requests_;
  buffer<host_copy> copies_;
};

}  // namespace embshard::detail
