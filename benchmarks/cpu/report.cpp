// The table of results, its summary, and the JSON file.
#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "cpu/suite.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using selector = std::function<bool(const measurement&)>;

bool is_lookup(const measurement& result) { return result.limit_ns != 0; }

selector pooled(const std::string& memory, const std::string& table, const std::vector<std::string>& precisions) {
  return [=](const measurement& result) {
    return is_lookup(result) && result.memory == memory && result.table == table && result.bag > 1 &&
           has(precisions, result.precision);
  };
}

}  // namespace

void print(const measurement& result) {
  std::printf("%-8s %-4s dim %3zu bag %3zu %-5s %-7s  ours %7.2f ns  %-10s %7.2f ns  %5.2fx", result.name.c_str(),
              result.precision.c_str(), result.dim, result.bag, result.table.c_str(), result.memory.c_str(),
              result.ours_ns, result.peer.c_str(), result.peer_ns, result.speedup());
  if (is_lookup(result)) std::printf("  limit %7.2f ns", result.limit_ns);
  std::printf("\n");
  std::fflush(stdout);
}

void print_summary(const std::vector<measurement>& results) {
  const auto ratios = [&](const selector& is_wanted, double measurement::* other = & measurement::peer_ns) {
    std::vector<double> chosen;
    for (const measurement& result : results) {
      if (is_wanted(result)) chosen.push_back(result.*other / result.ours_ns);
    }
    return chosen;
  };
  const auto line = [](const char* title, const std::vector<double>& chosen) {
    if (!chosen.empty()) std::printf("%-62s %5.2fx\n", title, geometric_mean(chosen));
  };
  const std::vector<double> same =
      ratios([](const measurement& cell) { return is_lookup(cell) && cell.memory == "same"; });
  std::vector<double> over_limit =
      ratios([](const measurement& cell) { return is_lookup(cell) && cell.table == "large"; }, &measurement::limit_ns);
  for (double& ratio : over_limit) ratio = 1 / ratio;

  std::printf("\nGeometric means of the peer's time over ours:\n");
  line("same memory, the whole grid", same);
  std::vector<double> confirmed;
  for (const measurement& cell : results) {
    if (is_lookup(cell) && cell.memory == "same") confirmed.push_back(cell.confirmed_speedup);
  }
  if (!same.empty()) line("same memory, the worst cell (median of five reruns)", {quantile(confirmed, 0)});
  line("same memory, one id, without BF16", ratios([](const measurement& cell) {
         return is_lookup(cell) && cell.memory == "same" && cell.bag == 1 && cell.precision != "bf16";
       }));
  line("same memory, INT4, 20 and 100 ids, in cache", ratios(pooled("same", "cache", {"int4"})));
  line("same memory, INT4, 20 and 100 ids, large table", ratios(pooled("same", "large", {"int4"})));
  line("default memory, INT4, 20 and 100 ids, large table", ratios(pooled("default", "large", {"int4"})));
  line("default memory, INT8, 20 and 100 ids, large table", ratios(pooled("default", "large", {"int8"})));
  line("default memory, 16 and 32 bits, 20 and 100 ids, large table",
       ratios(pooled("default", "large", {"bf16", "fp16", "fp32"})));
  line("two threads against one", ratios([](const measurement& cell) { return cell.name == "threads"; }));
  line("two threads against one, 20 and 100 ids",
       ratios([](const measurement& cell) { return cell.name == "threads" && cell.bag > 1; }));
  line("quantizing", ratios([](const measurement& cell) { return cell.name == "quantize"; }));
  line("our time over the limit's, large table", over_limit);
}

void save(const std::vector<measurement>& results, const std::string& path) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const measurement& result : results) {
    list.push_back(
        {{"case", result.name},
         {"peer", result.peer},
         {"ours_ns", result.ours_ns},
         {"peer_ns", result.peer_ns},
         {"limit_ns", is_lookup(result) ? nlohmann::ordered_json(result.limit_ns) : nullptr},
         {"confirmed_speedup", is_lookup(result) ? nlohmann::ordered_json(result.confirmed_speedup) : nullptr},
         {"threads", result.threads},
         {"precision", result.precision},
         {"dim", result.dim},
         {"bag", result.bag},
         {"table", result.table},
         {"memory", result.memory},
         {"batch", result.batch}});
  }
  if (!(std::ofstream(path) << list.dump(1) << std::endl)) throw std::runtime_error("cannot write " + path);
}

}  // namespace bench
