// embshard convert: one matrix to a table file, or a whole model to a saved collection.
#include <cmath>
#include <deque>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <system_error>

#include "cli/commands.hpp"
#include "cli/files.hpp"
#include "cli/interruption.hpp"
#include "cli/progress.hpp"
#include "common/any_table.hpp"
#include "embshard/detail/base/readable_text.hpp"
#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/model_hash.hpp"
#include "embshard/detail/io/servable.hpp"
#include "embshard/detail/load/encode_stream.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/collection_file.hpp"
#include "embshard/io/state_dict.hpp"

namespace embshard::tools {
namespace {

/// How far decoded values are from the ones that were encoded.
struct error_tally {
  double largest = 0, squared_errors = 0, squared_values = 0;

  void add(std::span<const float> before, std::span<const float> after) {
    for (std::size_t column = 0; column < before.size(); ++column) {
      const double value = before[column], difference = std::abs(after[column] - value);
      if (!std::isfinite(difference)) continue;
      largest = std::max(largest, difference);
      squared_errors += difference * difference;
      squared_values += value * value;
    }
  }

  [[nodiscard]] double relative_rms() const {
    return squared_errors == 0 ? 0 : std::sqrt(squared_errors / squared_values);
  }
};

/// Encodes a source as it is read, and compares each value with what it becomes.
class conversion {
 public:
  conversion(matrix_source source, const std::string& precision, executor_ref threads)
      : source_(std::move(source)), threads_(threads) {
    const detail::erased_precision wanted = precision == torchrec_quantizer ? detail::erase_precision<int8_torchrec>()
                                                                            : built_catalog().precision(precision);
    format_ = wanted.format;
    encoders_ = wanted.encoders(cpu_options{}.instructions);
    if (precision == int4_tight::name()) plain_ = built_catalog().precision(int4::name()).format;
    if (precision == int8_tight::name()) plain_ = built_catalog().precision(int8::name()).format;
  }

  [[nodiscard]] matrix_source encoded() {
    if (source_.format.name == format_.name) return source_;
    const auto read = [this](std::uint64_t first, std::span<std::byte> out) { encode(first, out); };
    return {source_.name, source_.rows, source_.dim, format_, read, {}, source_.ids};
  }

  [[nodiscard]] nlohmann::ordered_json report() const {
    nlohmann::ordered_json made = {
        {"name", source_.name},         {"rows", source_.rows},
        {"dim", source_.dim},           {"from", source_.format.name},
        {"to", format_.name},           {"bytes", source_.rows * format_.size(source_.dim).total()},
        {"max_error", errors_.largest}, {"relative_rms_error", errors_.relative_rms()}};
    if (plain_ && source_.format.name != format_.name)
      made["plain"] = {{"precision", plain_->name}, {"relative_rms_error", plain_errors_.relative_rms()}};
    return made;
  }

 private:
  void encode(std::uint64_t first, std::span<std::byte> out) {
    const row_size size = format_.size(source_.dim), source_size = source_.format.size(source_.dim);
    const detail::row_geometry geometry({}, size, out.size() / size.total());
    host_rows originals;
    matrix_source tapped = source_;
    tapped.read = [&](std::uint64_t from, std::span<std::byte> bytes) {
      source_.read(from, bytes);
      originals = detail::row_geometry({}, source_size, bytes.size() / source_size.total()).view(bytes.data());
    };
    detail::encode_stream(tapped, {first, first + out.size() / size.total()}, format_, encoders_, threads_,
                          [&](std::uint64_t from, const host_rows& rows) {
                            geometry.store(rows, out.data(), from - first);
                            compare(originals, rows);
                          });
  }

  void compare(const host_rows& originals, const host_rows& rows) {
    std::vector<float> before(source_.dim), after(source_.dim);
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      source_.format.decode(originals[row], before);
      format_.decode(rows[row], after);
      errors_.add(before, after);
      if (plain_) compare_plain(before, after);
    }
  }

  void compare_plain(std::span<const float> before, std::span<float> after) {
    const row_size size = plain_->size(before.size());
    std::vector<std::byte> row(size.total());
    try {
      plain_->encode(before, row.data(), row.data() + size.codes);
    } catch (const error&) {
      return plain_.reset();  // It cannot hold the table, so there is nothing to compare.
    }
    plain_->decode({row.data(), row.data() + size.codes}, after);
    plain_errors_.add(before, after);
  }

