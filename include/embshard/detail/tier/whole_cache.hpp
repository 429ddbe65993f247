// A host cache with room for every row of its shard. Each row has its own place and never leaves it, so a hit is the
// test of one bit.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

#include "embshard/core/batch.hpp"
#include "embshard/core/memory.hpp"
#include "embshard/storage/storage.hpp"

namespace embshard::detail {

/// Has the interface of `host_cache`.
class whole_cache {
  using bits = std::atomic<std::uint64_t>;

 public:
  /// There is nothing to hold in place.
  struct reader {
    explicit reader(whole_cache& /*cache*/) {}
    [[nodiscard]] bool is_pinned() const { return false; }
    void pin() {}
    void unpin() noexcept {}
  };

  whole_cache(std::uint64_t rows, row_size size, std::pmr::memory_resource* memory)
      : count_(rows), size_(size), words_(words_for(rows)), bytes_(memory) {
    reserve_exactly(bytes_, 2 * words_ * sizeof(bits) + rows * size.total());
    std::uninitialized_value_construct_n(present(), 2 * words_);
  }

  static bool fits(std::size_t budget, std::uint64_t rows, row_size size) {
    return rows <= budget / size.total() &&
           sizeof(whole_cache) + 2 * words_for(rows) * sizeof(bits) + rows * size.total() <= budget;
  }

  [[nodiscard]] row_size size() const { return size_; }

  [[nodiscard]] std::optional<host_rows> dense_view_for(index_span ids) const {
    if (filled_.load(std::memory_order_acquire) == count_) return view();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const auto row = static_cast<std::uint64_t>(ids[i]);
      if (row >= count_ || !has(present(), row)) return std::nullopt;
    }
    return view();
  }

  template <class Item, class Hit, class Miss>
  void find(std::span<Item> items, Hit hit, Miss miss) const {
    const bits* const is_present = present();
    const host_rows rows = view();
    for (Item& item : items) {
      if (has(is_present, item.row)) [[likely]] {
        hit(item, rows[item.row]);
      } else {
        miss(item);
      }
    }
  }

  void offer(std::span<const row_request> missed, bool /*is_warming*/) {
    std::uint64_t added = 0;
    for (const row_request& request : missed) {
      const std::uint64_t bit = std::uint64_t{1} << request.row % 64;
      if (request.state != row_state::filled || (claimed()[request.row / 64].fetch_or(bit) & bit) != 0) continue;
      std::memcpy(first_row() + request.row * size_.total(), request.destination, size_.total());
      present()[request.row / 64].fetch_or(bit, std::memory_order_release);
      ++added;
    }
    filled_.fetch_add(added, std::memory_order_release);
  }

  void refresh(std::uint64_t row, row_ref value) {
    std::byte* codes = first_row() + row * size_.total();
    if (has(present(), row)) copy_row(value, size_, codes, codes + size_.codes);
  }

  template <class Visit>
  void for_each_row(Visit visit) const {
    for (std::uint64_t row = 0; row < count_; ++row) {
      if (has(present(), row)) visit(row);
    }
  }

 private:
  /// Whole cache lines, so that the rows start on one.
  static std::size_t words_for(std::uint64_t rows) { return round_up(ceil_div(rows, 64), 4); }

  static bool has(const bits* words, std::uint64_t row) {
    return (words[row / 64].load(std::memory_order_acquire) >> row % 64 & 1) != 0;
  }

  [[nodiscard]] host_rows view() const {
    return {first_row(), size_.total(), first_row() + size_.codes, size_.total(), count_};
  }
  [[nodiscard]] bits* present() const { return reinterpret_cast<bits*>(bytes_.data()); }
  [[nodiscard]] bits* claimed() const { return present() + words_; }
  [[nodiscard]] std::byte* first_row() const { return reinterpret_cast<std::byte*>(claimed() + words_); }

  std::uint64_t count_;
  row_size size_;
  std::size_t words_;
  buffer<std::byte> bytes_;
  std::atomic<std::uint64_t> filled_ = 0;
};

}  // namespace embshard::detail
