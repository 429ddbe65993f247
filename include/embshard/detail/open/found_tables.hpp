// Decides which tables of a file make up the model, and in which precision.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/open/catalog.hpp"
#include "embshard/detail/open/model_files.hpp"
#include "embshard/open/open_options.hpp"

namespace embshard::detail {

struct found_tables {
  std::vector<table_config> tables = {};  ///< Each names its precision, unless a plan file is to.
  std::vector<std::string> warnings = {};
  std::map<std::string, std::string> left_out = {};  ///< Why, for each matrix that is none of them.
  std::map<std::string, std::string> tensors = {};   ///< As in `state_dict`.
  std::vector<std::string> paths = {};               ///< The files that they are in.
  std::optional<published_model> published = {};     ///< In place of files.
};

found_tables find_tables(const catalog& built, const std::string& path, const open_options& options,
                         const option_names& names = {});

/// `wanted`, or if that is empty the source's own. Throws if rows cannot be encoded in it.
std::string precision_for(const catalog& built, const matrix_source& source, const std::string& wanted,
                          const option_names& names);

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/open/found_tables.ipp"
#endif
