// Resolve and fetch for one band: probes the caches, and asks each shard once for each row that is left.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/cpu/strip.hpp"
#include "embshard/detail/engine/lookup_meter.hpp"
#include "embshard/detail/engine/row_locator.hpp"
#include "embshard/detail/storage/session_scratch.hpp"

namespace embshard::detail {

/// Where fetched rows go, and the address at which the reducer will find that area.
struct staging_area {
  std::byte* bytes = nullptr;
  std::byte* seen_at = nullptr;
  std::size_t size = 0;
  std::size_t used = 0;

  std::byte* take(std::size_t count) { return bytes + std::exchange(used, used + count); }
  [[nodiscard]] std::byte* as_seen(const std::byte* staged) const { return seen_at + (staged - bytes); }
};

/// Staged codes start on 16 bytes, which the GPU's widest loads need.
inline std::size_t staged_stride(const band& columns) { return round_up(columns.size.total(), 16); }

/// What `copy_aligned` writes.
inline std::size_t aligned_bytes(const band& columns) {
  return round_up(columns.size.codes, 16) + round_up(columns.size.params, 16);
}

/// Copies one band of a whole row, aligned for any kernel.
inline row_ref copy_aligned(const snapshot& table, row_ref whole, const band& columns, std::byte* codes) {
  std::byte* params = codes + round_up(columns.size.codes, 16);
  copy_row({whole.codes + table.format.code_bytes(columns.columns.begin), whole.params}, columns.size, codes, params);
  return {codes, params};
}

/// How the rows of one slice reach a reducer.
struct route {
  std::unique_ptr<any_session> session;  ///< Null if the reducer reads them where they are.
  /// Whether a GPU's cache has been asked first, and has left a reference at each position that it has a row for.
  bool is_probed = false;
};

using route_factory = function_ref<route(const band&, const slice&)>;

struct open_slice {
  const band* columns;
  const slice* held;
  route way;
  tier_counters* counters;
  shared_flag is_used = {};  ///< By the batch under way.
  bool is_reading = false;
  std::size_t misses = 0;  ///< Positions that are yet to get a request.
  std::span<row_request> requests = {};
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
};

/// A position whose row was not at hand.
struct waiting_row {
  std::uint64_t row;  ///< Within the slice.
  std::size_t position;
  open_slice* part;  ///< Null for an id that a virtual table lacks.
  const row_request* request;
};

/// What the bands of one feature share. Positions count from the start of the feature.
struct fetch_state {
  fetch_terms terms = {nullptr, nullptr};
  index_span ids = {};
  std::size_t first_position = 0;  ///< In the whole batch.
  bool borrows = false;            ///< Whether references may point into host caches and mappings.
  staging_area staging = {};

  /// The slices that the batch has touched, so that the others cost nothing. It has room for all.
  std::vector<open_slice*> used = {};
  std::size_t used_count = 0;
  shared_flag has_failed = {};
  std::exception_ptr failure = {};  ///< Of a probe.
};

class band_fetcher final : public row_source {
 public:
  static constexpr std::size_t piece_ids = any_session::most_lent;

  band_fetcher(const snapshot& table, const band& columns, route_factory route_for, read_context& context,
               tier_counters* tiers, fetch_state& state)
      : columns_(columns),
        state_(state),
        is_virtual_(table.ids != nullptr),
        slices_(open(route_for, context, tiers)),
        locator_(table, columns, [&, this](std::size_t i) { return slices_[i].way.session != nullptr; }) {}

  [[nodiscard]] const band& columns() const { return columns_; }
  [[nodiscard]] std::span<open_slice> slices() { return slices_; }
  [[nodiscard]] std::size_t most_requests(std::size_t ids) const {
    return std::min<std::uint64_t>(ids, rows_elsewhere_);
  }
  [[nodiscard]] row_ref* refs() const { return refs_; }
  /// Those whose rows have not been seen to arrive, in order.
  [[nodiscard]] std::span<waiting_row>& waiting() { return waiting_; }

  /// What a batch takes from the arena, with what the sessions take.
  [[nodiscard]] std::size_t scratch_bytes(std::size_t ids) const {
    return scratch_arena::bytes_for<std::size_t>(ceil_div(ids, piece_ids)) +
           scratch_arena::bytes_for<waiting_row>(most_waiting(ids)) +
           scratch_arena::bytes_for<row_request>(most_waiting(ids)) +
           scratch_arena::bytes_for<seen_row>(hash_slots_for(most_requests(ids))) +
           most_requests(ids) * scratch_per_request_ + std::min(ids, sessions_) * scratch_per_submit_;
  }

