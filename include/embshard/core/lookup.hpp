// What a lookup takes and returns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embshard/core/batch.hpp"
#include "embshard/core/id_rules.hpp"
#include "embshard/core/output.hpp"
#include "embshard/core/simd/target.hpp"

namespace embshard {

/// The counts that a lookup returns, and the version that it read.
struct lookup_result {
  std::size_t bad_ids = 0;       ///< Ids that named no row, under a policy that does not raise.
  std::size_t rows_fetched = 0;  ///< Rows that were read from storage or sent to the GPU, and found in no cache.
  std::size_t missing = 0;       ///< Ids whose row was not stored, or not read by the deadline.
  std::uint64_t version = 0;     ///< The version of a `live_collection` that every row came from.
};

}  // namespace embshard
