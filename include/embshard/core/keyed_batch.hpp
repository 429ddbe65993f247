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
  index_span ids;                       ///< All ids, ordered by key and then by sample.
  index_span lengths = {};              ///< The length of each bag, in the same order.
  index_span offsets = {};              ///< Without lengths, the start of each bag and then the end.
  std::span<const float> weights = {};  ///< None, or one for each id. Only tables that take weights use them.
  index_span batch_sizes = {};          ///< The number of bags of each key. Without them, all keys have the same.
  index_span inverse = {};  ///< `[keys, samples]`: with `batch_sizes`, which of its key's bags each sample has.
  /// The keys that have one bag for all the samples, such as those of the user in a ranking request. Each is pooled
  /// once, and its result goes to every sample.
  std::span<const std::string> shared = {};
};

}  // namespace embshard
