// A ledger's snapshot as the file that PyTorch's memory viewer opens.
#pragma once

#include <string>

#include "embshard/core/bits.hpp"
#include "embshard/core/memory_ledger.hpp"

namespace embshard {

/// Writes a file for pytorch.org/memory_viz and `torch.cuda._memory_viz`, whole or not at all. Those know only numbered
/// devices, so host memory, pinned memory and drives are the three after the last GPU that it names. Each block's stack
/// is its role, table, tier and kind of memory. Throws `errc::io` if it cannot write.
void save_memory_snapshot(const std::string& path, const memory_snapshot& taken);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/memory_snapshot.ipp"
#endif
