// Where TorchRec's managed collision sends an id, as far as that does not depend on the ids that it holds.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "embshard/core/range.hpp"

namespace embshard::detail {

/// MurmurHash3 (x64, 128 bits, seed 0) of the 16 bytes of `key` and 0, with its two halves XORed.
inline std::uint64_t murmur_of_key(std::int64_t key) {
  const auto finish = [](std::uint64_t half) {
    half = (half ^ half >> 33) * 0xff51afd7ed558ccd;
    half = (half ^ half >> 33) * 0xc4ceb9fe1a85ec53;
    return half ^ half >> 33;
  };
  constexpr std::uint64_t length = 16;
  const std::uint64_t mixed = std::rotl(static_cast<std::uint64_t>(key) * 0x87c37b91114253d5, 31) * 0x4cf5ad432745937f;
  const std::uint64_t first = std::rotl(mixed, 27) * 5 + 0x52dce729, second = (first * 5 + 0x38495ab5) ^ length;
  const std::uint64_t sum = (first ^ length) + second, low = finish(sum), high = finish(sum + second);
  return (low + high) ^ (low + 2 * high);
}

/// A table's rows are in segments, and each id belongs to one. They are the trainer's shards if the table is sorted
/// (MCH), and the buckets if it is hashed (MPZCH).
struct collision_rule {
  bool is_hashed = false;
  std::vector<std::uint64_t> starts;  ///< The first row of each segment, and the end.
  std::uint64_t input_hash_size = 0;  ///< Segments take equal runs of so many ids. With 0 they take ids in turn.
  // The rest are only for a hashed table.
  std::uint64_t reserved_slots = 0;  ///< At the end of each segment. If there are any, all misses read them.
  bool divides_keys = false;         ///< A slot holds an id's number within its segment, and not the id.
  bool drops_misses = false;

  [[nodiscard]] std::uint64_t segments() const { return starts.size() - 1; }
  [[nodiscard]] index_range rows_of(std::size_t segment) const { return {starts[segment], starts[segment + 1]}; }
  /// The length of a segment's run of ids, or 0.
  [[nodiscard]] std::uint64_t run() const { return (input_hash_size + segments() - 1) / segments(); }

  /// The number of valid ids, which start at 0, unless all 64-bit values are valid. TorchRec raises for the others.
  [[nodiscard]] std::optional<std::uint64_t> id_count() const {
    if (!is_hashed || input_hash_size == 0) return std::nullopt;
    return std::min(run() * segments(), std::uint64_t{1} << 63);
  }

  /// The segment of a valid id, and the key that it has there.
  [[nodiscard]] std::pair<std::size_t, std::int64_t> place_of(std::int64_t id) const {
    const auto bits = static_cast<std::uint64_t>(id);
    if (const std::uint64_t length = run(); bits < length * segments())
      return {bits / length, divides_keys ? static_cast<std::int64_t>(bits % length) : id};
    // FBGEMM's operator takes an id as unsigned, where the hashed module's Python rounds a division down.
    if (!is_hashed) return {bits % segments(), id};
    const auto count = static_cast<std::int64_t>(segments()), borrow = static_cast<std::int64_t>(id % count < 0);
    return {static_cast<std::size_t>(id % count + borrow * count), divides_keys ? id / count - borrow : id};
  }

  /// The row that a valid id reads if it has none of its own, or none if it is dropped from its bag.
  [[nodiscard]] std::optional<std::uint64_t> row_for_miss(std::int64_t id) const {
    if (drops_misses) return std::nullopt;
    const auto [segment, key] = place_of(id);
    const index_range rows = rows_of(segment);
    if (!is_hashed) return rows.end - 1;
    const std::uint64_t shared = reserved_slots != 0 ? reserved_slots : rows.size();
    return rows.end - shared + murmur_of_key(key) % shared;
  }

  /// Tells rules apart.
  [[nodiscard]] std::uint64_t fingerprint() const {
    std::uint64_t hash = (is_hashed ? 1U : 0U) | (divides_keys ? 2U : 0U) | (drops_misses ? 4U : 0U);
    const auto add = [&](std::uint64_t value) { hash = murmur_of_key(static_cast<std::int64_t>(hash)) ^ value; };
    add(input_hash_size), add(reserved_slots);
    for (const std::uint64_t start : starts) add(start);
    return hash;
  }

  /// Throws unless it is a rule for a table of so many rows.
  void check(std::uint64_t rows) const {
    const char* segment_name = is_hashed ? "bucket" : "shard";
    if (starts.size() < 2 || starts.front() != 0 || starts.back() != rows)
      fail(errc::size_mismatch, "its output_segments must go from 0 to its ", rows, " rows");
    for (std::size_t segment = 0; segment < segments(); ++segment) {
      if (rows_of(segment).empty()) fail(errc::invalid_argument, "its ", segment_name, " ", segment, " has no rows");
      if (rows_of(segment).size() <= reserved_slots)
        fail(errc::invalid_argument, "it reserves ", reserved_slots, " slots of each bucket, but bucket ", segment,
             " has only ", rows_of(segment).size());
    }
    if (input_hash_size >> 63 != 0)
      fail(errc::invalid_argument, "its input_hash_size is ", input_hash_size, "; the limit is 2^63 - 1");
  }
};

}  // namespace embshard::detail
