// The definitions for model.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/base/readable_text.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/open/opened_model.hpp"
#include "embshard/open/model.hpp"

namespace embshard {

EMBSHARD_INLINE model_table::model_table(std::shared_ptr<const detail::opened_model> owner, std::size_t index)
    : model_(std::move(owner)), index_(index) {}

EMBSHARD_INLINE const detail::opened_table& detail::state_of(const model_table& table) {
  return table.model_->tables[table.index_];
}

EMBSHARD_INLINE const std::string& model_table::name() const { return model_->tables[index_].name; }
EMBSHARD_INLINE std::uint64_t model_table::id_count() const { return model_->tables[index_].id_count; }
EMBSHARD_INLINE bool model_table::is_managed() const { return model_->tables[index_].collisions.has_value(); }
EMBSHARD_INLINE std::size_t model_table::dim() const { return model_->tables[index_].dim; }
EMBSHARD_INLINE const row_format& model_table::format() const { return model_->tables[index_].format; }
EMBSHARD_INLINE const table_use& model_table::use() const { return model_->tables[index_].use; }

EMBSHARD_INLINE reader model_table::reader(const reader_options& options) const {
  embshard::reader made = model_->fixed ? model_->fixed->tables()[index_].table.reader(options)
                                        : model_->live->table_reader(name(), options);
  made.fall_back_on(use().rules, use().default_row);
  return made;
}

EMBSHARD_INLINE model::model(std::shared_ptr<const detail::opened_model> state) : state_(std::move(state)) {}

EMBSHARD_INLINE collection_reader model::reader(const collection_options& options) const {
  return state_->fixed ? state_->fixed->reader(options) : state_->live->reader(options);
}

EMBSHARD_INLINE std::vector<model_table> model::tables() const {
  std::vector<model_table> all;
  all.reserve(state_->tables.size());
  for (std::size_t index = 0; index < state_->tables.size(); ++index) all.push_back(model_table(state_, index));
  return all;
}

EMBSHARD_INLINE model_table model::operator[](const std::string& name) const {
  for (std::size_t index = 0; index < state_->tables.size(); ++index) {
    if (state_->tables[index].name == name) return {state_, index};
  }
  if (const auto found = state_->left_out.find(name); found != state_->left_out.end())
    detail::fail(errc::not_found, "'", name, "' of '", state_->path, "' was not opened: ", found->second);
  std::map<std::string, std::uint64_t> sizes;
  for (const detail::opened_table& each : state_->tables) sizes[each.name] = each.id_count;
  detail::fail(errc::not_found, "the model '", state_->path, "' has no table '", name, "'; it has ",
               detail::names_like(name, sizes));
}

EMBSHARD_INLINE model_table model::table() const {
  if (state_->tables.size() != 1)
    detail::fail(errc::not_found, "the model '", state_->path, "' has ", state_->tables.size(), " tables, so name one");
  return {state_, 0};
}

EMBSHARD_INLINE const model_plan& model::plan() const { return state_->planned; }
EMBSHARD_INLINE const std::vector<std::string>& model::warnings() const { return state_->warnings; }
EMBSHARD_INLINE memory_ledger model::ledger() const { return state_->ledger; }
EMBSHARD_INLINE bool model::is_live() const { return state_->live != nullptr; }

EMBSHARD_INLINE bool model::has_newer_version() const {
  if (!state_->has_newer_version)
    detail::fail(errc::unsupported, "the model '", state_->path, "' is no published one, so it has no versions");
  return state_->has_newer_version();
}

EMBSHARD_INLINE live_model& model::live() const {
  if (!is_live()) detail::fail(errc::unsupported, "the model '", state_->path, "' takes no updates: open it as live");
  return *state_->live;
}

namespace detail {

/// Such as "1.2 GiB in RAM; 40 GiB read in place, with a cache of 15 GiB in RAM".
inline std::string whereabouts(const table_plan& table, const std::vector<device_spec>& devices) {
  const auto place_of = [&](std::size_t tier) {
    const device_spec& device = devices[tier];
    if (device.tier == "hbm") return concat("on GPU ", device.gpu);
    if (device.tier == "ssd") return device.path.empty() ? concat("read in place") : concat("in '", device.path, "'");
    return concat(device.tier == "cpu" ? "in RAM" : device.tier);
  };
  std::string text;
  for (std::size_t i = 0; i < table.layout.shards.size(); ++i) {
    const shard& piece = table.layout.shards[i];
    const std::string amount =
        table.bytes_of(i) != 0 ? bytes_text(table.bytes_of(i)) : concat("rows ", to_string(piece.rows));
    text += concat(i == 0 ? "" : "; ", amount, " ", place_of(piece.tier));
    if (piece.cache_bytes != 0) text += concat(", with a cache of ", bytes_text(piece.cache_bytes), " in RAM");
    if (piece.hbm_cache_bytes != 0)
      text += concat(", with a cache of ", bytes_text(piece.hbm_cache_bytes), " ", place_of(piece.hbm_cache_tier));
  }
  return text;
}

}  // namespace detail

EMBSHARD_INLINE std::string to_string(const model& opened) {
  const detail::opened_model& state = *opened.state_;
  const model_plan& planned = state.planned;
  std::string text;
  const auto add_line = [&](const auto&... parts) { text += detail::printable(detail::concat(parts...)) + "\n"; };
  for (const detail::opened_table& table : state.tables) {
    add_line(table.name, ": ", table.id_count == detail::every_id ? "2^64" : detail::concat(table.id_count), " x ",
             table.dim, " as ", table.format.name, "; ", detail::whereabouts(planned.of(table.name), planned.devices));
  }
  for (std::size_t i = 0; i < planned.devices.size() && i < planned.loads.size(); ++i) {
    const device_spec& device = planned.devices[i];
    if (device.tier == "ssd" || device.capacity == 0) continue;
    add_line("It uses ", detail::bytes_text(planned.loads[i].bytes), " of a budget of ",
             detail::bytes_text(device.capacity), device.tier == "hbm" ? " on the GPU." : " in RAM.");
  }
  if (!state.left_out.empty())
    add_line("Other matrices were not opened, such as '", state.left_out.begin()->first, "'.");
  for (const std::string& assumption : state.assumptions) add_line(assumption);
  return text;
}

}  // namespace embshard