  void start(row_ref* refs, scratch_arena& scratch) {
    const std::size_t ids = state_.ids.size();
    refs_ = refs;
    piece_counts_ = scratch.take<std::size_t>(ceil_div(ids, piece_ids));
    missed_ = scratch.take<waiting_row>(most_waiting(ids));
    next_request_ = scratch.take<row_request>(most_waiting(ids));
    seen_ = scratch.take<seen_row>(hash_slots_for(most_requests(ids)));
    seen_slots_ = 0;
    waiting_ = {};
  }

  /// Gives a reference to each position in one piece of `positions` whose row is in memory or in a cache. Threads may
  /// probe different pieces at once.
  void probe(index_range positions, std::size_t piece) noexcept {
    const std::size_t first = positions.begin + piece * piece_ids;
    unlocated_rows found, sorted;
    locator_.locate(state_.ids.subspan(first, std::min(piece_ids, positions.end - first)), first, state_.terms,
                    refs_ + first, &found);
    const bool is_mixed = sessions_ > 1 || is_virtual_, sorts = is_mixed && state_.borrows && sessions_ != 0;
    if (sorts) sort_by_slice(found, sorted);
    unlocated_rows& left = sorts ? sorted : found;

    std::size_t count = 0;
    waiting_row* const missed = left.count == 0 ? nullptr : missed_ + piece * piece_ids;
    for (std::size_t begin = 0, end = 0; begin < left.count; begin = end) {
      const std::uint32_t index = left.slices[begin];
      for (end = is_mixed ? begin : left.count; end < left.count && left.slices[end] == index;) ++end;
      open_slice* part = index == unlocated_rows::no_slice ? nullptr : &slices_[index];
      for (const wanted_row& item : borrow(part, {left.rows + begin, left.rows + end}))
        missed[count++] = {item.row, item.position, part, nullptr};
    }
    if (sorts) std::sort(missed, missed + count, [](const auto& a, const auto& b) { return a.position < b.position; });
    piece_counts_[piece] = count;
  }

  /// Once all pieces are probed: gives each slice its requests, and each position that waits its reference.
  void make_requests(index_range positions) {
    waiting_row* end = missed_;
    for (std::size_t piece = 0; piece < ceil_div(positions.size(), piece_ids); ++piece) {
      for (std::size_t i = 0; i < piece_counts_[piece]; ++i) *end++ = missed_[piece * piece_ids + i];
    }
    waiting_ = {missed_, end};
    if (waiting_.empty() || sessions_ == 0) return;
    seen_slots_ = hash_slots_for(most_requests(waiting_.size()));
    std::fill_n(seen_, seen_slots_, seen_row{0, nullptr});
    for (const waiting_row& item : waiting_) {
      if (item.part != nullptr) ++item.part->misses;
    }
    for (waiting_row& item : waiting_) {
      if (item.part == nullptr) continue;
      item.request = &request_once(*item.part, item.row);
      const std::byte* codes = state_.staging.as_seen(item.request->destination);
      refs_[item.position] = {codes, codes + columns_.size.codes};
    }
  }

  /// The request of this batch for a row of the table, or null.
  [[nodiscard]] const row_request* request_for(std::uint64_t row) const {
    return seen_slots_ != 0 ? entry_of(row).request : nullptr;
  }

  /// For the CPU. Rows that needed no staging are found only now, on the thread that uses them.
  void resolve(std::size_t first_position, index_span ids, row_ref* refs) const override {
    if (refs_ == nullptr) return locator_.locate(ids, 0, state_.terms, refs, nullptr);
    std::copy_n(staged_from(first_position), ids.size(), refs);
  }

  [[nodiscard]] const row_ref* staged_from(std::size_t position) const override {
    return refs_ != nullptr ? refs_ + (position - state_.first_position) : nullptr;
  }

  [[nodiscard]] std::size_t padding_from(std::size_t position, std::size_t count) const override {
    if (state_.terms.virtual_ids == nullptr || !state_.terms.virtual_ids->may_pad()) return 0;
    const row_ref* const first = staged_from(position);
    return static_cast<std::size_t>(std::count_if(first, first + count, [](row_ref ref) { return ref.is_padding(); }));
  }

