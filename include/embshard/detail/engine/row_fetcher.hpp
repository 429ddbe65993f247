// The stage step of one feature: every position gets a reference to a row that the reducer can read.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/engine/band_fetcher.hpp"

namespace embshard::detail {

/// Where the references and the rows of a batch go.
struct fetch_target {
  row_ref* refs;          ///< Band after band,
  std::size_t band_step;  ///< this far apart.
  staging_area staging;
};

/// While it lives, caches take what is read as if it had been used often.
class warming_scope {
 public:
  explicit warming_scope(read_context& context) : context_(context) { context.state.is_warming = true; }
  warming_scope(const warming_scope&) = delete;
  warming_scope& operator=(const warming_scope&) = delete;
  ~warming_scope() { context_.state.is_warming = false; }

 private:
  read_context& context_;
};

/// Rows that the reducer can read where they are stay there. Each other row of a batch is brought once, still encoded,
/// into a staging area. Call `finish` before the next batch and before the arena is reset, also after an error.
class row_fetcher {
 public:
  row_fetcher(const snapshot& table, route_factory route_for, read_context& context, tier_counters* tiers,
              bool is_for_gpu)
      : table_(table), context_(context), is_for_gpu_(is_for_gpu), default_refs_(table.bands.size()) {
    bands_.reserve(table.bands.size());
    for (const band& columns : table.bands) {
      for (open_slice& part : bands_.emplace_back(table, columns, route_for, context, tiers, state_).slices()) {
        if (part.way.session == nullptr) continue;
        keeps_deadlines_ &= part.way.session->keeps_deadlines();
        state_.used.push_back(nullptr);
      }
    }
  }

  row_fetcher(const row_fetcher&) = delete;
  row_fetcher& operator=(const row_fetcher&) = delete;
  ~row_fetcher() { finish(); }

  /// Otherwise the CPU can find each row when it needs it.
  [[nodiscard]] bool needs_staging() const { return !state_.used.empty() || table_.ids != nullptr; }
  [[nodiscard]] const row_source& source_of(std::size_t band_index) const { return bands_[band_index]; }

  /// For the batches from now on.
  void use(const fetch_terms& terms) { state_.terms = terms; }

  /// For a table of one shard that has all of a batch's rows in host memory.
  [[nodiscard]] std::optional<host_rows> dense_view_for(index_span ids) {
    if (bands_.size() != 1 || bands_[0].slices().size() != 1 || !state_.terms.resolver->is_plain() ||
        state_.terms.updated != nullptr)
      return std::nullopt;
    return bands_[0].slices()[0].way.session->dense_view_for(ids);
  }

  /// The most staging that `ids` ids can need.
  [[nodiscard]] std::size_t staging_bytes(std::size_t ids) const {
    std::size_t bytes = 0, defaults = 0;
    for (const band_fetcher& rows : bands_) {
      bytes += is_for_gpu_ && table_.is_live ? ids * aligned_bytes(rows.columns())
                                             : rows.most_requests(ids) * staged_stride(rows.columns());
      defaults += aligned_bytes(rows.columns());
    }
    return bytes == 0 && table_.ids == nullptr ? 0 : bytes + defaults;
  }

  /// Tells the sessions to expect `ids` ids, and returns what such a batch takes from the arena.
  std::size_t reserve(std::size_t ids) {
    std::size_t bytes = scratch_arena::bytes_for<std::byte>(row_bytes_);
    for (band_fetcher& rows : bands_) {
      bytes += rows.scratch_bytes(ids);
      for (open_slice& part : rows.slices().first(ids > most_ids_ ? rows.slices().size() : 0)) {
        if (part.way.session != nullptr)
          part.way.session->reserve(std::min<std::uint64_t>(ids, part.held->rows.size()));
      }
    }
    most_ids_ = std::max(most_ids_, ids);
    if (is_for_gpu_) return bytes;
    return bytes + scratch_arena::bytes_for<row_ref>(ids * bands_.size()) +
           scratch_arena::bytes_for<std::byte>(staging_bytes(ids));
  }

  /// Begins a batch whose rows stay on the host. `first_position` is that of its first id in the whole batch.
  void start(index_span ids, std::size_t first_position, bool borrows) {
    const std::size_t bytes = staging_bytes(ids.size());
    auto* rows = context_.state.scratch->take<std::byte>(bytes);
    start(ids, {context_.state.scratch->take<row_ref>(ids.size() * bands_.size()), ids.size(), {rows, rows, bytes}});
    state_.first_position = first_position;
    state_.borrows = borrows;
  }

  void start(index_span ids, const fetch_target& target) {
    state_.ids = ids;
    state_.staging = target.staging;
    positions_ = {0, ids.size()};
    result_ = {};
    has_default_refs_ = false;
    default_row_ = context_.state.scratch->take<std::byte>(row_bytes_);
    for (std::size_t i = 0; i < bands_.size(); ++i)
      bands_[i].start(target.refs + i * target.band_step, *context_.state.scratch);
  }

