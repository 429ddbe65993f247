// A table's own rules, for the calls of a reader that give none.
#pragma once

#include <span>
#include <vector>

#include "embshard/core/device_batch.hpp"
#include "embshard/core/id_rules.hpp"
#include "embshard/serving/miss_rules.hpp"

namespace embshard::detail {

/// It has no pruning map, since no file gives a table one.
class fallback_rules {
 public:
  fallback_rules(const id_rules& rules, std::span<const float> default_row)
      : own_{rules.padding_idx, rules.bad_ids, {}, rules.wraps_negative},
        default_row_(default_row.begin(), default_row.end()) {}

  const id_rules& complete(const id_rules& given) { return fill(host_ = given); }

  const device_id_rules& complete(const device_id_rules& given) {
    if (!default_row_.empty())
      fail(errc::unsupported,
           "a table that has a default row takes ids in device memory only through its model's reader");
    return fill(device_ = given);
  }

  const miss_rules& complete(const miss_rules& given) {
    misses_ = given;
    if (given.default_row.empty()) misses_.default_row = default_row_;
    return misses_;
  }

 private:
  template <class Rules>
  Rules& fill(Rules& rules) const {
    if (!rules.padding_idx) rules.padding_idx = own_.padding_idx;
    if (rules.bad_ids == on_bad_id::raise) rules.bad_ids = own_.bad_ids;
    rules.wraps_negative = rules.wraps_negative || own_.wraps_negative;
    return rules;
  }

  id_rules own_, host_;
  std::vector<float> default_row_;
  device_id_rules device_;
  miss_rules misses_;
};

}  // namespace embshard::detail
