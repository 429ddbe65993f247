// The rows that one rank sends in an update, already sorted by the ranks that own them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/id_map.hpp"
#include "embshard/detail/live/staged_rows.hpp"
#include "embshard/detail/mpi/communicator.hpp"
#include "embshard/live/weight_route.hpp"

namespace embshard {
namespace detail {

/// What any rank knows of a table, whether or not it has rows of it.
struct routed_table {
  table_shape shape;
  plan layout;
  id_map pruning;
  weight_route whole_rows;  ///< From one shard that has them all.
  std::uint64_t id_count = 0;
  bool is_virtual = false;
};

using routed_model = std::vector<routed_table>;

inline std::size_t index_of(const routed_model& tables, const std::string& name) {
  for (std::size_t index = 0; index < tables.size(); ++index) {
    if (tables[index].whole_rows.table() == name) return index;
  }
  fail(errc::not_found, "the collection has no table '", name, "'");
}

/// A message is any number of these, each followed by its ids and then its values, as FP32. Ids with no
/// columns are erased.
struct sent_rows {
  std::uint64_t table, count;
  index_range columns;
};

class live_local_tables;

}  // namespace detail

/// Collects new rows for a `live_mpi_collection`. Values travel as FP32, to their owners only, who quantize them.
/// If several ranks set one id, the last rank wins. No `set` is collective, and one that throws adds nothing.
/// Tables that take any 64-bit id take no updates over MPI, and throw `errc::unsupported`.
class mpi_update {
 public:
  /// Call `live_mpi_collection::begin_update` to get one.
  mpi_update(std::shared_ptr<const detail::routed_model> tables, std::size_t ranks)
      : tables_(std::move(tables)), messages_(ranks) {}

  /// Gives `ids` new values in the columns of one of a trainer's shards. The arguments are those of
  /// `weight_route::split`. Throws `errc::bad_plan` for another model's route, if it would pass an owner by.
  mpi_update& set(const weight_route& route, std::size_t trainer_shard, index_span ids, std::span<const float> values) {
    const std::size_t table = detail::index_of(*tables_, route.table());
    detail::check_routable(route.table(), (*tables_)[table].id_count);
    if (!route.covers((*tables_)[table].whole_rows))
      detail::fail(errc::bad_plan, "table '", route.table(),
                   "': the route was made for other rows or owners, so get one from this model's route_from");
    all_or_nothing([&, this] {
      route.split(trainer_shard, ids, values,
                  [&, this](std::size_t owner, std::span<const std::int64_t> own, index_range columns,
                            std::span<const float> piece) {
                    if (owner >= messages_.size())
                      detail::fail(errc::bad_plan, "the route leads to rank ", owner, ", but there are ",
                                   messages_.size());
                    send(owner, {table, own.size(), columns}, own, piece);
                  });
    });
    return *this;
  }

  /// Whole rows, one after another, from any rank.
  mpi_update& set(const std::string& table, index_span ids, std::span<const float> values) {
    const detail::routed_table& found = (*tables_)[detail::index_of(*tables_, table)];
    detail::check_routable(table, found.id_count);
    const std::size_t dim = found.shape.dim;
    const std::uint64_t id_count = found.pruning.id_count(found.shape.rows);
    if (values.size() != ids.size() * dim)
      detail::fail(errc::size_mismatch, "table '", table, "': there are ", values.size(), " values for ", ids.size(),
                   " ids and ", dim, " columns");
    std::vector<std::int64_t> rows;
    std::vector<float> kept;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      check_id(table, ids, i, id_count);
      if (found.pruning.row_of(ids[i]) == -1) continue;
      rows.push_back(found.pruning.row_of(ids[i]));
      kept.insert(kept.end(), &values[i * dim], &values[i * dim] + dim);
    }
    return set(found.whole_rows, 0, rows, kept);
  }

  /// Takes `ids` out of a virtual table, and frees their rows. Every rank is sent the list. Throws `errc::unsupported`
  /// for any other table.
  mpi_update& erase(const std::string& table, index_span ids) {
    const std::size_t index = detail::index_of(*tables_, table);
    const detail::routed_table& found = (*tables_)[index];
    detail::check_routable(table, found.id_count);
    if (!found.is_virtual)
      detail::fail(errc::unsupported, "table '", table, "' is not virtual, so no id can be erased");
    std::vector<std::int64_t> listed(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) check_id(table, ids, i, found.id_count), listed[i] = ids[i];
    all_or_nothing([&, this] {
      for (std::size_t rank = 0; rank < messages_.size(); ++rank) send(rank, {index, listed.size(), {}}, listed, {});
    });
    return *this;
  }

  /// Returns how many bytes `apply` will send to a rank.
  [[nodiscard]] std::size_t bytes_for(std::size_t rank) const {
    return messages_.at(rank).size() * sizeof(std::uint64_t);
  }

 private:
  friend class detail::live_local_tables;

  static void check_id(const std::string& table, index_span ids, std::size_t i, std::uint64_t id_count) {
    if (static_cast<std::uint64_t>(ids[i]) >= id_count)
      detail::fail(errc::bad_id, "table '", table, "': id ", detail::index_text(ids, i), " at position ", i,
                   " is out of range [0, ", id_count, ")");
  }

  void all_or_nothing(detail::function_ref<void()> add) {
    std::vector<std::size_t> sizes(messages_.size());
    for (std::size_t rank = 0; rank < sizes.size(); ++rank) sizes[rank] = messages_[rank].size();
    try {
      add();
    } catch (...) {
      for (std::size_t rank = 0; rank < sizes.size(); ++rank) messages_[rank].resize(sizes[rank]);
      throw;
    }
  }

  void send(std::size_t rank, const detail::sent_rows& head, std::span<const std::int64_t> ids,
            std::span<const float> values) {
    append(messages_[rank], std::as_bytes(std::span(&head, 1)));
    append(messages_[rank], std::as_bytes(ids));
    append(messages_[rank], std::as_bytes(values));
  }

  static void append(detail::word_list& message, std::span<const std::byte> bytes) {
    const std::size_t start = message.size();
    message.resize(start + detail::ceil_div(bytes.size(), sizeof(std::uint64_t)));
    if (!bytes.empty()) std::memcpy(&message[start], bytes.data(), bytes.size());
  }

  std::shared_ptr<const detail::routed_model> tables_;
  std::vector<detail::word_list> messages_;
};

}  // namespace embshard
