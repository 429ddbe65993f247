// The CPU operator behind FBGEMM's IntNBitTableBatchedEmbeddingBagsCodegen, called through PyTorch's dispatcher.
#pragma once

#include <functional>
#include <span>

#include "model/suite.hpp"

namespace bench {

/// Pools a batch, and copies the result to `out` unless that is empty.
using batched_peer = std::function<void(model_batch& batch, int threads, std::span<float> out)>;

/// Its tables are in the memory that PyTorch gives it. They are INT4, or INT8 with FP16 scales.
batched_peer load_fbgemm(const std::string& library, const std::vector<es::table_config>& tables);

}  // namespace bench
