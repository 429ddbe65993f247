// The definitions for prometheus.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/base/text.hpp"
#include "embshard/io/prometheus.hpp"

namespace embshard {

namespace detail {

inline std::string prometheus_label(std::string_view name, std::string_view value) {
  std::string text = concat(name, "=\"");
  for (const char letter : as_utf8(value)) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

/// Exact, and the same in any locale.
inline std::string seconds_text(std::uint64_t nanoseconds) {
  std::string text =
      concat(nanoseconds / 1'000'000'000, ".", concat(1'000'000'000 + nanoseconds % 1'000'000'000).substr(1));
  text.erase(text.find_last_not_of('0') + 1);
  if (text.back() == '.') text.pop_back();
  return text;
}

/// Writes families of metrics, with one series for each of some labelled `Counts`.
template <class Counts>
struct metric_writer {
  std::string& text;
  std::vector<std::pair<std::string, const Counts*>> series = {};

  template <class Read>
  void counter(std::string_view name, std::string_view help, Read read) const {
    declare(name, help, "counter");
    for (const auto& [labels, counts] : series) line(name, labels, concat(std::invoke(read, *counts)));
  }

  template <class Read>
  void histogram(std::string_view name, std::string_view help, Read read) const {
    declare(name, help, "histogram");
    for (const auto& [labels, counts] : series) {
      const latency_histogram& times = std::invoke(read, *counts);
      std::uint64_t within = 0;
      for (std::size_t bucket = 0; bucket < times.buckets.size(); ++bucket) {
        const std::string bound =
            bucket < latency_histogram::bounded_buckets ? seconds_text(latency_histogram::bound_ns(bucket)) : "+Inf";
        within += times.buckets[bucket];
        line(concat(name, "_bucket"), concat(labels, ",le=\"", bound, "\""), concat(within));
      }
      line(concat(name, "_sum"), labels, seconds_text(times.total_ns));
      line(concat(name, "_count"), labels, concat(within));
    }
  }

  void declare(std::string_view name, std::string_view help, std::string_view type) const {
    text += concat("# HELP embshard_", name, " ", help, "\n# TYPE embshard_", name, " ", type, "\n");
  }

  void line(std::string_view name, std::string_view labels, std::string_view value) const {
    text += concat("embshard_", name, "{", labels, "} ", value, "\n");
  }
};

}  // namespace detail

EMBSHARD_INLINE std::string prometheus_text(const statistics_report& report) {
  std::string text;
  detail::metric_writer<table_statistics> tables{text};
  detail::metric_writer<tier_statistics> tiers{text};
  for (const auto& [name, table] : report) {
    const std::string label = detail::prometheus_label("table", name);
    tables.series.emplace_back(label, &table);
    for (const auto& [tier, counts] : table.tiers)
      tiers.series.emplace_back(detail::concat(label, ",", detail::prometheus_label("tier", tier)), &counts);
  }
  tables.counter("lookups_total", "Lookups, with those that failed.", &table_statistics::lookups);
  tables.counter("ids_total", "Ids of the lookups that did not fail.", &table_statistics::ids);
  tables.counter("bad_ids_total", "Ids out of range that were skipped or replaced.", &table_statistics::bad_ids);
  tables.counter("missing_total", "Ids that had no row, or none in time.", &table_statistics::missing);
  tables.declare("errors_total", "Calls that failed.", "counter");
  for (const auto& [label, table] : tables.series) {
    for (std::size_t code = 0; code < table->errors.size(); ++code)
      tables.line("errors_total", detail::concat(label, ",code=\"", name_of(static_cast<errc>(code)), "\""),
                  detail::concat(table->errors[code]));
  }
  tables.histogram("lookup_seconds", "Time in the call.", &table_statistics::latency);
  tiers.counter("tier_ids_total", "Ids whose row is on the tier.", &tier_statistics::ids);
  tiers.counter("tier_hits_total", "Ids that needed no fetch of their own.", &tier_statistics::hits);
  tiers.counter("tier_misses_total", "Rows that had to be fetched.", &tier_statistics::misses);
  tiers.counter("tier_read_bytes_total", "Bytes of rows that came from a storage.", &tier_statistics::bytes_read);
  tiers.counter("tier_copied_bytes_total", "Bytes of rows that went to a reader's staging.",
                &tier_statistics::bytes_copied);
  tiers.counter("tier_errors_total", "Fetches that failed.", &tier_statistics::errors);
  tiers.histogram("tier_fetch_seconds", "Time from asking a shard for a batch's rows until the last came.",
                  &tier_statistics::fetch_latency);
  return text;
}

}  // namespace embshard
