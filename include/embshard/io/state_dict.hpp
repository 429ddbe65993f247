// A TorchRec or PyTorch state dict in safetensors, as the tables of a collection. Needs nlohmann/json.
#pragma once

#include <string>
#include <vector>

#include "embshard/io/checkpoint.hpp"
#include "embshard/io/packed_layout.hpp"
#include "embshard/io/state_dict_result.hpp"
#include "embshard/precision/builtin.hpp"
#include "embshard/serving/collection.hpp"

namespace embshard {

/// Reads the tables of a state dict, ready for a `collection`. `path` is what a `checkpoint` takes. Quantized rows are
/// kept as they are; TorchRec's INT8 is `int8_half`.
///
/// `config` is the path of a JSON file, which docs/torchrec.md describes. By default it is the one that embshard-export
/// has put in the file. Without either, each `embedding_bags.NAME.weight` or `embeddings.NAME.weight` is a table that
/// sums the feature of its name. `packed` describes U8 tensors, as far as the configuration does not.
///
/// Throws `error` for tensors that are missing or do not fit the configuration, for sampled scales that cannot be
/// right, and for a tensor that remaps or weighs a table's rows in a way that embshard does not apply.
state_dict read_state_dict(const std::string& path, const std::string& config = {}, const packed_layout& packed = {});

/// Returns the tables that `read_state_dict` finds, and prints its warnings on standard error.
std::vector<table_config> open_state_dict(const std::string& path, const std::string& config = {});

/// A U8 tensor of packed rows, as a source. If there are tensors called `NAME_qscale` and `NAME_qbias`, they hold the
/// scales and biases. Throws `error` if the tensor's width or its sampled scales do not fit `layout`.
matrix_source packed_matrix(checkpoint& model, const std::string& name, const packed_layout& layout);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/state_dict.ipp"
#endif