  /// Each piece is probed once, on any thread. Then `ask` starts reading the rows that are left.
  [[nodiscard]] std::size_t pieces() const { return ceil_div(positions_.size(), band_fetcher::piece_ids); }
  void probe(std::size_t piece) noexcept {
    for (band_fetcher& rows : bands_) rows.probe(positions_, piece);
  }

  void ask() {
    if (state_.failure) std::rethrow_exception(state_.failure);
    for (open_slice* part : used()) part->requests = {};
    for (band_fetcher& rows : bands_) rows.make_requests(positions_);
    first_reading_ = 0;
    for (open_slice* part : used()) {
      if (!part->requests.empty()) ask(*part);
    }
  }

  /// For a GPU: probes all pieces and asks. Returns how much of the staging area the batch takes.
  std::size_t submit(const miss_rules& rules) {
    for (std::size_t piece = 0; piece < pieces(); ++piece) probe(piece);
    if (state_.terms.updated != nullptr) stage_updated_rows();
    if (state_.staging.size != 0) stage_default_row(rules.default_row);
    ask();
    return state_.staging.used;
  }

  /// Waits until the positions below `least` can be reduced, and returns how many can.
  std::size_t collect(std::size_t least, const miss_rules& rules) {
    check_deadline(rules.until);
    // At once, so that a row that cannot be stored does not wait for the first miss to show.
    if (!rules.default_row.empty() && state_.staging.size != 0) stage_default_row(rules.default_row);
    std::size_t ready = 0;
    for (open_slice* awaited = first_awaited(rules, ready); ready < least; awaited = first_awaited(rules, ready)) {
      advance(*awaited, rules.until);
      if (has_passed(rules.until)) give_up();
    }
    return ready;
  }

  /// Returns whether all positions can be reduced, without waiting.
  bool poll(const miss_rules& rules) {
    if (keeps_deadlines_ && !has_passed(rules.until)) wait(at_once);  // A poll starts more reads.
    return collect(0, rules) == positions_.end;
  }

  /// Waits for the reads alone, and returns whether all have ended.
  bool wait(deadline limit) {
    while (open_slice* reading = next_reading()) {
      advance(*reading, limit);
      if (reading->is_reading && has_passed(limit)) return false;
    }
    return true;
  }

  /// Stops reading. The rows that have not come are late.
  void give_up() {
    for (open_slice* part : used()) {
      if (!std::exchange(part->is_reading, false)) continue;
      part->way.session->cancel();
      for (row_request& request : part->requests) {
        if (request.state == row_state::pending) request.state = row_state::late;
      }
    }
  }

  /// Ends the batch. Nothing is written to the staging area afterwards, and borrowed rows may go.
  void finish() noexcept {
    for (open_slice* part : used()) {
      try {
        if (std::exchange(part->is_reading, false)) part->way.session->cancel();
      } catch (...) {  // NOLINT(bugprone-empty-catch): nobody wants these rows any more.
      }
      part->way.session->take_back();
      part->is_used = {};
    }
    state_.used_count = 0;
    if (state_.has_failed.is_raised()) state_.has_failed = {}, state_.failure = nullptr;
  }

  void check_deadline(deadline limit) const {
    if (limit != no_deadline && !keeps_deadlines_)
      fail(errc::unsupported, "a deadline needs an asynchronous storage, whose session has advance and cancel");
  }

  [[nodiscard]] const row_request* request_for(const band& columns, std::uint64_t row) const {
    return bands_[static_cast<std::size_t>(&columns - table_.bands.data())].request_for(row);
  }

  /// Calls `visit(slice, row within it, address for the reducer)` for each row that has come.
  void for_each_fetched(function_ref<void(const slice&, std::uint64_t, const std::byte*)> visit) const {
    for (const open_slice* part : used()) {
      for (const row_request& request : part->requests) {
        if (request.state == row_state::filled)
          visit(*part->held, request.row, state_.staging.as_seen(request.destination));
      }
    }
  }

  /// Of the batch so far.
  [[nodiscard]] const lookup_result& result() const { return result_; }

 private:
  /// How many other slices are polled with each wait for one, so that no drive stands idle.
  static constexpr std::size_t polled_slices = 4;

  [[nodiscard]] std::span<open_slice* const> used() const { return {state_.used.data(), state_.used_count}; }

  void ask(open_slice& part) {
    const std::size_t earlier_hits = context_.state.cache_hits, row_bytes = part.columns->size.total();
    if (part.counters != nullptr) part.asked_at = std::chrono::steady_clock::now();
    part.counting_errors([&] { part.way.session->submit(part.requests); });
    part.is_reading = true;
    const std::size_t misses = part.requests.size() - (context_.state.cache_hits - earlier_hits);
    result_.rows_fetched += misses;
    if (part.counters == nullptr) return;
    part.counters->misses += context_.state.is_warming ? 0 : misses;
    part.counters->bytes_read += part.held->access.place == shard_place::storage ? misses * row_bytes : 0;
    part.counters->bytes_copied += part.requests.size() * row_bytes;
  }

