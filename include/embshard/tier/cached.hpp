// A cache in host memory, in front of a storage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/storage/forwarded_requests.hpp"
#include "embshard/tier/cpu.hpp"
#include "embshard/tier/host_cache.hpp"
#include "embshard/tier/whole_cache.hpp"

namespace embshard {
namespace detail {

/// Lends the rows that the cache has, or copies them for a batch that does not borrow, and reads the rest.
template <class Cache>
class host_cache_session final : public any_session {
 public:
  host_cache_session(Cache& cache, std::unique_ptr<any_session> slow, read_context& context)
      : cache_(cache), reader_(cache), context_(context), misses_(std::move(slow), context.memory) {}

  void reserve(std::size_t requests) override { misses_.reserve(requests); }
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
    misses_.clear();
    reader_.pin();
    cache_.find(
        requests,
        [&](row_request& request, row_ref row) {
          copy_row(row, size, request.destination, request.destination + size.codes);
          request.state = row_state::filled;
          ++context_.state.cache_hits;
        },
        [&](row_request& request) { misses_.add(request); });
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

/// The kind of cache that suits a shard and its budget. A small shard among large ones may get none.
class shard_cache {
 public:
  shard_cache(std::size_t budget, const shard_info& shard, std::pmr::memory_resource* memory) {
    memory = shard.tracked(memory, memory_role::cache);
    if (whole_cache::fits(budget, shard.rows.size(), shard.size)) {
      whole_ = std::make_unique<whole_cache>(shard.rows.size(), shard.size, memory);
    } else if (shard.tier_share == 1 || budget >= host_cache::bytes_for(1, {shard.size.total(), 8})) {
      partial_ = std::make_unique<host_cache>(budget, shard.rows.size(), shard.size, memory);
    }
  }

  [[nodiscard]] std::unique_ptr<any_session> in_front_of(std::unique_ptr<any_session> slow,
                                                         read_context& context) const {
    slow = layered(std::move(slow), context);
    if (whole_ != nullptr) return std::make_unique<host_cache_session<whole_cache>>(*whole_, std::move(slow), context);
    if (partial_ == nullptr) return slow;
    return std::make_unique<host_cache_session<host_cache>>(*partial_, std::move(slow), context);
  }

  /// For rows that no reader is using or reading.
  void refresh(std::span<const std::uint64_t> rows, const host_rows& values) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (whole_ != nullptr) whole_->refresh(rows[i], values[i]);
      if (partial_ != nullptr) partial_->refresh(rows[i], values[i]);
    }
  }

  void list(std::vector<hot_row>& hot) const {
    if (whole_ != nullptr) whole_->for_each_row([&](std::uint64_t row) { hot.push_back({row, 1}); });
    if (partial_ != nullptr)
      partial_->for_each_row([&](std::uint64_t row, unsigned uses) { hot.push_back({row, uses}); });
  }

 private:
  std::unique_ptr<whole_cache> whole_;
  std::unique_ptr<host_cache> partial_;
};

}  // namespace detail

/// The rows of `Slow`, such as `ssd<direct_file>`, with those most used also in host memory, still encoded.
/// All readers share the cache, and `reader::warm` fills it from a list of ids.
template <tier Slow>
struct cached<cpu, Slow> {
  static_assert(detail::is_read_on_demand<typename Slow::shard> && !detail::names_a_gpu<typename Slow::shard>,
                "a cache in host memory is for a tier that reads rows on demand, such as ssd<direct_file>");

  static constexpr std::string_view name = "cached";

  struct options {
    /// All the memory that it may take, with 8 bytes a row of bookkeeping (16 for sparse ids). Several shards share it
    /// by their sizes.
    std::size_t bytes = 0;
    typename Slow::options slow = {};
    std::pmr::memory_resource* memory = nullptr;  ///< `huge_page_memory()` if null. Must outlive the rows.
  };

  class shard {
   public:
    shard(const options& settings, const shard_info& info)
        : cache_(detail::share_of(settings.bytes, info), info, settings.memory), slow_(settings.slow, info) {}

    [[nodiscard]] bool has_rows() const { return detail::has_its_rows(slow_); }
    void append(const host_rows& rows) { slow_.append(rows); }
    void seal() { slow_.seal(); }

    void refresh_cached(std::span<const std::uint64_t> rows, const host_rows& values) {
      if constexpr (detail::has_caches<typename Slow::shard>) slow_.refresh_cached(rows, values);
      cache_.refresh(rows, values);
    }
    void list_cached(std::vector<detail::hot_row>& hot) const { cache_.list(hot); }

    [[nodiscard]] std::unique_ptr<detail::any_session> open(read_context& context) const {
      return cache_.in_front_of(detail::open_any_session(slow_, context), context);
    }

   private:
    detail::shard_cache cache_;
    typename Slow::shard slow_;
  };
};

}  // namespace embshard
