// The definitions for memory_ledger.hpp.
#pragma once

#include <cstddef>
#include <memory>

#include "embshard/core/memory_ledger.hpp"
#include "embshard/detail/memory/ledger_state.hpp"

namespace embshard {

EMBSHARD_INLINE memory_ledger::memory_ledger() : memory_ledger(0) {}

EMBSHARD_INLINE memory_ledger::memory_ledger(std::size_t history)
    : state_(std::make_shared<detail::ledger_state>(history)) {}

EMBSHARD_INLINE memory_snapshot memory_ledger::snapshot() const { return state_->snapshot(); }

}  // namespace embshard
