// The planner's second question about a tier: how to cut what it gets over its devices, so that none is much the
// busiest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "embshard/detail/planner/cost_model.hpp"
#include "embshard/sharding/model_plan.hpp"

namespace embshard::detail {

/// Some units of a table, to be placed within one tier.
struct piece_to_place {
  const table_costs& table;
  index_range units;
  double miss_rate = 1;  ///< The share of its ids for which it reads a row.
};

/// Shards whose rows are counted in units.
struct arrangement {
  sharding_kind kind;
  std::vector<shard> shards = {};
};

class tier_packer {
  using device_list = std::vector<std::size_t>;

 public:
  /// `fair_ns` is what each device would take if all were equally busy. Extra copies may take `spare_bytes`.
  tier_packer(model_plan& planned, std::size_t level, double fair_ns, double spare_bytes)
      : devices_(planned.devices), loads_(planned.loads), level_(level), fair_ns_(fair_ns), spare_bytes_(spare_bytes) {}

  /// The best arrangement that fits. If none does, as many of the first units as there is room for, which may be none.
  [[nodiscard]] arrangement choose(const piece_to_place& piece) const {
    device_list allowed;
    for (std::size_t device = 0; device < devices_.size(); ++device) {
      if (level_of(devices_[device].tier) == level_ && piece.table.allows(devices_[device])) allowed.push_back(device);
    }
    std::sort(allowed.begin(), allowed.end(), [&, this](std::size_t a, std::size_t b) {
      return std::pair(loads_[a].batch_ns, a) < std::pair(loads_[b].batch_ns, b);
    });
    std::optional<std::pair<double, arrangement>> best;
    const auto consider = [&, this](arrangement next) {
      const bool is_part = piece.units.size() != piece.table.units();
      if (!piece.table.allows(is_part ? sharding_kind::row_wise : next.kind) ||
          (is_part && next.kind > sharding_kind::row_wise))
        return;
      const std::optional<double> cost = cost_of(piece, next);
      if (cost && (!best || *cost < best->first)) best.emplace(*cost, std::move(next));
    };
    propose(piece, allowed, consider);
    if (best) return std::move(best->second);
    return piece.table.allows(sharding_kind::row_wise) ? filling(piece, allowed)
                                                       : arrangement{sharding_kind::table_wise};
  }

  /// Books it, and adds it to the table's plan.
  void take(const piece_to_place& piece, const arrangement& chosen, table_plan& planned) {
    for (const shard& part : chosen.shards) {
      const device_load added = load_of(piece, chosen, part);
      loads_[part.tier].bytes += added.bytes;
      loads_[part.tier].batch_ns += added.batch_ns;
      if (part.replica != 0) spare_bytes_ -= static_cast<double>(added.bytes);
      const std::uint64_t ids = piece.table.ids_per_unit();
      planned.layout.shards.push_back(
          {{part.rows.begin * ids, part.rows.end * ids}, part.columns, part.tier, part.replica});
      planned.shard_bytes.push_back(added.bytes);
      planned.batch_ns += added.batch_ns;
    }
    planned.sharding = planned.layout.shards.size() == chosen.shards.size() ? chosen.kind : sharding_kind::row_wise;
  }

 private:
  [[nodiscard]] std::uint64_t room_on(std::size_t device) const {
    return devices_[device].capacity - loads_[device].bytes;
  }

  template <class Consider>
  void propose(const piece_to_place& piece, const device_list& allowed, Consider consider) const {
    using enum sharding_kind;
    const table_spec& spec = piece.table.spec;
    const std::size_t width =
        column_block_width(spec.min_width, {spec.rows, spec.dim, spec.format.granule_at(spec.dim)});
    std::map<std::size_t, device_list> by_host;
    std::vector<device_list> singles, hosts;
    for (const std::size_t device : allowed) {
      by_host[devices_[device].host].push_back(device);
      consider(blocks(table_wise, piece, spec.dim, {{device}}));
      if (room_on(device) >= piece.table.bytes(piece.units.size(), width, level_)) singles.push_back({device});
    }
    for (std::size_t count = 1; count < 2 * allowed.size(); count *= 2)
      consider(blocks(row_wise, piece, spec.dim,
                      {device_list(allowed.data(), allowed.data() + std::min(count, allowed.size()))}));
    consider(filling(piece, allowed));
    if (!singles.empty()) consider(blocks(column_wise, piece, width, singles));
    if (!singles.empty()) consider(blocks_by_room(column_wise, piece, width, allowed));

    arrangement copies{replicated};
    const std::uint64_t whole_bytes = piece.table.bytes(piece.units.size(), spec.dim, level_);
    for (const std::size_t device : allowed) {
      const device_list& host = by_host[devices_[device].host];
      const auto has_room = [&, this](std::size_t own) { return room_on(own) >= whole_bytes; };
      const auto roomy = std::find_if(host.begin(), host.end(), has_room);
      if (by_host.size() == 1 || device == (roomy != host.end() ? *roomy : host[0]))
        copies.shards.push_back({piece.units, {0, spec.dim}, device, copies.shards.size()});
      if (host[0] == device) hosts.push_back(host);
    }
    for (const device_list& host : hosts) {
      consider(blocks(table_row_wise, piece, spec.dim, {host}));
      singles.clear();
      for (const std::size_t device : host) singles.push_back({device});
      consider(blocks(table_column_wise, piece, width, singles));
      consider(blocks_by_room(table_column_wise, piece, width, host));
    }
    consider(blocks(grid, piece, width, hosts));
    // Copies save the network's time, and nothing within one host.
    const double copied_bytes = static_cast<double>(whole_bytes) * static_cast<double>(copies.shards.size() - 1);
    if (piece.table.must_be_copied() || (hosts.size() > 1 && level_ != ssd_level && copied_bytes <= spare_bytes_))
      consider(std::move(copies));
  }

