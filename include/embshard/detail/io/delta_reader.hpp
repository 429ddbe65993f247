// Reads a delta file, as docs/file-format.md specifies it. Needs nlohmann/json.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/detail/io/known_formats.hpp"
#include "embshard/detail/io/revision_text.hpp"
#include "embshard/detail/io/sampled_scales.hpp"
#include "embshard/detail/io/servable.hpp"
#include "embshard/detail/os/write_times.hpp"
#include "embshard/io/safetensors.hpp"
#include "embshard/live/delta_error.hpp"
#include "embshard/live/row_update.hpp"

namespace embshard::detail {

class delta_reader {
 public:
  static constexpr std::string_view precision_prefix = "embshard.precision/";
  static constexpr std::string_view compared_prefix = "embshard.compared/";

  /// Reads only the header.
  explicit delta_reader(const std::string& path) : file_(path, safetensors_file::header_only{}) {
    const auto& metadata = file_.metadata();
    if (!metadata.contains(delta_key))
      fail(errc::bad_file, "'", path, "' is no delta: its metadata lacks '", delta_key, "'");
    if (metadata.at(delta_key) != "1")
      fail(errc::unsupported, "the delta '", path, "' has format version ", metadata.at(delta_key),
           ", and this library reads version 1");
    step_ = {path, revision_in(metadata, path, "embshard.follows_"), revision_in(metadata, path)};
    naming_file([this] { check_header(); });
  }

  [[nodiscard]] const revision_step& step() const { return step_; }

  /// Adds all of it to `update`, which is for `tables` and can have `most_bytes` of rows.
  void stage(row_update& update, const model_schema& tables, std::size_t most_bytes) const {
    naming_file([&, this] {
      check_covers(tables);
      std::uint64_t bytes = 0;
      for (const std::string& name : tables_) {
        const table_schema& table = tables[index_of(tables, name)];
        if (const tensor_info* values = part(name, "values")) bytes += values->shape[0] * table.size().total();
      }
      if (bytes > most_bytes)
        fail(errc::invalid_argument, "its rows take ", bytes, " bytes, but max_pending_bytes is ", most_bytes,
             ": raise that, or fold the delta into the model");
      for (const std::string& name : tables_)
        naming_table(name, [&, this] { stage_table(update, tables[index_of(tables, name)]); });
      if (!system::is_unwritten_since(*file_.file_, file_.file_->first_stamp()))
        fail(errc::bad_file, "it has changed while it was read");
    });
  }

 private:
  using integers = std::vector<std::int64_t>;

  void naming_file(function_ref<void()> work) const {
    try {
      work();
    } catch (const error& cause) {
      fail(cause.code(), "the delta '", step_.path, "': ", cause.what());
    }
  }

  [[nodiscard]] const tensor_info* part(std::string_view table, std::string_view name) const {
    const auto found = file_.tensors().find(concat(table, "/", name));
    return found != file_.tensors().end() ? &found->second : nullptr;
  }

  void check_header() {
    if (step_.makes.version <= step_.follows.version)
      fail(errc::bad_file, "it makes version ", step_.makes.version, ", which does not come after the one it follows, ",
           step_.follows.version);
    const std::set<std::string> parts = {"values", "ids", "rows", "erased", "assigned_ids", "assigned_rows"};
    for (const auto& [name, info] : file_.tensors()) {
      const std::size_t slash = name.rfind('/');
      if (slash == std::string::npos || !parts.contains(name.substr(slash + 1)))
        fail(errc::bad_file, "it has the unknown tensor '", name, "'");
      const bool is_values = name.ends_with("/values");
      const bool has_rows = info.dtype == "F32" || info.dtype == "F16" || info.dtype == "BF16" || info.dtype == "U8";
      if (is_values ? !has_rows || info.shape.size() != 2 || info.shape[1] == 0
                    : info.dtype != "I64" || info.shape.size() != 1)
        fail(errc::bad_file, "its tensor '", name, "' is ", info.dtype, " with ", info.shape.size(),
             " dimensions, but must be ", is_values ? "rows of F32, F16, BF16 or U8" : "a list of I64");
      tables_.insert(name.substr(0, slash));
    }
    const std::set<std::string> keys = {delta_key,       "embshard.model_id",        "embshard.version",
                                        "embshard.mark", "embshard.follows_version", "embshard.follows_mark"};
    for (const auto& [key, value] : file_.metadata()) {
      if (!key.starts_with("embshard.") || keys.contains(key)) continue;
      if (key.starts_with(compared_prefix)) {
        compared_.insert(key.substr(compared_prefix.size()));
        continue;
      }
      if (!key.starts_with(precision_prefix)) fail(errc::bad_file, "its metadata has the unknown key '", key, "'");
      const tensor_info* values = part(key.substr(precision_prefix.size()), "values");
      if (values == nullptr || values->dtype != "U8")
        fail(errc::bad_file, "its metadata has '", key, "', but that table has no U8 values");
    }
  }

