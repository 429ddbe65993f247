#include <algorithm>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/bench_report.hpp"
#include "cli/files.hpp"
#include "common/any_table.hpp"
#include "embshard/detail/base/columns.hpp"
#include "embshard/detail/io/names_like.hpp"

namespace embshard::tools {
namespace {

struct table_figures {
  std::string name, precision;
  std::uint64_t ram_bytes = 0, hbm_bytes = 0, cache_bytes = 0, drive_bytes = 0;
  std::uint64_t ids = 0, ids_with_rows = 0, rows_read = 0;
  bool is_cache_cold = false;

  [[nodiscard]] double hit_rate() const {
    return 1 - static_cast<double>(std::min(rows_read, ids_with_rows)) / static_cast<double>(ids_with_rows);
  }
};

std::uint64_t over_tiers(const table_statistics& table, std::uint64_t tier_statistics::* count) {
  std::uint64_t total = 0;
  for (const auto& [name, tier] : table.tiers) total += tier.*count;
  return total;
}

table_figures figures_of(const table_config& table, const bench_result& result) {
  const row_format& format = detail::precision_of(table, built_catalog().precisions).format;
  table_figures made{table.source.name, format.name};
  const table_plan& cut = result.planned.of(made.name);
  std::size_t read_columns = table.source.dim;
  for (std::size_t i = 0; i < cut.layout.shards.size(); ++i) {
    const shard& piece = cut.layout.shards[i];
    const std::string& tier = result.planned.devices[piece.tier].tier;
    (tier == "ssd" ? made.drive_bytes : tier == "hbm" ? made.hbm_bytes : made.ram_bytes) += cut.bytes_of(i);
    made.cache_bytes += piece.cache_bytes;
    made.hbm_bytes += piece.hbm_cache_bytes;
    if (tier == "ssd") read_columns = std::min<std::size_t>(read_columns, piece.columns.size());
  }
  const table_statistics &before = result.warm_up.counts.at(made.name), &after = result.timed.counts.at(made.name);
  const auto gained = [&](auto count) { return over_tiers(after, count) - over_tiers(before, count); };
  made.ids = after.ids - before.ids;
  made.ids_with_rows = std::min(made.ids, gained(&tier_statistics::ids));
  // From bytes, since a tier's misses include those of a cache on the GPU.
  made.rows_read =
      gained(&tier_statistics::bytes_read) / (format.code_bytes(read_columns) + format.size(table.source.dim).params);
  made.is_cache_cold = made.rows_read != 0 && 2 * over_tiers(before, &tier_statistics::bytes_read) < made.cache_bytes;
  return made;
}

/// It has no percentile that there are too few batches for.
nlohmann::ordered_json latencies_of(const fine_histogram& latency) {
  nlohmann::ordered_json json = {{"mean", latency.mean_ns()}, {"p50", latency.quantile_ns(0.5)}};
  for (const auto& [name, one_in] : {std::pair("p90", 10U), {"p99", 100U}, {"p99.9", 1000U}}) {
    if (latency.count() >= one_in) json[name] = latency.quantile_ns(1 - 1.0 / one_in);
  }
  json["max"] = latency.max_ns();
  return json;
}

std::string rate_text(double rate) { return detail::in_units(rate, 1000, {"", "thousand ", "million ", "billion "}); }

/// Rounded down, so that only a table that never missed shows 100%.
std::string percent_text(double share) {
  const auto hundredths = static_cast<int>(std::floor(share * 10000 + 1e-9));
  return detail::concat(hundredths / 100, ".", hundredths / 10 % 10, hundredths % 10, "%");
}

void print_as_text(const nlohmann::ordered_json& totals, const std::vector<table_figures>& tables,
                   const std::vector<std::string>& notes) {
  std::vector<std::vector<std::string>> lines = {
      {"table", "precision", "on GPU", "in RAM", "cache", "on drive", "ids", "hit rate", "rows read"}};
  const auto size_text = [](std::uint64_t bytes) { return bytes == 0 ? "-" : detail::bytes_text(bytes); };
  for (const table_figures& table : tables) {
    lines.push_back({table.name, table.precision, size_text(table.hbm_bytes), size_text(table.ram_bytes),
                     size_text(table.cache_bytes), size_text(table.drive_bytes), std::to_string(table.ids),
                     table.ids_with_rows == 0 ? "-" : percent_text(table.hit_rate()), std::to_string(table.rows_read)});
  }
  std::cout << detail::in_columns(lines) << "\nTimed " << totals["batches"] << " batches of " << totals["batch_size"]
            << " samples on " << totals["threads"] << (totals["threads"] == 1 ? " thread" : " threads")
            << ", after a warm-up of " << totals["warm_up_batches"] << ".\nLatency of a batch";
  const char* separator = ": ";
  for (const auto& [name, nanoseconds] : totals["latency_ns"].items())
    std::cout << std::exchange(separator, ", ") << name << ' ' << detail::time_text(nanoseconds.get<double>());
  std::cout << "\nA second: " << rate_text(totals["samples_per_second"]) << "samples, "
            << rate_text(totals["ids_per_second"]) << "ids, " << rate_text(totals["rows_read_per_second"])
            << "rows read from the drive\n\n";
  for (const std::string& note : notes) std::cout << printable(note) << '\n';
}

}  // namespace

void print_result(const bench_arguments& arguments, const std::vector<table_config>& tables, bench_result result) {
  std::vector<table_figures> figures;
  std::map<std::string, std::uint64_t> cold;
  std::uint64_t ids = 0, rows_read = 0;
  for (const table_config& table : tables) {
    const table_figures& own = figures.emplace_back(figures_of(table, result));
    ids += own.ids;
    rows_read += own.rows_read;
    if (own.is_cache_cold) cold[own.name] = own.rows_read;
  }
  if (!cold.empty()) {
    result.notes.push_back(detail::concat("The warm-up filled less than half of the cache of ",
                                          detail::names_like("", cold), ", so a longer run may hit more often."));
  }
  const std::uint64_t batches = result.timed.latency.count();
  const auto a_second = [&](std::uint64_t count) { return static_cast<double>(count) / result.timed.seconds; };
  nlohmann::ordered_json json = {{"requests", arguments.model.options.requests.empty() ? "generated" : "replayed"},
                                 {"batch_size", arguments.model.batch_size},
                                 {"threads", arguments.threads},
                                 {"warm_up_batches", result.warm_up.latency.count()},
                                 {"batches", batches},
                                 {"repeated_batches", result.repeated_batches},
                                 {"seconds", result.timed.seconds},
                                 {"latency_ns", latencies_of(result.timed.latency)},
                                 {"samples_per_second", a_second(batches * arguments.model.batch_size)},
                                 {"ids_per_second", a_second(ids)},
                                 {"rows_read_per_second", a_second(rows_read)}};
  if (!arguments.as_json) {
    print_as_text(json, figures, result.notes);
    return;
  }
  for (const table_figures& table : figures) {
    json["tables"].push_back(
        {{"name", table.name},
         {"precision", table.precision},
         {"hbm_bytes", table.hbm_bytes},
         {"ram_bytes", table.ram_bytes},
         {"cache_bytes", table.cache_bytes},
         {"drive_bytes", table.drive_bytes},
         {"ids", table.ids},
         {"hit_rate", table.ids_with_rows == 0 ? nullptr : nlohmann::ordered_json(table.hit_rate())},
         {"rows_read", table.rows_read}});
  }
  json["notes"] = result.notes;
  print_json(json);
}

}  // namespace embshard::tools