  /// A GPU cannot read them where they are.
  void stage_updated_rows() {
    state_.terms.for_each_row(state_.ids, [this](std::size_t position, std::int64_t row) {
      const row_ref found =
          row >= 0 ? state_.terms.updated->find(table_.first_row + static_cast<std::uint64_t>(row)) : row_ref::skip();
      for (std::size_t i = 0; found.is_live() && i < bands_.size(); ++i)
        bands_[i].refs()[position] = stage(found, table_.bands[i]);
    });
  }

  row_ref stage(row_ref whole, const band& columns) {
    const row_ref copy = copy_aligned(table_, whole, columns, state_.staging.take(aligned_bytes(columns)));
    return {state_.staging.as_seen(copy.codes), state_.staging.as_seen(copy.params)};
  }

  open_slice* next_reading() {
    while (first_reading_ < state_.used_count && !state_.used[first_reading_]->is_reading) ++first_reading_;
    return first_reading_ < state_.used_count ? state_.used[first_reading_] : nullptr;
  }

  void advance(open_slice& awaited, deadline limit) {
    const auto step = [](open_slice& part, deadline until) {
      if (!std::exchange(part.is_reading, false)) return;
      part.is_reading = !part.counting_errors([&] { return part.way.session->advance(until); });
      if (!part.is_reading && part.counters != nullptr)
        part.counters->fetch_latency.record(nanoseconds_since(part.asked_at));
    };
    for (std::size_t i = 0; i < std::min(polled_slices, state_.used_count); ++i) {
      last_polled_ = last_polled_ + 1 < state_.used_count ? last_polled_ + 1 : 0;
      if (state_.used[last_polled_] != &awaited) step(*state_.used[last_polled_], at_once);
    }
    step(awaited, limit);
  }

  /// Passes the positions whose reads have ended. Finds the first that waits, and returns its slice. The last position
  /// waits until every session has ended its batch.
  open_slice* first_awaited(const miss_rules& rules, std::size_t& ready) {
    open_slice* awaited = next_reading();
    ready = positions_.end - (awaited != nullptr ? 1 : 0);
    for (band_fetcher& rows : bands_) {
      for (std::span<waiting_row>& waiting = rows.waiting(); !waiting.empty(); waiting = waiting.subspan(1)) {
        const waiting_row& item = waiting[0];
        if (item.part != nullptr && item.request->state == row_state::filled) continue;
        if (item.part != nullptr && item.request->state == row_state::pending && item.part->is_reading) {
          if (item.position <= ready) ready = item.position, awaited = item.part;
          break;
        }
        if (item.part != nullptr || &rows == bands_.data()) miss(item, rules);
      }
    }
    return awaited;
  }

  /// A row that one band lacks is missing in all.
  void miss(const waiting_row& item, const miss_rules& rules) {
    const std::size_t position = item.position;
    if (item.part == nullptr && rules.absent == on_miss::raise)
      fail(errc::not_found, "id ", index_text(state_.ids, position), " at position ", position, " has no row");
    if (item.part != nullptr) {
      const std::uint64_t row = item.part->held->rows.begin + item.row;
      const row_state state = item.request->state;
      if (state == row_state::pending) fail(errc::io, "the storage ended a batch without row ", row);
      if (state == row_state::late && rules.late == on_miss::raise)
        fail(errc::timed_out, "the deadline passed before row ", row, " at position ", position, " was read");
      if (state == row_state::absent && rules.absent == on_miss::raise)
        fail(errc::not_found, "row ", row, " at position ", position, " is not stored");
    }
    stage_default_row(rules.default_row);
    if (item.part != nullptr && bands_[0].refs()[position].codes == default_refs_[0].codes) return;
    for (std::size_t i = 0; i < bands_.size(); ++i) bands_[i].refs()[position] = default_refs_[i];
    if (!rules.mask.empty()) rules.mask[position] = 1;
    ++result_.missing;
  }

  /// Once in a batch.
  void stage_default_row(std::span<const float> values) {
    if (std::exchange(has_default_refs_, true)) return;
    std::fill(default_refs_.begin(), default_refs_.end(), row_ref::skip());
    if (values.empty()) return;
    const row_ref whole = encode_default_row(table_.format, values, default_row_);
    for (std::size_t i = 0; i < bands_.size(); ++i) default_refs_[i] = stage(whole, table_.bands[i]);
  }

  const snapshot& table_;
  read_context& context_;
  bool is_for_gpu_;
  bool keeps_deadlines_ = true;
  std::size_t row_bytes_ = table_.format.size(table_.dim).total();
  std::size_t most_ids_ = 0;
  fetch_state state_;
  std::vector<band_fetcher> bands_;

  index_range positions_;
  std::size_t first_reading_ = 0, last_polled_ = 0;
  lookup_result result_;
  std::byte* default_row_ = nullptr;
  std::vector<row_ref> default_refs_;
  bool has_default_refs_ = false;
};

}  // namespace embshard::detail
