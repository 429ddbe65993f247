// Checks and loads the tables of a model, whose precisions and tiers are chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "embshard/detail/engine/table_kernels.hpp"
#include "embshard/detail/load/loading.hpp"
#include "embshard/serving/places.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard::detail {

struct model;

/// Throws for what would otherwise fail only at a lookup, or at its first miss.
void check_use(const std::string& name, const table_use& use, const row_format& format, std::size_t dim,
               std::uint64_t ids, bool is_virtual);

/// Throws if the source's files were written over, and the table has something that was made for their old rows.
void check_not_outdated(const table_config& table);

std::shared_ptr<const model> make_model(std::vector<collection_table> tables);

/// A precision, with the kernels that some tiers can need.
struct erased_precision {
  row_format format;
  encoder_set (*encoders)(instruction_set);
  std::string_view quantizer;
  table_kernels kernels;
};

template <class P, class... Shards>
erased_precision erase_precision() {
  static_assert(explain_precision<P>());
  return {format_of<P>(), encoders_for<P>, type_name_of<P>(), kernels_of_table<P, Shards...>()};
}

const erased_precision& precision_of(const table_config& table, std::span<const erased_precision> precisions);

table_recipe recipe_for(const table_config& table, const erased_precision& erased, const std::vector<place>& where,
                        const load_options& loading);

/// Calls `use(table, recipe, plan)` for each, once the names, precisions, plans and uses of all have been checked.
void for_each_checked(const std::vector<table_config>& tables, std::span<const erased_precision> precisions,
                      const std::vector<place>& where, const load_options& loading,
                      function_ref<void(const table_config&, const table_recipe&, const plan&)> use);

std::vector<collection_table> load_tables(const std::vector<table_config>& tables,
                                          const std::vector<erased_precision>& precisions,
                                          const std::vector<place>& where, const load_options& loading);

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/load/load_tables.ipp"
#endif
