// How each table of a model is to be built.
#pragma once

#include <concepts>
#include <cstdint>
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

/// Says which model some rows belong to, and which of its versions they are.
struct model_revision {
  std::string model_id = {};  ///< The same for all versions of one model, or empty if it is not known.
  std::uint64_t version = 0;
  /// Tells these rows from others with the same id and version, or is 0. A delta gives a new one, and any other update
  /// clears it.
  std::uint64_t mark = 0;

  bool operator==(const model_revision&) const = default;
};

/// A table to be built. It has the name of its source.
struct table_config {
  matrix_source source;
  std::string precision = {};  ///< One of the collection's precisions, by name. By default it is the source's.
  table_use use = {};
  any_sharding sharding = {};
  /// If all the tables of a model have the same one, a save records it, and a live model starts at it. Clear it if
  /// you change the rows of `source`.
  model_revision revision = {};
};

namespace detail {

/// Tables of different revisions make a new model, which has none.
model_revision revision_of(const std::vector<table_config>& tables);

}  // namespace detail

/// Returns the tables, each cut as `planned` says. A table that names no precision gets the plan's.
std::vector<table_config> with_plan(std::vector<table_config> tables, const model_plan& planned);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/table_config.ipp"
#endif