  /// Column blocks of `width`, dealt out over `groups`, each cut into even row shards over its group.
  static arrangement blocks(sharding_kind kind, const piece_to_place& piece, std::size_t width,
                            const std::vector<device_list>& groups) {
    arrangement made{kind};
    for (std::size_t column = 0; column < piece.table.spec.dim; column += width) {
      const device_list& group = groups[column / width % groups.size()];
      const std::uint64_t each = ceil_div(piece.units.size(), group.size());
      for (std::size_t i = 0; i < group.size(); ++i) {
        const index_range units =
            piece.units.within({piece.units.begin + i * each, piece.units.begin + (i + 1) * each});
        if (i == 0 || !units.empty()) made.shards.push_back({units, {column, column + width}, group[i]});
      }
    }
    return made;
  }

  /// Each column block goes to the device that then has the most room.
  [[nodiscard]] arrangement blocks_by_room(sharding_kind kind, const piece_to_place& piece, std::size_t width,
                                           const device_list& devices) const {
    std::vector<std::uint64_t> rooms(devices.size());
    std::transform(devices.begin(), devices.end(), rooms.begin(),
                   [&, this](std::size_t device) { return room_on(device); });
    arrangement made{kind};
    for (std::size_t column = 0; column < piece.table.spec.dim; column += width) {
      const auto most = std::max_element(rooms.begin(), rooms.end());
      *most -= std::min(*most, piece.table.bytes(piece.units.size(), width, level_));
      made.shards.push_back(
          {piece.units, {column, column + width}, devices[static_cast<std::size_t>(most - rooms.begin())]});
    }
    return made;
  }

  /// Fills the devices with the most room first.
  [[nodiscard]] arrangement filling(const piece_to_place& piece, device_list devices) const {
    std::sort(devices.begin(), devices.end(),
              [&, this](std::size_t a, std::size_t b) { return std::pair(room_on(a), b) > std::pair(room_on(b), a); });
    arrangement made{sharding_kind::row_wise};
    std::uint64_t next = piece.units.begin;
    for (const std::size_t device : devices) {
      std::uint64_t fits = 0;
      for (std::uint64_t too_many = piece.units.end - next + 1; too_many - fits > 1;) {
        const std::uint64_t middle = fits + (too_many - fits) / 2;
        (piece.table.bytes(middle, piece.table.spec.dim, level_) <= room_on(device) ? fits : too_many) = middle;
      }
      if (fits != 0) made.shards.push_back({{next, next + fits}, {0, piece.table.spec.dim}, device});
      next += fits;
    }
    return made;
  }

  [[nodiscard]] device_load load_of(const piece_to_place& piece, const arrangement& whole, const shard& part) const {
    const bool is_copy = whole.kind == sharding_kind::replicated;
    const double share = piece.table.share_of(part.rows.size()) * piece.miss_rate /
                         (is_copy ? static_cast<double>(whole.shards.size()) : 1);
    return {piece.table.bytes(part.rows.size(), part.columns.size(), level_),
            piece.table.time(devices_[part.tier], share, part.columns.size(), is_copy)};
  }

  /// Time past the fair share counts most, then all time added, and last how busy the devices already are.
  [[nodiscard]] std::optional<double> cost_of(const piece_to_place& piece, const arrangement& next) const {
    if (next.shards.empty() || next.shards.back().rows.end != piece.units.end) return std::nullopt;
    std::map<std::size_t, device_load> added;
    for (const shard& part : next.shards) {
      const device_load load = load_of(piece, next, part);
      added[part.tier] = {added[part.tier].bytes + load.bytes, added[part.tier].batch_ns + load.batch_ns};
    }
    double cost = 0;
    for (const auto& [device, load] : added) {
      if (load.bytes > room_on(device)) return std::nullopt;
      const double before = loads_[device].batch_ns;
      cost +=
          4 * (std::max(before + load.batch_ns, fair_ns_) - std::max(before, fair_ns_)) + load.batch_ns + 1e-6 * before;
    }
    return cost;
  }

  const std::vector<device_spec>& devices_;
  std::vector<device_load>& loads_;
  std::size_t level_;
  double fair_ns_, spare_bytes_;
};

}  // namespace embshard::detail
