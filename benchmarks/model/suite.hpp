// The parts of the model benchmark. Each prints its results, and appends them to a JSON list.
#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "dlrm.hpp"
#include "support/tables.hpp"

namespace bench {

using results = nlohmann::ordered_json;

struct settings {
  std::vector<std::string> parts = {"dlrm", "modes", "planner"};
  std::string folder;
  std::string peer_library;
  std::uint64_t row_limit = 4'000'000;
  int rounds = 11;
};

/// The model's tables, already encoded.
template <class P>
std::vector<es::table_config> dlrm_tables(std::uint64_t row_limit) {
  std::vector<es::table_config> tables(dlrm::tables, {generated_rows<P>(1, dlrm::dim)});
  for (std::size_t table = 0; table < tables.size(); ++table) {
    tables[table].source.name = dlrm::name_of(table);
    tables[table].source.rows = dlrm::rows_of(table, row_limit);
  }
  return tables;
}

/// Times are for one batch.
inline results entry(const std::string& name, const std::string& peer, const std::string& precision,
                     std::size_t batch) {
  return {{"case", name},        {"peer", peer},        {"ours_ns", nullptr},     {"peer_ns", nullptr},
          {"limit_ns", nullptr}, {"threads", 1},        {"precision", precision}, {"dim", dlrm::dim},
          {"table", "large"},    {"memory", "default"}, {"batch", batch}};
}

void measure_dlrm(const settings& options, results& list);
void measure_modes(const settings& options, results& list);
void measure_planner(const settings& options, results& list);
void measure_full_size(const settings& options, results& list);

}  // namespace bench
