// Who holds which memory. Only allocating and freeing pass through here, so a lookup pays nothing for it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/core/error.hpp"

namespace embshard {

/// Where a block is. `drive` stands for rows in a storage or a mapped file.
enum class memory_kind : std::uint8_t { host, pinned, device, drive };

/// What a block is for. `ids` is a virtual table's map, and `scratch` belongs to a reader.
enum class memory_role : std::uint8_t { rows, cache, ids, updates, scratch };

/// The name of the enumerator.
constexpr std::string_view name_of(memory_kind kind) {
  constexpr std::string_view names[] = {"host", "pinned", "device", "drive"};
  return names[static_cast<std::size_t>(kind)];
}

/// The name of the enumerator.
constexpr std::string_view name_of(memory_role role) {
  constexpr std::string_view names[] = {"rows", "cache", "ids", "updates", "scratch"};
  return names[static_cast<std::size_t>(role)];
}

/// Whose a block is.
struct memory_holder {
  std::string table;  ///< Empty for scratch that the tables of a collection share.
  std::string tier;   ///< Empty for what belongs to no shard.
  memory_role role = memory_role::rows;
  memory_kind kind = memory_kind::host;
  int device = -1;  ///< The GPU, for `memory_kind::device`.
};

/// One allocation. On a drive, the address is only a number that tells blocks apart.
struct memory_block {
  std::shared_ptr<const memory_holder> holder;
  std::uintptr_t address = 0;
  std::size_t bytes = 0;
};

/// An entry of a ledger's history.
struct memory_event {
  /// `refused` is an allocation that failed, and has no address.
  enum class action : std::uint8_t { allocated, freed, refused };

  action what = action::allocated;
  memory_block block = {};
  std::chrono::system_clock::time_point time = {};
};

/// What a ledger held at one moment. Plain data.
struct memory_snapshot {
  std::vector<memory_block> blocks;   ///< By address.
  std::vector<memory_event> history;  ///< The oldest first.

  /// The bytes of the blocks whose holder passes `test`.
  template <std::predicate<const memory_holder&> Test>
  [[nodiscard]] std::size_t bytes(Test test) const {
    std::size_t total = 0;
    for (const memory_block& block : blocks) total += test(*block.holder) ? block.bytes : 0;
    return total;
  }

  /// The bytes of one kind, over all GPUs.
  [[nodiscard]] std::size_t bytes(memory_kind kind) const {
    return bytes([kind](const memory_holder& holder) { return holder.kind == kind; });
  }
};

namespace detail {

/// Whether two holders draw on the same memory. Pinned memory is the host's.
inline bool competes(const memory_holder& a, const memory_holder& b) {
  const auto pool = [](memory_kind kind) { return kind == memory_kind::pinned ? memory_kind::host : kind; };
  return pool(a.kind) == pool(b.kind) && a.device == b.device;
}

inline std::string describe(const memory_holder& holder) {
  return concat(name_of(holder.role), holder.table.empty() ? "" : concat(" of '", holder.table, "'"),
                holder.tier.empty() ? "" : concat(" on ", holder.tier));
}

class ledger_book {
 public:
  static constexpr std::size_t most_history = std::size_t{1} << 24;

  explicit ledger_book(std::size_t history) {
    if (history > most_history)
      fail(errc::invalid_argument, "a ledger keeps up to ", most_history, " events, not ", history);
    history_.resize(history);
  }

  void add(const memory_block& block) {
    const std::scoped_lock lock(mutex_);
    blocks_.emplace(std::pair(block.address, block.holder.get()), block);
    record(memory_event::action::allocated, block);
  }

  void remove(const memory_block& block) noexcept {
    const std::scoped_lock lock(mutex_);
    blocks_.erase({block.address, block.holder.get()});
    record(memory_event::action::freed, block);
  }

  /// Numbers for blocks that have no address.
  std::uintptr_t invent_address(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(next_invented_, next_invented_ + bytes);
  }

  [[nodiscard]] std::size_t held_beside(const memory_holder& holder) const {
    const std::scoped_lock lock(mutex_);
    std::size_t total = 0;
    for (const auto& [key, block] : blocks_) total += competes(*block.holder, holder) ? block.bytes : 0;
    return total;
  }

  /// Throws an error that names the largest other holders.
  [[noreturn, gnu::cold]] void refuse(const memory_block& wanted, std::string_view reason = {}) {
    const memory_holder& holder = *wanted.holder;
    std::map<std::string, std::size_t> by_name;
    {
      const std::scoped_lock lock(mutex_);
      record(memory_event::action::refused, wanted);
      for (const auto& [key, block] : blocks_) {
        if (competes(*block.holder, holder)) by_name[describe(*block.holder)] += block.bytes;
      }
    }
    fail(errc::out_of_memory, "cannot allocate ", wanted.bytes, " bytes ",
         holder.kind == memory_kind::device ? concat("on GPU ", holder.device)
                                            : concat("of ", name_of(holder.kind), " memory"),
         " for the ", describe(holder), reason, "; ", list_largest(by_name));
  }

  [[nodiscard]] memory_snapshot snapshot() const {
    memory_snapshot taken;
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, block] : blocks_) taken.blocks.push_back(block);
    for (std::size_t i = events_ - std::min(events_, history_.size()); i < events_; ++i)
      taken.history.push_back(history_[i % history_.size()]);
    return taken;
  }

 private:
  static std::string list_largest(std::map<std::string, std::size_t>& by_name) {
    std::size_t total = 0;
    for (const auto& [name, bytes] : by_name) total += bytes;
    std::string text = concat(total, " bytes are held there");
    for (std::size_t named = 0; named < 8 && !by_name.empty(); ++named) {
      const auto largest = std::max_element(by_name.begin(), by_name.end(),
                                            [](const auto& a, const auto& b) { return a.second < b.second; });
      text += concat(named == 0 ? ": " : ", ", largest->second, " as ", largest->first);
      total -= largest->second;
      by_name.erase(largest);
    }
    return by_name.empty() ? text : concat(text, " and ", total, " by ", by_name.size(), " others");
  }

  void record(memory_event::action what, const memory_block& block) noexcept {
    if (!history_.empty()) history_[events_++ % history_.size()] = {what, block, std::chrono::system_clock::now()};
  }

  mutable std::mutex mutex_;
  std::map<std::pair<std::uintptr_t, const memory_holder*>, memory_block> blocks_;
  std::vector<memory_event> history_;  ///< A ring.
  std::size_t events_ = 0;
  std::uintptr_t next_invented_ = 4096;
};

class memory_accounts;

}  // namespace detail

/// Records the shards, caches, pending updates and readers' scratch of the tables that were loaded with it, so that an
/// out-of-memory error can say who holds the rest. Copies share one record, and any thread may use them.
class memory_ledger {
 public:
  /// A new record, with no history.
  memory_ledger() : memory_ledger(0) {}
  /// Also keeps the last `history` allocations, frees and refusals. Throws for more than 2^24.
  explicit memory_ledger(std::size_t history) : book_(std::make_shared<detail::ledger_book>(history)) {}
  memory_ledger(const memory_ledger&) = default;
  memory_ledger& operator=(const memory_ledger&) = default;

  /// What is held now. `save_memory_snapshot` writes it for PyTorch's viewer.
  [[nodiscard]] memory_snapshot snapshot() const { return book_->snapshot(); }

 private:
  friend class detail::memory_accounts;

  std::shared_ptr<detail::ledger_book> book_;
};

}  // namespace embshard
