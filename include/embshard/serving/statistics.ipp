// The definitions for statistics.hpp.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "embshard/serving/statistics.hpp"

namespace embshard::detail {

EMBSHARD_INLINE std::shared_ptr<reader_counters> counter_registry::open(const std::string& table,
                                                                        std::vector<std::string> tiers) {
  auto made = std::make_shared<reader_counters>(table, std::move(tiers));
  const std::scoped_lock lock(mutex_);
  open_.remove_if([&, this](const std::shared_ptr<reader_counters>& counters) {
    if (counters.use_count() != 1) return false;
    std::shared_ptr(counters).reset();  // Unlike the count, dropping a copy orders us after its last user.
    add_to(closed_, *counters);
    return true;
  });
  add_to(closed_, *made);
  open_.push_back(made);
  return made;
}

EMBSHARD_INLINE statistics_report counter_registry::read() const {
  const std::scoped_lock lock(mutex_);
  statistics_report report = closed_;
  for (const auto& counters : open_) add_to(report, *counters);
  return report;
}

EMBSHARD_INLINE void counter_registry::add_to(statistics_report& report, const reader_counters& counters) {
  table_statistics& table = report[counters.table];
  table.add(counters);
  for (std::size_t i = 0; i < counters.tiers.size(); ++i) {
    if (!counters.tier_names[i].empty()) table.tiers[counters.tier_names[i]].add(counters.tiers[i]);
  }
}

}  // namespace embshard::detail
