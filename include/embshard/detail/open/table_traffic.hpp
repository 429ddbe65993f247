// What a log of requests tells the planner of one table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_set>
#include <vector>

#include "embshard/detail/open/request_log.hpp"
#include "embshard/sharding/model_spec.hpp"

namespace embshard::detail {

/// An id that a virtual table has no row for takes no read and no place in a cache.
inline void drop_ids_without_rows(std::vector<std::int64_t>& sample, const matrix_source& source) {
  std::unordered_set<std::int64_t> absent(sample.begin(), sample.end());
  std::vector<std::int64_t> ids;
  for (std::uint64_t first = 0; first < source.rows && !absent.empty(); first += ids.size()) {
    ids.resize(std::min<std::uint64_t>(source.rows - first, 1 << 16));
    source.ids->read(first, ids);
    for (const std::int64_t id : ids) absent.erase(id);
  }
  std::erase_if(sample, [&](std::int64_t id) { return absent.contains(id); });
}

/// A feature that the log lacks keeps its one id a sample.
inline void set_traffic(table_spec& spec, const table_config& table, const request_log& log) {
  const std::vector<std::string> keys = keys_of(table);
  std::vector<const logged_feature*> features;
  std::size_t ids = 0;
  for (const std::string& key : keys) {
    if (!log.features.contains(key)) continue;
    features.push_back(&log.features.at(key));
    ids += features.back()->ids.size();
  }
  const id_resolver resolver = resolver_of(table);
  spec.sample.reserve(ids);
  for (std::size_t sample = 0; sample < log.samples && ids != 0; ++sample) {
    for (const logged_feature* feature : features) {
      for (std::size_t i = feature->offsets[sample]; i < feature->offsets[sample + 1]; ++i) {
        if (const std::int64_t row = resolver.row_of(feature->ids[i]); row >= 0) spec.sample.push_back(row);
      }
    }
  }
  if (table.source.ids != nullptr) drop_ids_without_rows(spec.sample, table.source);
  const auto a_sample = [&](std::size_t count) {
    return static_cast<double>(count) / static_cast<double>(log.samples) +
           static_cast<double>(keys.size() - features.size());
  };
  spec.pooling_factor = a_sample(spec.sample.size());
  if (table.use.is_sequence) spec.bags = a_sample(ids);
}

}  // namespace embshard::detail
