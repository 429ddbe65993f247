// What a model's readers have counted.
#include <numeric>

#include "embshard/io/prometheus.hpp"
#include "handles.hpp"

namespace embshard::c_api {
namespace {

statistics_report report_of(const es_model* model) {
  const statistics* stats = checked(model, "model").shared->stats.get();
  if (stats == nullptr) fail(errc::unsupported, "the model was opened without keeps_statistics");
  return stats->read();
}

es_counts counts_of(const char* name, const table_statistics& table) {
  tier_statistics tiers;
  for (const auto& tier : table.tiers) tiers.add(tier.second);
  return {.struct_size = 0,
          .table = name,
          .lookups = table.lookups,
          .errors = std::accumulate(table.errors.begin(), table.errors.end(), std::uint64_t{0}),
          .ids = table.ids,
          .bad_ids = table.bad_ids,
          .missing = table.missing,
          .hits = tiers.hits,
          .misses = tiers.misses,
          .bytes_read = tiers.bytes_read,
          .total_ns = table.latency.total_ns,
          .p50_ns = table.latency.quantile_ns(0.5),
          .p99_ns = table.latency.quantile_ns(0.99)};
}

}  // namespace
}  // namespace embshard::c_api

using namespace embshard;
using namespace embshard::c_api;

es_status es_statistics(const es_model* model, es_counts* counts, size_t table_count) {
  return guarded([&] {
    statistics_report report = report_of(model);
    const std::vector<const char*>& tables = model->tables;
    if (table_count != tables.size())
      fail(errc::size_mismatch, "'counts' has ", table_count, " entries, but the model has ", tables.size(), " tables");
    const std::size_t size = size_of_struct(counts, "counts");
    for (std::size_t i = 0; i < tables.size(); ++i)
      write_struct(reinterpret_cast<std::byte*>(counts) + i * size, size, counts_of(tables[i], report[tables[i]]));
  });
}

es_status es_metrics(const es_model* model, char** text) {
  return guarded([&] {
    char*& made = cleared(text, "text");
    const std::string body = prometheus_text(report_of(model));
    made = new char[body.size() + 1];
    std::memcpy(made, body.c_str(), body.size() + 1);
  });
}

void es_text_free(char* text) { delete[] text; }
