// The definitions for virtual_index.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/load/virtual_index.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"

namespace embshard::detail {

EMBSHARD_INLINE id_buckets::id_buckets(std::uint64_t ids, index_span counts, std::uint64_t rows)
    : id_count(ids), starts(1) {
  if (ids == 0 || ids > std::uint64_t{1} << 63 || counts.size() == 0 || ids % counts.size() != 0)
    fail(errc::invalid_argument, "a virtual table has 1 to 2^63 ids in buckets of one size, not ", ids, " in ",
         counts.size());
  for (std::size_t bucket = 0; bucket < counts.size(); ++bucket) {
    if (static_cast<std::uint64_t>(counts[bucket]) > rows - starts.back())
      fail(errc::size_mismatch, "bucket ", bucket, " counts ", counts[bucket], " rows, but ", rows - starts.back(),
           " are left");
    starts.push_back(starts.back() + static_cast<std::uint64_t>(counts[bucket]));
  }
  if (starts.back() != rows)
    fail(errc::size_mismatch, "the buckets count ", starts.back(), " rows, but there are ", rows);
}

EMBSHARD_INLINE void virtual_source::for_each(index_range some,
                                              function_ref<void(std::int64_t, std::uint64_t)> visit) const {
  std::vector<std::int64_t> ids;
  for (std::uint64_t first = 0; first < some.size(); first += ids.size()) {
    ids.resize(std::min<std::uint64_t>(some.size() - first, 1 << 17));
    read(some.begin + first, ids);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != no_id) visit(ids[i], first + i);
    }
  }
}

EMBSHARD_INLINE std::shared_ptr<const virtual_source> virtual_source_of(id_space space, std::vector<std::int64_t> ids,
                                                                        std::optional<std::int64_t> no_id) {
  const auto kept = std::make_shared<const std::vector<std::int64_t>>(std::move(ids));
  const auto read = [kept](std::uint64_t first, std::span<std::int64_t> out) {
    std::copy_n(kept->data() + first, out.size(), out.begin());
  };
  return std::make_shared<virtual_source>(virtual_source{std::move(space), kept->size(), read, no_id});
}

EMBSHARD_INLINE std::int64_t unused_id(std::span<const std::int64_t> ids) {
  std::vector<bool> is_used(ids.size() + 1);
  for (const std::int64_t id : ids) {
    if (const std::uint64_t place = ~static_cast<std::uint64_t>(id); place < is_used.size()) is_used[place] = true;
  }
  return -1 - (std::find(is_used.begin(), is_used.end(), false) - is_used.begin());
}

EMBSHARD_INLINE void check_has_ids_for_rows(const matrix_source& source) {
  if (source.ids != nullptr && source.ids->rows != source.rows)
    fail(errc::size_mismatch, "there are ", source.ids->rows, " ids for ", source.rows, " rows");
}

EMBSHARD_INLINE std::shared_ptr<id_index> make_id_index(std::uint64_t ids, const memory_ledger& ledger,
                                                        const std::string& table, memory_limits limits) {
  struct accounted_index {
    memory_accounts accounts;
    std::optional<id_index> index = {};
  };
  const std::shared_ptr<accounted_index> made(new accounted_index{{ledger, table, {}, limits}});
  return {made, &made->index.emplace(ids, made->accounts.host(nullptr, memory_role::ids))};
}

inline void check_is_in_its_bucket(const id_buckets& buckets, std::int64_t id, std::uint64_t row) {
  if (static_cast<std::uint64_t>(id) >= buckets.id_count)
    fail(errc::bad_id, "row ", row, " has id ", id, ", which is out of range [0, ", buckets.id_count, ")");
  const std::uint64_t bucket = static_cast<std::uint64_t>(id) / buckets.size();
  if (row < buckets.starts[bucket] || row >= buckets.starts[bucket + 1]) {
    fail(errc::bad_id, "row ", row, " has id ", id, " of bucket ", bucket, ", but by the counts that bucket is rows ",
         to_string({buckets.starts[bucket], buckets.starts[bucket + 1]}));
  }
}

EMBSHARD_INLINE std::shared_ptr<const virtual_index> index_of_rows(const virtual_source& source, index_range rows,
                                                                   const memory_ledger& ledger,
                                                                   const std::string& table, memory_limits limits) {
  if (!source.read) return std::make_shared<virtual_index>(virtual_index{source.space, nullptr});
  if (rows.size() > id_index::most_rows)
    fail(errc::invalid_argument, "a virtual table has up to 2^32 - 1 rows, not ", rows.size());
  // A managed table never grows, and a live one needs 8 of its 24 bytes a row for the row's id.
  const std::uint64_t spare = source.space.collisions != nullptr ? 0 : rows.size() / 3;
  const std::shared_ptr<id_index> map = make_id_index(rows.size() + spare, ledger, table, limits);
  // Ids wait for a few more, while their buckets come from memory.
  std::vector<std::pair<std::int64_t, std::uint64_t>> waiting;
  const auto add_waiting = [&] {
    for (const auto& [id, row] : waiting) {
      if (const std::int64_t earlier = map->find(id); earlier >= 0)
        fail(errc::invalid_argument, "id ", id, " is listed twice, for rows ",
             rows.begin + static_cast<std::uint64_t>(earlier), " and ", rows.begin + row);
      map->add(id, row);
    }
    waiting.clear();
  };
  source.for_each(rows, [&](std::int64_t id, std::uint64_t row) {
    if (source.space.buckets) check_is_in_its_bucket(*source.space.buckets, id, rows.begin + row);
    map->prefetch(id);
    waiting.emplace_back(id, row);
    if (waiting.size() == 64) add_waiting();
  });
  add_waiting();
  return std::make_shared<virtual_index>(virtual_index{source.space, map});
}

}  // namespace embshard::detail
