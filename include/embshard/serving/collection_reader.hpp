// The handle through which one thread or stream looks up all the tables of a model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "embshard/serving/follower.hpp"
#include "embshard/serving/model_reader.hpp"

namespace embshard {
namespace detail {

class model_follower : public follower<model_reader> {
 public:
  model_follower(std::shared_ptr<const model> fixed, const collection_options& options) {
    bound = std::make_unique<model_reader>(std::move(fixed), options);
  }

  model_follower(std::shared_ptr<version_board> board, collection_options options) : options_(std::move(options)) {
    pin.emplace(std::move(board));
    refresh();
  }

  model_reader& refresh() {
    const pin_guard guard(pin_or_null());
    if (pin) follow();
    return *bound;
  }

  lookup_result run(const keyed_batch& batch, bool is_pooled, const output_matrix& out, const miss_rules& misses) {
    const pin_guard guard(pin_or_null());
    if (pin) follow();
    return stamped(bound->run(batch, is_pooled, out, misses, [] {}));
  }

 private:
  void follow() {
    const model_version& current = pin->hold();
    if (bound == nullptr || bound->loaded() != current.whole.get())
      rebind(std::make_unique<model_reader>(current.whole, options_));
    bound->see([&](std::size_t table) { return &current.tables[table].changes; });
    version = current.number;
  }

  collection_options options_;
};

}  // namespace detail

/// As `reader`, for keyed batches. The reads of all its tables that reduce on the CPU are in flight together, in one
/// queue. An error names the feature and the table, and positions count from the start of the feature.
class collection_reader {
 public:
  /// Made by a collection.
  explicit collection_reader(std::unique_ptr<detail::model_follower> state) : state_(std::move(state)) {}

  /// The pooled output is `[samples, sum of dims]`, with the features side by side. If the keys have batch sizes of
  /// their own and no inverse indices, it is each feature's `[bags, dim]` in turn. Valid until the next call.
  const output_layout& pooled_layout(const keyed_batch& batch) { return state_->refresh().lay_out(batch, true); }
  /// The sequence output is each feature's `[ids, dim]` in turn. Its lengths are those of the batch.
  const output_layout& sequence_layout(const keyed_batch& batch) { return state_->refresh().lay_out(batch, false); }

  /// That of the last lookup, which a `replace` may have changed since it was asked for. Valid until the next call.
  [[nodiscard]] const output_layout& last_layout() const { return state_->bound->layout(); }

  /// `out` may have a stride if it is one matrix. The mask of `misses` is over all the batch's ids, and default rows
  /// are those of the tables.
  lookup_result pool(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return state_->run(batch, true, out.matrix(), misses);
  }
  /// As `pool`, for the sequence output.
  lookup_result gather(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return state_->run(batch, false, out.matrix(), misses);
  }

  /// For a reader with a `device`. The batch is free again on return, and `out` is ready in stream order.
  lookup_result pool_async(const keyed_batch& batch, device_output out, const miss_rules& misses = {}) {
    return state_->run(batch, true, out.matrix(), misses);
  }
  /// As `pool_async`, for the sequence output.
  lookup_result gather_async(const keyed_batch& batch, device_output out, const miss_rules& misses = {}) {
    return state_->run(batch, false, out.matrix(), misses);
  }

  /// As `reader::wait`.
  lookup_result wait() { return state_->wait(); }

  /// As `reader::refresh`.
  std::uint64_t refresh() {
    state_->refresh();
    return state_->version;
  }

  /// As `reader::path`.
  [[nodiscard]] std::optional<read_path> path() const { return state_->bound->path(); }

 private:
  std::unique_ptr<detail::model_follower> state_;
};

}  // namespace embshard
