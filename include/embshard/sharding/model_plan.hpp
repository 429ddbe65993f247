// What the planner makes: a plan for each table, with its estimates.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "embshard/sharding/model_spec.hpp"
#include "embshard/sharding/plan.hpp"

namespace embshard {

/// Where one table goes.
struct table_plan {
  std::string name;
  sharding_kind sharding = sharding_kind::table_wise;
  plan layout = {};                             ///< A shard's `tier` is a position among the devices.
  std::vector<std::uint64_t> shard_bytes = {};  ///< What each shard takes of its device.
  double batch_ns = 0;                          ///< Over all its shards.
  std::string precision = {};                   ///< That the sizes are for; may be empty.

  /// 0 in a plan that was made by hand.
  [[nodiscard]] std::uint64_t bytes_of(std::size_t shard) const {
    return shard < shard_bytes.size() ? shard_bytes[shard] : 0;
  }
};

/// What a plan puts on one device.
struct device_load {
  std::uint64_t bytes = 0;  ///< With the caches that it holds.
  double batch_ns = 0;
};

/// What `plan_model` returns. Plain data.
struct model_plan {
  std::vector<device_spec> devices;
  std::vector<table_plan> tables = {};
  std::vector<device_load> loads = {};  ///< By device.
  double batch_ns = 0;                  ///< The busiest device's time in each tier, added up.

  /// Throws `errc::not_found` for an unknown table.
  [[nodiscard]] const table_plan& of(const std::string& name) const {
    const auto found =
        std::find_if(tables.begin(), tables.end(), [&](const table_plan& table) { return table.name == name; });
    if (found == tables.end()) detail::fail(errc::not_found, "the plan has no table '", name, "'");
    return *found;
  }
};

namespace detail {

/// Three digits, and the unit that suits them.
inline std::string in_units(double value, double step, std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  char text[48];
  std::snprintf(text, sizeof(text), "%.3g %s", value, *unit);
  return text;
}

inline std::string bytes_text(std::uint64_t bytes) {
  return in_units(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
}
inline std::string time_text(double nanoseconds) { return in_units(nanoseconds, 1000, {"ns", "us", "ms", "s"}); }

/// `text` with its control characters spelled out, so that a name from a file cannot break a line.
inline std::string printable(const std::string& text) {
  std::string shown;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte >= ' ' && byte != 0x7f) {
      shown += letter;
    } else {
      shown += {'\\', 'x', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    }
  }
  return shown;
}

inline std::string in_columns(std::vector<std::vector<std::string>> lines) {
  const auto letters = [](const std::string& cell) {
    return static_cast<std::size_t>(
        std::count_if(cell.begin(), cell.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
  };
  std::vector<std::size_t> widths(lines[0].size());
  for (std::vector<std::string>& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i)
      widths[i] = std::max(widths[i], letters(line[i] = printable(line[i])));
  }
  std::string text;
  for (const std::vector<std::string>& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) text += line[i] + std::string(widths[i] + 2 - letters(line[i]), ' ');
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace detail

/// The plan as two tables of text: a line for each shard, and one for each device.
inline std::string to_string(const model_plan& planned) {
  std::vector<std::vector<std::string>> shards = {
      {"table", "sharding", "device", "rows", "columns", "size", "cache", "time"}};
  for (const table_plan& table : planned.tables) {
    for (std::size_t i = 0; i < table.layout.shards.size(); ++i) {
      const shard& piece = table.layout.shards[i];
      shards.push_back({i == 0 ? table.name : "",
                        std::string(i == 0 ? detail::sharding_names[static_cast<std::size_t>(table.sharding)] : ""),
                        planned.devices.at(piece.tier).name, to_string(piece.rows), to_string(piece.columns),
                        detail::bytes_text(table.bytes_of(i)),
                        piece.cache_bytes == 0 ? "" : detail::bytes_text(piece.cache_bytes),
                        i == 0 ? detail::time_text(table.batch_ns) : ""});
    }
  }
  std::vector<std::vector<std::string>> devices = {{"device", "tier", "host", "used", "capacity", "time"}};
  for (std::size_t i = 0; i < planned.devices.size(); ++i) {
    const device_spec& device = planned.devices[i];
    const device_load load = i < planned.loads.size() ? planned.loads[i] : device_load{};
    devices.push_back({device.name, device.tier, std::to_string(device.host), detail::bytes_text(load.bytes),
                       detail::bytes_text(device.capacity), detail::time_text(load.batch_ns)});
  }
  return detail::concat(detail::in_columns(shards), "\n", detail::in_columns(devices),
                        "\nEstimated time of a batch: ", detail::time_text(planned.batch_ns), "\n");
}

}  // namespace embshard
