// What a `model` shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/load/collision_rule.hpp"
#include "embshard/live/live_collection.hpp"

namespace embshard::detail {

/// A `live_collection` whose precisions and tiers were chosen at run time.
struct opened_live_model : live_model {
  opened_live_model(const std::vector<table_config>& tables, const std::vector<erased_precision>& precisions,
                    const std::vector<place>& where, const live_options& options)
      : live_model(tables, precisions, where, options) {}
};

struct opened_table {
  std::string name;
  std::uint64_t id_count;
  std::size_t dim;
  row_format format;
  table_use use;
  std::string tensor;  ///< That of its first rows, or empty if it is from no checkpoint.
  std::optional<collision_rule> collisions = {};
};

struct opened_model {
  std::string path;
  std::vector<opened_table> tables;
  model_plan planned;
  std::vector<std::string> warnings;
  std::map<std::string, std::string> left_out;
  std::vector<std::string> assumptions = {};
  /// One of these has the rows.
  std::optional<collection_lease> fixed = {};
  std::unique_ptr<opened_live_model> live = {};
  memory_ledger ledger = {};
  std::function<bool()> has_newer_version = {};  ///< Empty unless it is published.
};

}  // namespace embshard::detail
