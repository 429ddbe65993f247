// The storage policy: a place for rows that have to be read before they can be used.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "embshard/core/range.hpp"
#include "embshard/core/rows.hpp"

namespace embshard {

/// What a tier or a storage is told of the shard that it is to hold.
struct shard_info {
  std::string table;      ///< The table's name.
  std::string precision;  ///< The precision's name, for the record: the bytes are opaque.
  std::size_t dim = 0;    ///< Of the whole table.
  index_range rows;
  index_range columns;
  row_size size;  ///< The codes of these columns, and the parameters of the whole row.
  std::uint64_t table_rows = rows.end;
  double tier_share = 1;  ///< Its part of the bytes that the table has on this tier.
};

/// One row to read.
struct row_request {
  std::uint64_t row;       ///< Counted from the start of the shard.
  std::byte* destination;  ///< Receives the codes and then the parameters.
};

namespace detail {

/// Built from its options, given its rows in order, sealed, and from then on only read.
template <class Shard, class Options>
concept fillable =
    std::constructible_from<Shard, const Options&, const shard_info&> && requires(Shard& shard, const host_rows& rows) {
      shard.append(rows);
      shard.seal();
    };

template <class Shard>
concept opens_sessions = requires(const Shard& shard, std::span<const row_request> requests) {
  shard.open().submit(requests);
  shard.open().wait();
};

}  // namespace detail

/// Holds the rows of one shard and reads them in batches.
///
///     struct options;                                // what the user passes to the table for this tier
///     Storage(const options&, const shard_info&);
///     void append(const host_rows& rows);            // the next rows; they are gone after the call
///     void seal();                                   // all rows are there
///     Session open() const;                          // once for each reader, from any thread
///
///     // Starts reading. Rows ascend and none repeats. The requests stay valid until `wait` ends.
///     void Session::submit(std::span<const row_request> requests);
///     void Session::wait();                          // returns when every destination is filled
///
/// If `submit` or `wait` throws, no destination may be written afterwards, and the session must stay usable.
template <class S>
concept storage = detail::fillable<S, typename S::options> && detail::opens_sessions<S>;

}  // namespace embshard
