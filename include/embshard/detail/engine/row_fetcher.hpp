// Resolve and fetch for a batch: every position gets a reference to a row that the reducer can read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/base/checked_lookup.hpp"
#include "embshard/detail/engine/band_fetcher.hpp"
#include "embshard/detail/engine/engine.hpp"
#include "embshard/detail/engine/reader_context.hpp"
#include "embshard/serving/miss_rules.hpp"

namespace embshard::detail {

/// Where the references and the rows of a batch go.
struct fetch_target {
  std::size_t ids = 0;
  row_ref* refs = nullptr;    ///< Band after band,
  std::size_t band_step = 0;  ///< this far apart.
  staging_area staging = {};
  bool borrows = false;  ///< Whether references may point into host caches and mappings, until `finish`.
};

/// Rows that the reducer can read where they are stay there. Each other row of a batch is brought once, still
/// encoded, into a staging area. A call that throws has ended the batch, as `finish` does.
class row_fetcher {
 public:
  row_fetcher(const snapshot& table, route_factory route_for, read_context& context, const reader_context& reader)
      : table_(table),
        context_(context),
        reader_(reader),
        default_row_(context.memory),
        default_refs_(table.bands.size()) {
    bands_.reserve(table.bands.size());
    for (const band& columns : table.bands) bands_.emplace_back(columns, route_for, context, reader.meter.tiers());
    for_each_slice([&, this](open_slice& part) { keeps_deadlines_ &= part.way.session->keeps_deadlines(); });
    default_row_.reserve(table.format.size(table.dim).total());
  }

  row_fetcher(const row_fetcher&) = delete;
  row_fetcher& operator=(const row_fetcher&) = delete;
  ~row_fetcher() { finish(); }

  /// The most staging that `ids` ids can need.
  [[nodiscard]] std::size_t staging_bytes(std::size_t ids) const {
    std::size_t bytes = 0, defaults = 0;
    for (const band_fetcher& rows : bands_) {
      bytes += table_.is_live ? ids * aligned_bytes(rows.columns())
                              : rows.most_requests(ids) * staged_stride(rows.columns());
      defaults += aligned_bytes(rows.columns());
    }
    return bytes == 0 && table_.ids == nullptr ? 0 : bytes + defaults;
  }

  void reserve(std::size_t ids) {
    for (band_fetcher& rows : bands_) rows.reserve(ids);
  }

  /// For a table of one shard that has all of a batch's rows in host memory.
  [[nodiscard]] std::optional<host_rows> dense_view_for(index_span ids) {
    if (bands_.size() != 1 || bands_[0].slices().size() != 1 || reader_.updated_rows() != nullptr) return std::nullopt;
    return bands_[0].slices()[0].way.session->dense_view_for(ids);
  }

  /// The last batch must have ended.
  void start(const fetch_target& target) {
    reserve(target.ids);
    batch_ = target;
    missing_ = context_.state.cache_hits = 0;
    has_default_refs_ = false;
    for (band_fetcher& rows : bands_) rows.start(target.ids);
  }

  /// Resolves the next positions of the batch, and starts reading. `row_at(position)` is as `id_resolver::row_of`.
  template <class RowAt>
  void submit(index_range positions, RowAt row_at) {
    end_ = positions.end;
    finishing_on_failure([&, this] {
      if (const table_changes* updated = reader_.updated_rows()) return submit_beside(*updated, positions, row_at);
      submit_to_bands(positions, row_at);
    });
  }

  /// For positions that have been submitted, and that their caller has counted as missing.
  void use_default_row(std::span<const std::size_t> positions, const miss_rules& rules) {
    finishing_on_failure([&, this] {
      for (const std::size_t position : positions) replace_by_default(position, rules);
    });
  }

  /// Waits until the positions below `least` can be reduced, and returns how many can.
  std::size_t collect(std::size_t least, const miss_rules& rules) {
    std::size_t ready = 0;
    finishing_on_failure([&, this] {
      check_deadline(rules.until);
      // At once, so that a row that cannot be stored does not wait for the first miss to show.
      if (!rules.default_row.empty() && batch_.staging.size != 0 && !std::exchange(has_default_refs_, true))
        stage_default_row(rules.default_row);
      for (open_slice* waiting = first_waiting(rules, ready); ready < least; waiting = first_waiting(rules, ready)) {
        advance(*waiting, rules.until);
        if (has_passed(rules.until)) give_up();
      }
    });
    return ready;
  }

