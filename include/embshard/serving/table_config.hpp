// How each table of a model is to be built.
#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "embshard/serving/matrix_source.hpp"
#include "embshard/serving/table_use.hpp"
#include "embshard/sharding/model_plan.hpp"
#include "embshard/sharding/strategies.hpp"

namespace embshard {

/// Any sharding, chosen at run time.
class any_sharding {
 public:
  /// Makes the sharding that puts the whole table on the first tier.
  any_sharding() : any_sharding(table_wise{}) {}
  /// Keeps a copy of `strategy`.
  template <sharding S>
    requires(!std::same_as<S, any_sharding>)
  any_sharding(S strategy)
      : cut_([strategy = std::move(strategy)](const table_shape& shape) { return strategy.cut(shape); }) {}

  [[nodiscard]] plan cut(const table_shape& shape) const { return cut_(shape); }

 private:
  std::function<plan(const table_shape&)> cut_;
};

/// A table to be built. It has the name of its source.
struct table_config {
  matrix_source source;
  std::string precision = {};  ///< One of the collection's precisions, by name. By default it is the source's.
  table_use use = {};
  any_sharding sharding = {};
};

/// Returns the tables, each cut as `planned` says. A table that names no precision gets the plan's.
std::vector<table_config> with_plan(std::vector<table_config> tables, const model_plan& planned);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/table_config.ipp"
#endif
