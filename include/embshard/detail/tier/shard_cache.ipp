// The definitions for shard_cache.hpp.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/storage/forwarded_requests.hpp"
#include "embshard/detail/tier/host_cache.hpp"
#include "embshard/detail/tier/shard_cache.hpp"
#include "embshard/detail/tier/whole_cache.hpp"

namespace embshard::detail {

/// Lends the rows that the cache has, or copies them for a batch that does not borrow, and reads the rest.
template <class Cache>
class host_cache_session final : public any_session {
 public:
  host_cache_session(Cache& cache, std::unique_ptr<any_session> slow, read_context& context)
      : cache_(cache), reader_(cache), context_(context), misses_(std::move(slow), context) {}

  void reserve(std::size_t requests) override { misses_.session().reserve(requests); }
  [[nodiscard]] bool keeps_deadlines() const override { return misses_.session().keeps_deadlines(); }

  std::span<wanted_row> lend(std::span<wanted_row> wanted, row_ref* refs) override {
    reader_.pin();
    wanted_row* missed = wanted.data();
    cache_.find(
        wanted, [refs](const wanted_row& item, row_ref row) { refs[item.position] = row; },
        [&](const wanted_row& item) { *missed++ = item; });
    return {wanted.data(), missed};
  }

  [[nodiscard]] std::optional<host_rows> dense_view_for([[maybe_unused]] index_span ids) const override {
    if constexpr (std::same_as<Cache, whole_cache>) return cache_.dense_view_for(ids);
    return std::nullopt;
  }

  /// Rows that were read meanwhile go in only now, since our own pin would have kept every way from being reused.
  void take_back() noexcept override {
    reader_.unpin();
    offer();
  }

  void submit(std::span<row_request> requests) override {
    const bool is_borrowing = reader_.is_pinned();
    const row_size size = cache_.size();
    misses_.begin(requests.size());
    reader_.pin();
    cache_.find(
        requests,
        [&, this](row_request& request, row_ref row) {
          copy_row(row, size, request.destination, request.destination + size.codes);
          request.state = row_state::filled;
          ++context_.state.cache_hits;
        },
        [&, this](row_request& request) { misses_.add(request); });
    if (!is_borrowing) reader_.unpin();
    misses_.submit();
  }

  bool advance(deadline limit) override {
    if (!misses_.advance(limit)) return false;
    if (!reader_.is_pinned()) offer();
    return true;
  }

  void cancel() override {
    misses_.cancel();
    if (!reader_.is_pinned()) offer();
  }

 private:
  void offer() noexcept {
    const bool is_scanning = context_.state.shared_queue != nullptr && context_.state.shared_queue->state.is_scanning;
    if (!misses_.requests().empty() && !is_scanning) cache_.offer(misses_.requests(), context_.state.is_warming);
    misses_.clear();
  }

  Cache& cache_;
  typename Cache::reader reader_;
  read_context& context_;
  forwarded_requests misses_;
};

EMBSHARD_INLINE shard_cache::shard_cache(shard_cache&& other) noexcept = default;
EMBSHARD_INLINE shard_cache& shard_cache::operator=(shard_cache&& other) noexcept = default;
EMBSHARD_INLINE shard_cache::~shard_cache() = default;

EMBSHARD_INLINE shard_cache::shard_cache(std::size_t budget, const shard_info& shard,
                                         std::pmr::memory_resource* memory) {
  memory = shard.tracked(memory, memory_role::cache);
  if (whole_cache::fits(budget, shard.rows.size(), shard.size)) {
    whole_ = std::make_unique<whole_cache>(shard.rows.size(), shard.size, memory);
  } else if (shard.tier_share == 1 || budget >= host_cache::bytes_for(1, {shard.size.total(), 8})) {
    partial_ = std::make_unique<host_cache>(budget, shard.rows.size(), shard.size, memory);
  }
}

EMBSHARD_INLINE std::unique_ptr<any_session> shard_cache::in_front_of(std::unique_ptr<any_session> slow,
                                                                      read_context& context) const {
  slow = layered(std::move(slow), context);
  if (whole_ != nullptr) return std::make_unique<host_cache_session<whole_cache>>(*whole_, std::move(slow), context);
  if (partial_ == nullptr) return slow;
  return std::make_unique<host_cache_session<host_cache>>(*partial_, std::move(slow), context);
}

EMBSHARD_INLINE void shard_cache::refresh(std::span<const std::uint64_t> rows, const host_rows& values) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (whole_ != nullptr) whole_->refresh(rows[i], values[i]);
    if (partial_ != nullptr) partial_->refresh(rows[i], values[i]);
  }
}

EMBSHARD_INLINE void shard_cache::list(std::vector<hot_row>& hot) const {
  if (whole_ != nullptr) whole_->for_each_row([&](std::uint64_t row) { hot.push_back({row, 1}); });
  if (partial_ != nullptr)
    partial_->for_each_row([&](std::uint64_t row, unsigned uses) { hot.push_back({row, uses}); });
}

}  // namespace embshard::detail
