// A TorchRec or PyTorch state dict in safetensors, as the tables of a collection. Needs nlohmann/json.
#pragma once

#include <string>
#include <vector>

#include "embshard/io/checkpoint.hpp"
#include "embshard/precision/builtin.hpp"
#include "embshard/serving/collection.hpp"

namespace embshard {

/// The tables of a state dict, ready for a `collection`. `path` is what a `checkpoint` takes. Quantized rows are kept
/// as they are; TorchRec's INT8 is `int8_half`.
///
/// `config` is the path of a JSON file, which docs/torchrec.md describes. By default it is the one that embshard-export
/// has put in the file. Without either, each float `embedding_bags.NAME.weight` or `embeddings.NAME.weight` is a table
/// that sums the feature of its name. Throws `error` for a managed-collision module, and for tensors that are missing
/// or do not fit the configuration.
std::vector<table_config> open_state_dict(const std::string& path, const std::string& config = {});

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/state_dict.ipp"
#endif
