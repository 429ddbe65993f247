// The definitions for prefetch.hpp.
#pragma once

#include <memory>
#include <utility>

#include "embshard/detail/engine/prefetch_pool.hpp"
#include "embshard/serving/prefetch.hpp"

namespace embshard {

EMBSHARD_INLINE detail::prefetch_ticket::prefetch_ticket(std::shared_ptr<prefetch_pool> pool)
    : pool_(std::move(pool)), batch_(pool_->take().release()) {}

EMBSHARD_INLINE detail::prefetch_ticket::~prefetch_ticket() {
  if (batch_ != nullptr) pool_->give_back(std::unique_ptr<staged_batch>(batch_));
}

EMBSHARD_INLINE bool prefetched::wait(deadline limit) { return ticket_.batch().wait(limit); }

}  // namespace embshard
