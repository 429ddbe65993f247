// What the parts of one reader share.
#pragma once

#include <memory>

#include "embshard/detail/engine/lookup_meter.hpp"
#include "embshard/detail/engine/row_layer.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"
#include "embshard/serving/reader_options.hpp"

namespace embshard::detail {

/// What a reader, or a prefetch, shares with the parts that work for it.
struct reader_context {
  std::shared_ptr<memory_accounts> accounts;
  lookup_meter meter;
  read_context* shared_queue = nullptr;
  const table_changes* changes = nullptr;  ///< Of a live table, for the call under way.

  /// Null unless some rows must not be taken from the shards.
  [[nodiscard]] const table_changes* updated_rows() const {
    return changes != nullptr && !changes->layers.empty() ? changes : nullptr;
  }
};

inline reader_options tracking_host_memory(reader_options options, memory_accounts& accounts) {
  options.memory = accounts.host(options.memory, memory_role::scratch);
  return options;
}

inline read_context context_for(const reader_options& options, read_context* shared_queue = nullptr) {
  return {.io = options.io,
          .threads = options.cpu.threads,
          .memory = options.memory,
          .state = {.shared_queue = shared_queue}};
}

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

}  // namespace embshard::detail
