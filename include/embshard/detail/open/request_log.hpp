// Reads a file of real requests for a model's tables. docs/tool.md has its format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard::detail {

struct logged_feature {
  std::vector<std::int64_t> ids = {};
  std::vector<std::size_t> offsets = {};  ///< The start of each sample's bag, and then the end.
  std::vector<float> weights = {};        ///< None, or one for each id.
};

struct request_log {
  std::map<std::string, logged_feature> features = {};  ///< Those that the tables read, by key.
  std::vector<std::string> lacking = {};                ///< The keys that tables read and the file lacks.
  std::size_t samples = 0;                              ///< The first of the file's, which each feature has.
  std::uint64_t samples_in_file = 0;

  /// Such as "the first 1000 of 5000 samples".
  [[nodiscard]] std::string extent() const;
  /// Such as "the features 'a', 'b'".
  [[nodiscard]] std::string lacking_text() const;
};

/// Reads as many of the first samples as have `most_ids` ids, where an empty bag counts as one. Throws for an id of
/// theirs that a table refuses, and for lengths or offsets anywhere in the file that do not fit its ids.
request_log read_requests(const std::string& path, const std::vector<table_config>& tables, std::uint64_t most_ids,
                          std::uint64_t most_samples = UINT64_MAX);

inline std::vector<std::string> keys_of(const table_config& table) {
  return table.use.features.empty() ? std::vector{table.source.name} : table.use.features;
}

/// For a virtual table, the "row" that it gives for an id is that id. Not for a table of `every_id`.
inline id_resolver resolver_of(const table_config& table) {
  return {table.use.rules, id_count_of(table.source), !table.use.is_sequence};
}

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/open/request_log.ipp"
#endif
