// The input of a whole model: TorchRec's KeyedJaggedTensor, as a view.
#pragma once

#include <span>
#include <string>

#include "embshard/core/batch.hpp"

namespace embshard {

/// The bags of several features. It copies nothing. Keys may come in any order, and those that no table reads are
/// passed over.
struct keyed_batch {
  std::span<const std::string> keys;
  index_span ids;                       ///< By key, and then by sample.
  index_span lengths = {};              ///< Of each bag, in the same order;
  index_span offsets = {};              ///< or, if there are none, the bags + 1 sums of them from 0.
  std::span<const float> weights = {};  ///< None, or one for each id. A sequence lookup does not use them.
  index_span batch_sizes = {};          ///< The number of bags of each key. Without them, all keys have the same.
  index_span inverse = {};  ///< `[keys, samples]`: with `batch_sizes`, which of its key's bags each sample has.
};

}  // namespace embshard