 private:
  struct seen_row {
    std::uint64_t row;
    const row_request* request;  ///< Null in an empty slot.
  };

  std::vector<open_slice> open(route_factory route_for, read_context& context, tier_counters* tiers) {
    std::vector<open_slice> made;
    made.reserve(columns_.slices.size());
    for (const slice& part : columns_.slices) {
      context.state.scratch_per_request = context.state.scratch_per_submit = 0;
      made.push_back({&columns_, &part, route_for(columns_, part), tiers != nullptr ? tiers + part.tier : nullptr});
      if (made.back().way.session == nullptr) continue;
      ++sessions_;
      rows_elsewhere_ += part.rows.size();
      scratch_per_request_ = std::max(scratch_per_request_, context.state.scratch_per_request);
      scratch_per_submit_ = std::max(scratch_per_submit_, context.state.scratch_per_submit);
    }
    return made;
  }

  [[nodiscard]] std::size_t most_waiting(std::size_t ids) const { return sessions_ != 0 || is_virtual_ ? ids : 0; }

  /// A counting sort, so that a cache gets many rows at a time. Slices that share a bucket stay mixed.
  static void sort_by_slice(const unlocated_rows& from, unlocated_rows& to) {
    constexpr std::uint32_t buckets = 64;
    std::size_t next[buckets] = {};
    for (std::size_t i = 0; i < from.count; ++i) ++next[from.slices[i] % buckets];
    for (std::size_t& start : next) to.count += std::exchange(start, to.count);
    for (std::size_t i = 0; i < from.count; ++i) {
      const std::size_t place = next[from.slices[i] % buckets]++;
      to.rows[place] = from.rows[i], to.slices[place] = from.slices[i];
    }
  }

  /// Returns those that the slice does not lend.
  std::span<wanted_row> borrow(open_slice* part, std::span<wanted_row> wanted) noexcept {
    if (part == nullptr) return wanted;
    if (part->is_used.raise()) state_.used[__atomic_fetch_add(&state_.used_count, 1, __ATOMIC_RELAXED)] = part;
    if (part->way.is_probed) {
      const auto is_hit = [this](const wanted_row& item) { return refs_[item.position].is_live(); };
      return {wanted.begin(), std::remove_if(wanted.begin(), wanted.end(), is_hit)};
    }
    try {
      return state_.borrows ? part->way.session->lend(wanted, refs_) : wanted;
    } catch (...) {
      if (!state_.has_failed.raise()) return {};
      state_.failure = std::current_exception();
      if (part->counters != nullptr) part->counters->errors += 1;
      return {};
    }
  }

  [[nodiscard]] seen_row& entry_of(std::uint64_t row) const {
    std::size_t slot = hash_slot(row, std::countl_zero(seen_slots_) + 1);
    while (seen_[slot].request != nullptr && seen_[slot].row != row) slot = (slot + 1) & (seen_slots_ - 1);
    return seen_[slot];
  }

  const row_request& request_once(open_slice& part, std::uint64_t own_row) {
    if (part.misses != 0)
      part.requests = {std::exchange(next_request_, next_request_ + std::exchange(part.misses, 0)), 0U};
    seen_row& seen = entry_of(part.held->rows.begin + own_row);
    if (seen.request != nullptr) return *seen.request;
    part.requests = {part.requests.data(), part.requests.size() + 1};
    part.requests.back() = {own_row, state_.staging.take(staged_stride(columns_))};
    seen = {part.held->rows.begin + own_row, &part.requests.back()};
    return part.requests.back();
  }

  const band& columns_;
  fetch_state& state_;
  bool is_virtual_;
  std::uint64_t rows_elsewhere_ = 0;
  std::size_t sessions_ = 0, scratch_per_request_ = 0, scratch_per_submit_ = 0;
  std::vector<open_slice> slices_;
  row_locator locator_;

  // Of the batch under way, in the arena:
  row_ref* refs_ = nullptr;
  std::size_t* piece_counts_ = nullptr;
  waiting_row* missed_ = nullptr;  ///< Each piece has its own part at first.
  std::span<waiting_row> waiting_;
  row_request* next_request_ = nullptr;
  seen_row* seen_ = nullptr;
  std::size_t seen_slots_ = 0;
};

}  // namespace embshard::detail
