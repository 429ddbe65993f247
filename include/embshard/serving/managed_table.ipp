// The definitions for managed_table.hpp.
//
// A row is given the id for which TorchRec's search would end at it. Whatever else a slot holds is never found, so the
// map and the rule for misses together answer as the search does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "embshard/detail/load/collision_rule.hpp"
#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/serving/managed_table.hpp"

namespace embshard {
namespace detail {

/// Collects the ids of a managed table's rows.
class found_ids {
 public:
  explicit found_ids(std::uint64_t rows) : ids_(rows), has_id_(rows) {}

  void add(std::int64_t id, std::uint64_t row) {
    if (has_id_[row]) fail(errc::invalid_argument, "row ", row, " is given to both id ", ids_[row], " and id ", id);
    ids_[row] = id, has_id_[row] = true;
  }

  std::shared_ptr<const virtual_source> source_with(collision_rule rule) && {
    const std::int64_t no_id = unused_id(ids_);
    for (std::size_t row = 0; row < ids_.size(); ++row) ids_[row] = has_id_[row] ? ids_[row] : no_id;
    return virtual_source_of({{}, std::make_shared<collision_rule>(std::move(rule))}, std::move(ids_), no_id);
  }

 private:
  std::vector<std::int64_t> ids_;
  std::vector<bool> has_id_;
};

inline void check_has_each_row(const char* name, index_span entries, std::uint64_t rows) {
  if (entries.size() != rows) fail(errc::size_mismatch, "it has ", entries.size(), " ", name, " for ", rows, " rows");
}

/// TorchRec pads them with -1. If there are none, the rows are cut into `count` equal parts.
inline std::vector<std::uint64_t> segment_starts(index_span given, std::uint64_t count, std::uint64_t rows) {
  std::vector<std::uint64_t> starts;
  for (std::size_t i = 0; i < given.size() && given[i] != -1; ++i)
    starts.push_back(static_cast<std::uint64_t>(given[i]));
  if (given.size() != 0) return starts;
  if (count == 0 || rows == 0 || rows % count != 0)
    fail(errc::size_mismatch, "its ", rows, " rows do not make ", count, " equal buckets or shards of at least one");
  for (std::uint64_t segment = 0; segment <= count; ++segment) starts.push_back(rows / count * segment);
  return starts;
}

inline void find_sorted_ids(const sorted_collision& state, const collision_rule& rule, std::size_t shard,
                            found_ids& found) {
  const index_range rows = rule.rows_of(shard);
  for (std::uint64_t slot = rows.begin; slot < rows.end; ++slot) {
    const std::int64_t id = id_at(state.sorted_raw_ids, slot), row = state.remapped_ids_mapping[slot];
    if (!rows.contains(static_cast<std::uint64_t>(row)))
      fail(errc::bad_id, "slot ", slot, " is mapped to row ", row, ", outside the rows ", to_string(rows),
           " of its shard");
    if (slot != rows.begin && id <= id_at(state.sorted_raw_ids, slot - 1)) {
      // A search ends at the first of equal ids. So 2^63 - 1, which pads a shard, has the row of the first free slot.
      if (id == id_at(state.sorted_raw_ids, slot - 1)) continue;
      fail(errc::invalid_argument, "its ids are not sorted at slot ", slot,
           ". Shards are sorted separately, so give the output_segments that they were trained with");
    }
    if (rule.place_of(id).first == shard) found.add(id, static_cast<std::uint64_t>(row));
  }
}

/// The id that has `key` in `bucket`, if there is one.
inline std::optional<std::int64_t> id_with_key(const collision_rule& rule, std::size_t bucket, std::int64_t key) {
  auto bits = static_cast<std::uint64_t>(key);
  if (rule.divides_keys) bits = rule.run() == 0 ? bits * rule.segments() + bucket : bucket * rule.run() + bits;
  const auto id = static_cast<std::int64_t>(bits);
  // One that has overflowed does not lead back to its key.
  if (const std::optional<std::uint64_t> count = rule.id_count(); count && bits >= *count) return std::nullopt;
  return rule.place_of(id) == std::pair(bucket, key) ? std::optional(id) : std::nullopt;
}

inline void find_hashed_ids(const hashed_collision& state, const collision_rule& rule, std::size_t bucket,
                            found_ids& found) {
  const std::uint64_t first = rule.starts[bucket], slots = rule.rows_of(bucket).size() - rule.reserved_slots;
  // An empty slot does not end a search, and is a match for the key -1.
  const auto search = [&](std::int64_t key) -> std::optional<std::uint64_t> {
    std::uint64_t slot = murmur_of_key(key) % slots;
    for (std::uint64_t left = std::min(state.max_probe, slots); left != 0; --left) {
      if (id_at(state.identities, first + slot) == key) return slot;
      if (++slot == slots) slot = 0;
    }
    return std::nullopt;
  };
  const std::optional<std::uint64_t> found_empty = search(-1);
  for (std::uint64_t slot = 0; slot < slots; ++slot) {
    const std::int64_t key = id_at(state.identities, first + slot);
    if ((key == -1 ? found_empty : search(key)) != slot) continue;
    if (const std::optional<std::int64_t> id = id_with_key(rule, bucket, key)) found.add(*id, first + slot);
  }
}

}  // namespace detail

EMBSHARD_INLINE matrix_source managed_matrix(matrix_source weight, const sorted_collision& state) {
  detail::naming_table(weight.name, [&] {
    detail::check_has_each_row("sorted_raw_ids", state.sorted_raw_ids, weight.rows);
    detail::check_has_each_row("entries of remapped_ids_mapping", state.remapped_ids_mapping, weight.rows);
    const detail::collision_rule rule{false, detail::segment_starts(state.output_segments, 1, weight.rows),
                                      state.input_hash_size};
    rule.check(weight.rows);
    detail::found_ids found(weight.rows);
    for (std::size_t shard = 0; shard < rule.segments(); ++shard) detail::find_sorted_ids(state, rule, shard, found);
    weight.ids = std::move(found).source_with(rule);
  });
  return weight;
}

EMBSHARD_INLINE matrix_source managed_matrix(matrix_source weight, const hashed_collision& state) {
  detail::naming_table(weight.name, [&] {
    detail::check_has_each_row("identities", state.identities, weight.rows);
    const detail::collision_rule rule{
        .is_hashed = true,
        .starts = detail::segment_starts(state.output_segments, state.total_num_buckets, weight.rows),
        .input_hash_size = state.input_hash_size,
        .reserved_slots = state.reserved_slots,
        .divides_keys = state.inference_dispatch_div_train_world_size,
        .drops_misses = state.disable_fallback};
    rule.check(weight.rows);
    if (rule.segments() != state.total_num_buckets)
      detail::fail(errc::size_mismatch, "its output_segments make ", rule.segments(),
                   " buckets, but total_num_buckets is ", state.total_num_buckets);
    detail::found_ids found(weight.rows);
    for (std::size_t bucket = 0; bucket < rule.segments(); ++bucket)
      detail::find_hashed_ids(state, rule, bucket, found);
    weight.ids = std::move(found).source_with(rule);
  });
  return weight;
}

}  // namespace embshard
