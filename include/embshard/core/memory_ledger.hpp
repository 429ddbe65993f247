// Who holds which memory. Only allocating and freeing pass through here, so a lookup pays nothing for it.
#pragma once

#include <cstddef>
#include <memory>

#include "embshard/core/error.hpp"
#include "embshard/core/memory_blocks.hpp"

namespace embshard {

namespace detail {

class ledger_state;
class memory_accounts;

}  // namespace detail

/// Bounds on all that a ledger holds.
struct memory_limits {
  std::size_t host_bytes = ~std::size_t{0};    ///< The bound on host memory, pinned or not.
  std::size_t device_bytes = ~std::size_t{0};  ///< The bound on each GPU's memory.
};

/// Records the shards, caches, pending updates and readers' scratch of the tables that were loaded with it, so that an
/// out-of-memory error can say who holds the rest. Copies share one record, and any thread may use them.
class memory_ledger {
 public:
  /// Makes an empty ledger that keeps no history.
  memory_ledger();
  /// Also keeps the last `history` allocations, frees and refusals. Throws for more than 2^24.
  explicit memory_ledger(std::size_t history);
  memory_ledger(const memory_ledger&) = default;
  memory_ledger& operator=(const memory_ledger&) = default;

  /// Returns the blocks that are held now. `save_memory_snapshot` writes them for PyTorch's viewer.
  [[nodiscard]] memory_snapshot snapshot() const;

 private:
  friend class detail::memory_accounts;

  std::shared_ptr<detail::ledger_state> state_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/core/memory_ledger.ipp"
#endif