  /// Waits for the reads alone, and returns whether all have ended.
  bool wait(deadline limit) {
    open_slice* reading = nullptr;
    const auto find_reading = [&, this] {
      reading = nullptr;
      for_each_slice([&](open_slice& part) { reading = reading == nullptr && part.is_reading ? &part : reading; });
      return reading != nullptr;
    };
    finishing_on_failure([&, this] {
      for (bool is_first = true; find_reading() && (is_first || !has_passed(limit)); is_first = false)
        advance(*reading, limit);
    });
    return reading == nullptr;
  }

  /// Stops reading. The rows that have not come are late.
  void give_up() {
    for_each_slice([](open_slice& part) {
      if (!std::exchange(part.is_reading, false)) return;
      part.way.session->cancel();
      for (row_request& request : part.requests) {
        if (request.state == row_state::pending) request.state = row_state::late;
      }
    });
  }

  /// Ends the batch. Nothing is written to the staging area afterwards, and borrowed rows may go.
  void finish() noexcept {
    for_each_slice([](open_slice& part) {
      try {
        if (std::exchange(part.is_reading, false)) part.way.session->cancel();
      } catch (...) {  // NOLINT(bugprone-empty-catch): nobody wants these rows any more.
      }
      part.waiting = {};
      part.way.session->take_back();
    });
  }

  void check_deadline(deadline limit) const {
    if (limit != no_deadline && !keeps_deadlines_)
      fail(errc::unsupported, "a deadline needs an asynchronous storage, whose session has advance and cancel");
  }

  [[nodiscard]] row_ref* refs_of(std::size_t band_index) const { return batch_.refs + band_index * batch_.band_step; }
  [[nodiscard]] const row_request* request_for(const band& columns, std::uint64_t row) const {
    return bands_[static_cast<std::size_t>(&columns - table_.bands.data())].request_for(row);
  }

  /// Of the batch so far: the bytes that fill the start of the staging area, and its counts.
  [[nodiscard]] std::size_t staged_bytes() const { return batch_.staging.front; }
  [[nodiscard]] lookup_result result() const {
    std::size_t requests = 0;
    for (const band_fetcher& rows : bands_) requests += rows.request_count();
    return {.rows_fetched = requests - context_.state.cache_hits, .missing = missing_};
  }

 private:
  using open_slice = band_fetcher::open_slice;

  static std::size_t aligned_bytes(const band& columns) {
    return round_up(columns.size.codes, 16) + round_up(columns.size.params, 16);
  }

  template <class RowAt>
  void submit_to_bands(index_range positions, RowAt row_at) {
    for (std::size_t i = 0; i < bands_.size(); ++i)
      bands_[i].submit(positions, row_at, refs_of(i), batch_.staging, batch_.borrows);
  }

  /// No shard or cache is asked for an updated row, since the updater may be writing it there.
  void submit_beside(const table_changes& updated, index_range positions,
                     function_ref<std::int64_t(std::size_t)> row_at) {
    const auto find = [&, this](std::int64_t row) {
      return row >= 0 ? updated.find(table_.first_row + static_cast<std::uint64_t>(row)) : row_ref::skip();
    };
    submit_to_bands(positions, [&](std::size_t position) {
      const std::int64_t row = row_at(position);
      return find(row).is_live() ? id_resolver::skipped : row;
    });
    for (std::size_t position = positions.begin; position < positions.end; ++position) {
      const row_ref found = find(row_at(position));
      for (std::size_t i = 0; found.is_live() && i < bands_.size(); ++i)
        refs_of(i)[position] = stage(found, table_.bands[i]);
    }
  }

