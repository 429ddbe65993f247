// What a memory ledger reports: blocks, their holders, and their history.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/core/config.hpp"

namespace embshard {

/// Where a block is. `drive` stands for rows in a storage or a mapped file.
enum class memory_kind : std::uint8_t { host, pinned, device, drive };

/// What a block is for. `ids` is a virtual table's map, and `scratch` belongs to a reader.
enum class memory_role : std::uint8_t { rows, cache, ids, updates, scratch };

/// Returns the name of a kind of memory, such as "pinned".
constexpr std::string_view name_of(memory_kind kind) {
  constexpr std::string_view names[] = {"host", "pinned", "device", "drive"};
  return names[static_cast<std::size_t>(kind)];
}

/// Returns the name of a role, such as "cache".
constexpr std::string_view name_of(memory_role role) {
  constexpr std::string_view names[] = {"rows", "cache", "ids", "updates", "scratch"};
  return names[static_cast<std::size_t>(role)];
}

/// The table, tier and purpose that a block of memory belongs to.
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
  /// The things that can happen to a block. `refused` is an allocation that failed, and has no address.
  enum class action : std::uint8_t { allocated, freed, refused };

  action what = action::allocated;
  memory_block block = {};
  std::chrono::system_clock::time_point time = {};
};

/// What a ledger held at one moment. Plain data.
struct memory_snapshot {
  std::vector<memory_block> blocks;   ///< The blocks, ordered by address.
  std::vector<memory_event> history;  ///< The last events, the oldest first.

  /// The bytes of the blocks whose holder passes `test`.
  template <std::predicate<const memory_holder&> Test>
  [[nodiscard]] std::size_t bytes(Test test) const {
    std::size_t total = 0;
    for (const memory_block& block : blocks) total += test(*block.holder) ? block.bytes : 0;
    return total;
  }

  /// Returns the bytes held in one kind of memory, added up over all GPUs.
  [[nodiscard]] std::size_t bytes(memory_kind kind) const {
    return bytes([kind](const memory_holder& holder) { return holder.kind == kind; });
  }
};

}  // namespace embshard
