// What a log of requests tells the planner of one table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "embshard/detail/open/request_log.hpp"
#include "embshard/sharding/model_spec.hpp"

namespace embshard::detail {

/// An id that a virtual table has no row for takes no read and no place in a cache, unless the table is managed.
/// Then it is replaced by the row that it reads, which only has to stand for that row in the counts.
inline void resolve_ids_without_rows(std::vector<std::int64_t>& sample, const matrix_source& source) {
  std::unordered_set<std::int64_t> absent(sample.begin(), sample.end());
  source.ids->for_each({0, source.rows}, [&](std::int64_t id, std::uint64_t /*row*/) { absent.erase(id); });
  const collision_rule* rule = collisions_of(source);
  std::size_t kept = 0;
  for (const std::int64_t id : sample) {
    if (!absent.contains(id)) {
      sample[kept++] = id;
    } else if (const std::optional<std::uint64_t> row = rule != nullptr ? rule->row_for_miss(id) : std::nullopt) {
      sample[kept++] = static_cast<std::int64_t>(*row);
    }
  }
  sample.resize(kept);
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
  std::optional<id_resolver> resolver;
  if (!takes_any_id(table.source)) resolver.emplace(resolver_of(table));
  const auto add = [&](std::int64_t id) {
    if (!resolver) {
      if (table.use.is_sequence || id != table.use.rules.padding_idx) spec.sample.push_back(id);
    } else if (const std::int64_t row = resolver->row_of(id); row >= 0) {
      spec.sample.push_back(row);
    }
  };
  spec.sample.reserve(ids);
  for (std::size_t sample = 0; sample < log.samples && ids != 0; ++sample) {
    for (const logged_feature* feature : features) {
      for (std::size_t i = feature->offsets[sample]; i < feature->offsets[sample + 1]; ++i) add(feature->ids[i]);
    }
  }
  if (table.source.ids != nullptr) resolve_ids_without_rows(spec.sample, table.source);
  const auto a_sample = [&](std::size_t count) {
    return static_cast<double>(count) / static_cast<double>(log.samples) +
           static_cast<double>(keys.size() - features.size());
  };
  spec.pooling_factor = a_sample(spec.sample.size());
  if (table.use.is_sequence) spec.bags = a_sample(ids);
}

}  // namespace embshard::detail