  /// Copies one band of a whole row to the staging area, aligned for any kernel.
  row_ref stage(row_ref whole, const band& columns) {
    std::byte* codes = batch_.staging.take(aligned_bytes(columns));
    std::byte* params = codes + round_up(columns.size.codes, 16);
    copy_row({whole.codes + table_.format.code_bytes(columns.columns.begin), whole.params}, columns.size, codes,
             params);
    return {batch_.staging.as_seen(codes), batch_.staging.as_seen(params)};
  }

  /// Those that have a session.
  template <class Work>
  void for_each_slice(Work work) {
    for (band_fetcher& rows : bands_) {
      for (open_slice& part : rows.slices()) {
        if (part.way.session != nullptr) work(part);
      }
    }
  }

  template <class Work>
  void finishing_on_failure(Work work) {
    try {
      work();
    } catch (...) {
      finish();
      throw;
    }
  }

  /// Polls the others too, so that no drive stands idle while we wait for one.
  void advance(open_slice& awaited, deadline limit) {
    const auto step = [](open_slice& part, deadline until) {
      if (std::exchange(part.is_reading, false)) part.is_reading = !part.advance(until);
    };
    for_each_slice([&](open_slice& part) {
      if (&part != &awaited) step(part, at_once);
    });
    step(awaited, limit);
  }

  /// Passes the positions whose reads have ended. Finds the first that waits, and returns its slice.
  open_slice* first_waiting(const miss_rules& rules, std::size_t& ready) {
    open_slice* waiting = nullptr;
    ready = end_;
    for (band_fetcher& rows : bands_) {
      for (open_slice& part : rows.slices()) {
        for (; !part.waiting.empty(); part.waiting = part.waiting.subspan(1)) {
          const row_request& request = rows.request(part.waiting[0].row);
          if (request.state == row_state::filled) continue;
          if (request.state == row_state::pending && part.is_reading) break;
          const slice& held = rows.columns().slices[static_cast<std::size_t>(&part - rows.slices().data())];
          miss(part.waiting[0].position, held.rows.begin + request.row, request.state, rules);
        }
        const std::size_t position = part.waiting.empty() ? end_ - 1 : part.waiting[0].position;
        if (!part.is_reading || position >= ready) continue;
        ready = position;
        waiting = &part;
      }
    }
    return waiting;
  }

  /// A row that one band lacks is missing in all.
  [[gnu::cold]] void miss(std::size_t position, std::uint64_t row, row_state state, const miss_rules& rules) {
    if (state == row_state::pending) fail(errc::io, "the storage ended a batch without row ", row);
    if (state == row_state::late && rules.late == on_miss::raise)
      fail(errc::timed_out, "the deadline passed before row ", row, " at position ", position, " was read");
    if (state == row_state::absent && rules.absent == on_miss::raise)
      fail(errc::not_found, "row ", row, " at position ", position, " is not stored");
    if (!replace_by_default(position, rules)) return;
    if (!rules.mask.empty()) rules.mask[position] = 1;
    ++missing_;
  }

  /// False if that had been done.
  bool replace_by_default(std::size_t position, const miss_rules& rules) {
    if (!std::exchange(has_default_refs_, true)) stage_default_row(rules.default_row);
    if (refs_of(0)[position].codes == default_refs_[0].codes) return false;
    for (std::size_t i = 0; i < bands_.size(); ++i) refs_of(i)[position] = default_refs_[i];
    return true;
  }

  void stage_default_row(std::span<const float> values) {
    std::fill(default_refs_.begin(), default_refs_.end(), row_ref::skip());
    if (values.empty()) return;
    const row_ref whole = encode_default_row(table_.format, values, default_row_.data());
    for (std::size_t i = 0; i < bands_.size(); ++i) default_refs_[i] = stage(whole, table_.bands[i]);
  }

  const snapshot& table_;
  read_context& context_;
  const reader_context& reader_;
  std::vector<band_fetcher> bands_;
  bool keeps_deadlines_ = true;

  fetch_target batch_;
  std::size_t end_ = 0;  ///< Of the positions submitted.
  std::size_t missing_ = 0;
  buffer<std::byte> default_row_;
  std::vector<row_ref> default_refs_;
  bool has_default_refs_ = false;
};

}  // namespace embshard::detail
