// The definitions for collection_reader.hpp.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "embshard/detail/engine/versioned_model_reader.hpp"
#include "embshard/serving/collection_reader.hpp"

namespace embshard {

EMBSHARD_INLINE collection_reader::collection_reader(collection_reader&& other) noexcept = default;
EMBSHARD_INLINE collection_reader& collection_reader::operator=(collection_reader&& other) noexcept = default;
EMBSHARD_INLINE collection_reader::~collection_reader() = default;

EMBSHARD_INLINE collection_reader::collection_reader(std::unique_ptr<detail::versioned_model_reader> state)
    : state_(std::move(state)) {}

EMBSHARD_INLINE const output_layout& collection_reader::pooled_layout(const keyed_batch& batch) {
  return state_->refresh().lay_out(batch, true);
}

EMBSHARD_INLINE const output_layout& collection_reader::sequence_layout(const keyed_batch& batch) {
  return state_->refresh().lay_out(batch, false);
}

EMBSHARD_INLINE const output_layout& collection_reader::last_layout() const { return state_->bound->layout(); }

EMBSHARD_INLINE lookup_result collection_reader::pool(const keyed_batch& batch, host_output out,
                                                      const miss_rules& misses) {
  return state_->run(batch, true, out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result collection_reader::gather(const keyed_batch& batch, host_output out,
                                                        const miss_rules& misses) {
  return state_->run(batch, false, out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result collection_reader::pool_async(const keyed_batch& batch, device_output out,
                                                            const miss_rules& misses) {
  return state_->run(batch, true, out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result collection_reader::gather_async(const keyed_batch& batch, device_output out,
                                                              const miss_rules& misses) {
  return state_->run(batch, false, out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result collection_reader::wait() { return state_->wait(); }

EMBSHARD_INLINE std::uint64_t collection_reader::refresh() {
  state_->refresh();
  return state_->version;
}

EMBSHARD_INLINE std::optional<read_path> collection_reader::path() const { return state_->bound->path(); }

}  // namespace embshard