  /// Some of a model's tables have the revision of all, so the revision does not show that a delta is only for them.
  void check_covers(const model_schema& tables) const {
    for (const table_schema& table : tables) {
      if (!compared_.empty() && !compared_.contains(table.name))
        fail(errc::invalid_argument, "it was made without comparing the table '", table.name,
             "': make it from all the tables that are served");
    }
  }

  /// Empty if it is not there.
  [[nodiscard]] integers list(const std::string& table, std::string_view name) const {
    const tensor_info* info = part(table, name);
    integers all(info != nullptr ? info->shape[0] : 0);
    if (!all.empty()) file_.file_->read(info->offset, std::as_writable_bytes(std::span(all)));
    return all;
  }

  /// Tensors have no order, so none of two entries could be the later one.
  static void check_distinct(std::initializer_list<const integers*> lists, const char* noun, const char* where) {
    integers all;
    for (const integers* each : lists) all.insert(all.end(), each->begin(), each->end());
    std::sort(all.begin(), all.end());
    if (const auto twice = std::adjacent_find(all.begin(), all.end()); twice != all.end())
      fail(errc::bad_file, noun, " ", *twice, " is twice ", where);
  }

  [[nodiscard]] row_format format_of_values(const table_schema& table, const tensor_info& values) const {
    if (values.dtype != "U8") {
      if (values.shape[1] != table.dim)
        fail(errc::size_mismatch, "its values have dim ", values.shape[1], ", but the table has dim ", table.dim);
      return values.dtype == "F32" ? format_of<fp32>() : values.dtype == "F16" ? format_of<fp16>() : format_of<bf16>();
    }
    const std::string key = concat(precision_prefix, table.name);
    if (!file_.metadata().contains(key)) fail(errc::bad_file, "its values are U8, but the metadata lacks '", key, "'");
    const std::string& name = file_.metadata().at(key);
    row_format format = name == table.format.name ? table.format : known_format(name);
    static_cast<void>(format.granule_at(table.dim));
    if (const std::size_t bytes = format.size(table.dim).total(); values.shape[1] != bytes)
      fail(errc::size_mismatch, "its rows have ", values.shape[1], " bytes, but ", name, " rows of dim ", table.dim,
           " have ", bytes);
    return format;
  }

  [[nodiscard]] matrix_source rows_in(const table_schema& table, const tensor_info& values) const {
    const row_format format = format_of_values(table, values);
    const auto read = [this, &values, bytes = format.size(table.dim).total()](std::uint64_t first,
                                                                              std::span<std::byte> out) {
      file_.file_->read(values.offset + first * bytes, out);
    };
    matrix_source rows = refusing_bad_scales({table.name, values.shape[0], table.dim, format, read});
    if (const std::optional<std::uint64_t> row = has_scale_and_bias(format) ? impossible_row(rows) : std::nullopt)
      fail(errc::bad_value, "row ", *row, " has a negative scale. A delta's rows end in their scale and bias, while ",
           "TorchRec's begin with them");
    return rows;
  }

  void stage_table(row_update& update, const table_schema& table) const {
    const std::string& name = table.name;
    const integers ids = list(name, "ids"), rows = list(name, "rows"), erased = list(name, "erased");
    const integers assigned_ids = list(name, "assigned_ids"), assigned_rows = list(name, "assigned_rows");
    check_distinct({&ids, &erased, &assigned_ids}, "id", "among those that it sets, assigns and erases");
    check_distinct({&rows}, "row", "among those that it sets");
    check_distinct({&assigned_rows}, "row", "among those that it assigns");
    if (!erased.empty()) update.erase(name, erased);
    if (!assigned_ids.empty() || !assigned_rows.empty()) update.assign(name, assigned_ids, assigned_rows);

    const tensor_info* values = part(name, "values");
    if (!ids.empty() && !rows.empty()) fail(errc::bad_file, "it has both ids and rows for its values");
    const std::uint64_t count = values != nullptr ? values->shape[0] : 0;
    if (count != ids.size() + rows.size())
      fail(errc::size_mismatch, "it has ", count, " rows of values for ", ids.size() + rows.size(),
           rows.empty() ? " ids" : " rows");
    if (values == nullptr) return;
    if (table.is_pruned)
      fail(errc::unsupported, "it is pruned, and a delta does not say whether it has ids or the numbers of the kept ",
           "rows. Apply an update of its ids, or replace the model");
    const matrix_source source = rows_in(table, *values);
    if (!ids.empty()) update.set(name, ids, source);
    if (!rows.empty()) update.set_rows(name, rows, source);
  }

  safetensors_file file_;
  revision_step step_;
  std::set<std::string> tables_;
  std::set<std::string> compared_;  ///< Empty if it is for every table.
};

}  // namespace embshard::detail
