// What `read_state_dict` returns.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "embshard/serving/table_config.hpp"

namespace embshard {

/// The tables of a state dict, and what its files leave in doubt.
struct state_dict {
  std::vector<table_config> tables;
  /// The tensors of two or more dimensions that are part of no table, such as the weights of dense layers.
  std::vector<std::string> left_out = {};
  /// False if there is no configuration and the writer sorted the tensors, as the safetensors package does, or numbered
  /// its files. The tables are then in the order of their keys, so the columns of a pooled output may not be in the
  /// model's order.
  bool is_order_known = true;
  /// Sentences to show the user: that the order is unknown, that tensors which may be tables were left out, that rows
  /// are summed because nothing gives their pooling, that a configuration omits what an export states, and that the
  /// folder has another save.
  std::vector<std::string> warnings = {};
  /// For each table of a checkpoint, by its name, the tensor that has its first rows.
  std::map<std::string, std::string> tensors = {};
};

}  // namespace embshard
