// The record that all copies of a memory ledger share.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/core/error.hpp"
#include "embshard/core/memory_blocks.hpp"
#include "embshard/detail/os/fork.hpp"

namespace embshard::detail {

/// Whether two holders draw on the same memory. Pinned memory is the host's.
inline bool competes(const memory_holder& a, const memory_holder& b) {
  const auto pool = [](memory_kind kind) { return kind == memory_kind::pinned ? memory_kind::host : kind; };
  return pool(a.kind) == pool(b.kind) && a.device == b.device;
}

inline std::string describe(const memory_holder& holder) {
  return concat(name_of(holder.role), holder.table.empty() ? "" : concat(" of '", holder.table, "'"),
                holder.tier.empty() ? "" : concat(" on ", holder.tier));
}

class ledger_state {
 public:
  static constexpr std::size_t most_history = std::size_t{1} << 24;

  explicit ledger_state(std::size_t history) {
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

  mutable system::fork_safe_mutex mutex_;
  std::map<std::pair<std::uintptr_t, const memory_holder*>, memory_block> blocks_;
  std::vector<memory_event> history_;  ///< A ring.
  std::size_t events_ = 0;
  std::uintptr_t next_invented_ = 4096;
};

}  // namespace embshard::detail
