// The definitions for plan_file.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/json_fields.hpp"
#include "embshard/detail/io/known_formats.hpp"
#include "embshard/detail/planner/usual_speeds.hpp"
#include "embshard/io/plan_file.hpp"

namespace embshard {

namespace detail {

inline sharding_kind read_sharding(const json_field& field) {
  return static_cast<sharding_kind>(field.one_of(sharding_names));
}

inline constexpr std::pair<const char*, double device_costs::*> cost_keys[] = {
    {"call_ns", &device_costs::call_ns},  {"shard_ns", &device_costs::shard_ns},
    {"bag_ns", &device_costs::bag_ns},    {"output_ns", &device_costs::output_ns},
    {"id_ns", &device_costs::id_ns},      {"column_ns", &device_costs::column_ns},
    {"probe_ns", &device_costs::probe_ns}};

inline device_costs read_costs(const json_field& field) {
  field.expect_keys({"call_ns", "shard_ns", "bag_ns", "output_ns", "id_ns", "column_ns", "probe_ns", "by_size"});
  device_costs costs;
  for (const auto& [key, member] : cost_keys) field.take(key, costs.*member, &json_field::number);
  if (!field.has("by_size")) return costs;
  costs.by_size = field["by_size"].each([](const json_field& speed) {
    speed.expect_keys({"bytes", "bandwidth", "row_ns"});
    return device_costs::near_speed{speed["bytes"].bytes(), static_cast<double>(speed["bandwidth"].bytes_a_second()),
                                    speed["row_ns"].number()};
  });
  return costs;
}

/// What a device's times rest on goes with its load, the one place where release 0.1.0 passes over new keys.
inline nlohmann::ordered_json load_json(const device_load& load, const device_spec& device) {
  nlohmann::ordered_json json = {
      {"bytes", load.bytes}, {"batch_ns", load.batch_ns}, {"speeds", has_assumed_speeds(device) ? "assumed" : "known"}};
  for (const auto& [key, member] : cost_keys) {
    if (device.costs.*member != 0) json["costs"][key] = device.costs.*member;
  }
  for (const device_costs::near_speed& speed : device.costs.by_size)
    json["costs"]["by_size"].push_back(
        {{"bytes", speed.bytes}, {"bandwidth", speed.bandwidth}, {"row_ns", speed.row_ns}});
  return json;
}

inline device_spec read_device(const json_field& field) {
  constexpr std::string_view tiers[] = {"hbm", "cpu", "ssd"};
  field.expect_keys({"name", "tier", "capacity", "bandwidth", "row_ns", "host", "gpu", "path", "tag", "costs"});
  device_spec device{field["name"].text(), std::string(tiers[field["tier"].one_of(tiers)]), field["capacity"].bytes()};
  field.take("bandwidth", device.bandwidth, &json_field::bytes_a_second);
  field.take("row_ns", device.row_ns, &json_field::number);
  field.take("host", device.host, &json_field::count);
  if (field.has("gpu") && field["gpu"].count() > 65535) field["gpu"].refuse("is too large");
  field.take("gpu", device.gpu, &json_field::count);
  field.take("path", device.path, &json_field::text);
  field.take("tag", device.tag, &json_field::text);
  field.take("costs", device.costs, read_costs);
  return device;
}

inline std::vector<std::int64_t> read_sample(const json_field& field, const std::string& model_path) {
  if (field.is_list()) return field.each(&json_field::integer);
  field.expect_keys({"file", "tensor"});
  return safetensors_file(sample_path(field, model_path)).integers(field["tensor"].text());
}

inline table_spec read_table(const json_field& field, const std::string& model_path) {
  const std::vector<row_format> known = known_formats();
  std::vector<std::string_view> names(known.size());
  std::transform(known.begin(), known.end(), names.begin(),
                 [](const row_format& format) -> std::string_view { return format.name; });
  field.expect_keys({"name", "rows", "dim", "precision", "pooling_factor", "sample", "id_count", "buckets", "shardings",
                     "devices", "min_width", "may_cache", "skew", "bags", "takes_any_id"});
  table_spec table{field["name"].text(), field["rows"].count(), field["dim"].count(),
                   known[field["precision"].one_of(names)]};
  field.take("pooling_factor", table.pooling_factor, &json_field::number);
  field.take("skew", table.skew, &json_field::number);
  field.take("bags", table.bags, &json_field::number);
  field.take("id_count", table.id_count, &json_field::count);
  field.take("buckets", table.buckets, &json_field::count);
  field.take("takes_any_id", table.takes_any_id, &json_field::flag);
  field.take("min_width", table.min_width, &json_field::count);
  field.take("may_cache", table.may_cache, &json_field::flag);
  if (field.has("sample")) table.sample = read_sample(field["sample"], model_path);
  if (field.has("shardings")) table.shardings = field["shardings"].each(read_sharding);
  if (field.has("devices")) table.devices = field["devices"].each(&json_field::text);
  return table;
}

inline index_range read_range(const json_field& field) {
  const std::vector<std::uint64_t> ends = field.each(&json_field::count);
  if (ends.size() != 2) field.refuse("must be a first and an end");
  return {ends[0], ends[1]};
}

inline table_plan read_table_plan(const json_field& field, const std::vector<device_spec>& devices) {
  std::vector<std::string_view> names(devices.size());
  std::transform(devices.begin(), devices.end(), names.begin(),
                 [](const device_spec& device) -> std::string_view { return device.name; });
  field.expect_keys({"name", "precision", "sharding", "shards", "batch_ns"});
  table_plan table{field["name"].text()};
  field.take("precision", table.precision, &json_field::text);
  field.take("sharding", table.sharding, read_sharding);
  field.take("batch_ns", table.batch_ns, &json_field::number);
  table.layout.shards = field["shards"].each([&](const json_field& entry) {
    entry.expect_keys({"device", "rows", "columns", "replica", "cache", "hbm_cache", "bytes"});
    shard piece{read_range(entry["rows"]), read_range(entry["columns"]), entry["device"].one_of(names)};
    entry.take("replica", piece.replica, &json_field::count);
    entry.take("cache", piece.cache_bytes, &json_field::bytes);
    if (entry.has("hbm_cache")) {
      const json_field cache = entry["hbm_cache"];
      cache.expect_keys({"device", "bytes"});
      piece.hbm_cache_bytes = cache["bytes"].bytes();
      piece.hbm_cache_tier = cache["device"].one_of(names);
      if (devices[piece.hbm_cache_tier].tier != "hbm") cache["device"].refuse("must be a device of the tier hbm");
    }
    entry.take("bytes", table.shard_bytes.emplace_back(), &json_field::bytes);
    return piece;
  });
  return table;
}

}  // namespace detail

EMBSHARD_INLINE model_spec read_model(const std::string& path) {
  const nlohmann::json json = detail::read_json(path);
  const detail::json_field top(json, path);
  top.expect_keys({"tables", "devices", "batch_size", "network_bandwidth", "may_cache_in_hbm"});
  model_spec model{top["tables"].each([&](const detail::json_field& table) { return detail::read_table(table, path); }),
                   top["devices"].each(detail::read_device)};
  top.take("batch_size", model.batch_size, &detail::json_field::count);
  top.take("network_bandwidth", model.network_bandwidth, &detail::json_field::bytes_a_second);
  top.take("may_cache_in_hbm", model.may_cache_in_hbm, &detail::json_field::flag);
  return model;
}

EMBSHARD_INLINE std::string to_json(const model_plan& planned) {
  using json = nlohmann::ordered_json;
  json devices = json::array(), loads = json::array(), tables = json::array();
  int version = 1;  // The oldest that has all its keys, so that older programs read what they can serve.
  for (const device_spec& device : planned.devices) {
    devices.push_back({{"name", device.name},
                       {"tier", device.tier},
                       {"capacity", device.capacity},
                       {"bandwidth", device.bandwidth},
                       {"row_ns", device.row_ns},
                       {"host", device.host},
                       {"gpu", device.gpu},
                       {"path", device.path},
                       {"tag", device.tag}});
    const std::size_t index = loads.size();
    loads.push_back(detail::load_json(index < planned.loads.size() ? planned.loads[index] : device_load{}, device));
  }
  for (const table_plan& table : planned.tables) {
    json shards = json::array();
    for (const shard& piece : table.layout.shards) {
      shards.push_back({{"device", planned.devices.at(piece.tier).name},
                        {"rows", {piece.rows.begin, piece.rows.end}},
                        {"columns", {piece.columns.begin, piece.columns.end}},
                        {"replica", piece.replica},
                        {"cache", piece.cache_bytes},
                        {"bytes", table.bytes_of(shards.size())}});
      if (piece.hbm_cache_bytes == 0) continue;
      shards.back()["hbm_cache"] = {{"device", planned.devices.at(piece.hbm_cache_tier).name},
                                    {"bytes", piece.hbm_cache_bytes}};
      version = 2;
    }
    tables.push_back({{"name", table.name},
                      {"precision", table.precision},
                      {"sharding", detail::sharding_names[static_cast<std::size_t>(table.sharding)]},
                      {"batch_ns", table.batch_ns},
                      {"shards", shards}});
  }
  return detail::json_text({{"version", version},
                            {"batch_ns", planned.batch_ns},
                            {"devices", devices},
                            {"loads", loads},
                            {"tables", tables}});
}

EMBSHARD_INLINE void save_plan(const model_plan& planned, const std::string& path) {
  detail::atomic_file file(path);
  detail::publish_text(file, to_json(planned));
}

EMBSHARD_INLINE model_plan read_plan(const std::string& path) {
  const nlohmann::json json = detail::read_json(path);
  const detail::json_field top(json, path);
  top.expect_version(2);
  top.expect_keys({"version", "batch_ns", "devices", "loads", "tables"});
  model_plan planned{top["devices"].each(detail::read_device)};
  planned.tables = top["tables"].each(
      [&](const detail::json_field& table) { return detail::read_table_plan(table, planned.devices); });
  const auto check_names = [&](const char* key, const auto& entries) {
    std::set<std::string> names;
    for (const auto& entry : entries) {
      if (!names.insert(entry.name).second) top[key].refuse("has '", entry.name, "' twice");
    }
  };
  check_names("devices", planned.devices);
  check_names("tables", planned.tables);
  top.take("batch_ns", planned.batch_ns, &detail::json_field::number);
  if (top.has("loads")) {
    for (const detail::json_field& load : top["loads"].each([](const detail::json_field& each) { return each; })) {
      if (planned.loads.size() == planned.devices.size()) break;
      load.take("costs", planned.devices[planned.loads.size()].costs, detail::read_costs);
      planned.loads.push_back({load["bytes"].bytes(), load["batch_ns"].number()});
    }
  }
  planned.loads.resize(planned.devices.size());
  return planned;
}

}  // namespace embshard
