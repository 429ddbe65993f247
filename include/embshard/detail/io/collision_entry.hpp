// A managed-collision table's rule in a saved collection's manifest. Needs nlohmann/json.
#pragma once

#include <cstdint>
#include <string_view>

#include "embshard/detail/io/json_fields.hpp"
#include "embshard/detail/load/collision_rule.hpp"

namespace embshard::detail {

inline constexpr std::string_view collision_kinds[] = {"sorted", "hashed"};

inline std::string_view kind_name_of(const collision_rule& rule) { return collision_kinds[rule.is_hashed ? 1 : 0]; }

inline nlohmann::ordered_json json_of_rule(const collision_rule& rule) {
  nlohmann::ordered_json json = {
      {"kind", kind_name_of(rule)}, {"segments", rule.starts}, {"input_hash_size", rule.input_hash_size}};
  if (!rule.is_hashed) return json;
  json["reserved_slots"] = rule.reserved_slots;
  json["divides_keys"] = rule.divides_keys;
  json["drops_misses"] = rule.drops_misses;
  return json;
}

inline collision_rule rule_in_json(const json_field& json, std::uint64_t rows) {
  collision_rule rule{json["kind"].one_of(collision_kinds) == 1, json["segments"].each(&json_field::count),
                      json["input_hash_size"].count()};
  if (rule.is_hashed) {
    json.expect_keys({"kind", "segments", "input_hash_size", "reserved_slots", "divides_keys", "drops_misses"});
    rule.reserved_slots = json["reserved_slots"].count();
    rule.divides_keys = json["divides_keys"].flag();
    rule.drops_misses = json["drops_misses"].flag();
  } else {
    json.expect_keys({"kind", "segments", "input_hash_size"});
  }
  try {
    rule.check(rows);
  } catch (const error& cause) {
    json.refuse("does not fit its table: ", cause.what());
  }
  return rule;
}

}  // namespace embshard::detail