  matrix_source source_;
  executor_ref threads_;
  row_format format_;
  detail::encoder_set encoders_{};
  std::optional<row_format> plain_;  ///< For tight rows: the same codes, with a scale and bias beside them.
  error_tally errors_, plain_errors_;
};

void print(const std::deque<conversion>& tables, const state_dict& model, const convert_arguments& arguments) {
  for (const std::string& warning : model.warnings) std::cerr << "embshard: " << printable(warning) << '\n';
  nlohmann::ordered_json reports = nlohmann::ordered_json::array();
  for (const conversion& table : tables) reports.push_back(table.report());
  if (arguments.as_json)
    return print_json({{"tables", reports}, {"left_out", model.left_out}, {"is_order_known", model.is_order_known}});
  for (const nlohmann::ordered_json& table : reports) {
    std::cout << printable(table["name"]) << ": " << table["rows"] << " x " << table["dim"] << " as "
              << table["to"].get<std::string>() << ", " << detail::bytes_text(table["bytes"]);
    if (table["from"] == table["to"]) {
      std::cout << ", copied as it is\n";
      continue;
    }
    std::cout.precision(3);
    std::cout << "; error " << 100 * table["relative_rms_error"].get<double>() << "% of the values' RMS, and "
              << table["max_error"].get<double>() << " at most";
    if (table.contains("plain")) {
      std::cout << "; " << table["plain"]["precision"].get<std::string>() << " would have "
                << 100 * table["plain"]["relative_rms_error"].get<double>() << '%';
    }
    std::cout << '\n';
  }
}

/// What makes a lookup of the table differ from a sum of its rows.
std::vector<const char*> settings_beside_rows(const table_use& use) {
  std::vector<const char*> settings;
  if (!use.position_weights.empty()) settings.push_back("position weights");
  if (use.is_weighted == true) settings.push_back("weighting");
  if (use.rules.padding_idx) settings.push_back("padding_idx");
  if (!use.is_sequence && use.mode != sum) settings.push_back(use.mode == mean ? "mean pooling" : "max pooling");
  if (!use.default_row.empty()) settings.push_back("default row");
  if (use.rules.bad_ids != on_bad_id::raise || use.rules.wraps_negative) settings.push_back("rules for ids");
  return settings;
}

state_dict tables_to_convert(const convert_arguments& arguments) {
  const table_arguments& input = arguments.table;
  if (!arguments.takes_all) {
    table_config only = open_table(input, arguments.destination);
    detail::check_not_virtual(only.source);
    only.source = detail::refusing_bad_scales(std::move(only.source));
    state_dict model{{only}};
    for (const char* setting : settings_beside_rows(only.use)) {
      model.warnings.push_back(detail::concat("a table file holds only rows, so the ", setting, " of '",
                                              only.source.name, "' will not be applied. Convert with --all"));
    }
    return model;
  }
  check_not_an_input(arguments.destination + "/collection.json", arguments.config);
  // The first conversion into a checkpoint's folder would hide the checkpoint from all later ones.
  std::error_code missing;
  if (is_saved_collection(input.file) && std::filesystem::equivalent(input.file, arguments.destination, missing) &&
      !detail::files_ending_in(input.file + "/", ".safetensors").empty())
    throw usage_error(
        detail::concat("'", input.file, "' has both a saved collection and safetensors files. To convert those, ",
                       "name the file or remove collection.json. To convert the collection, give another output"));
  return open_model(input, arguments.config);
}

}  // namespace

void run_convert(const convert_arguments& arguments) {
  const table_arguments& input = arguments.table;
  state_dict model = tables_to_convert(arguments);
  std::vector<table_config>& tables = model.tables;
  thread_pool threads(input.threads);
  // It is of the rows before they are encoded, so that the deltas between checkpoints apply to the collection.
  detail::model_hash hash(tables);
  std::deque<conversion> conversions;
  {
    const deferred_signals signals;
    const new_folders folders(arguments.destination);
    progress_bar progress;
    for (std::size_t i = 0; i < tables.size(); ++i) {
      const matrix_source source = interruptible(hash.tapped(i));
      tables[i].source =
          progress.following(conversions.emplace_back(source, precision_for(input, source), threads).encoded());
    }
    if (arguments.takes_all) {
      detail::save_tables(tables, arguments.destination, [&] { return hash.revision(); });
    } else {
      const matrix_source& encoded = tables[0].source;
      detail::naming_table(encoded.name,
                           [&] { detail::write_table_file(encoded, encoded.format, {}, {}, arguments.destination); });
    }
  }
  print(conversions, model, arguments);
}

}  // namespace embshard::tools
