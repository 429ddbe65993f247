// The parts of the CPU benchmark. Each appends its measurements to a list.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "embshard/core/simd/target.hpp"

namespace bench {

inline constexpr std::size_t batch_bags = 256;
inline constexpr std::size_t run_ids = 25'600;

struct settings {
  std::vector<std::string> parts = {"lookup", "threads", "quantize", "tight"};
  std::vector<std::string> precisions = {"int4", "int8", "bf16", "fp16", "fp32"};
  std::vector<std::size_t> dims = {32, 64, 128, 256};
  std::vector<std::size_t> bags = {1, 20, 100};
  std::vector<std::string> tables = {"cache", "large"};
  std::vector<std::string> memories = {"same", "default"};
  std::vector<std::string> ids = {"uniform", "skewed"};
  bool small_pages = false;  ///< Whether the shared memory is PyTorch's and not ours.
  int rounds = 11;
  embshard::instruction_set instructions = embshard::best_instruction_set();
};

inline bool has(const std::vector<std::string>& list, const std::string& name) {
  return std::find(list.begin(), list.end(), name) != list.end();
}

/// Times are for one row.
struct measurement {
  std::string name;
  std::string precision;
  std::size_t dim = 0;
  std::size_t bag = 0;
  std::size_t batch = 0;
  std::size_t threads = 1;
  std::string table = "cache";
  std::string memory = "same";
  std::string peer = {};
  double ours_ns = 0;
  double peer_ns = 0;
  double limit_ns = 0;           ///< 0 where none was measured.
  double confirmed_speedup = 0;  ///< For a lookup that lost, the median of five reruns.

  [[nodiscard]] double speedup() const { return peer_ns / ours_ns; }
};

void print(const measurement& result);
void print_summary(const std::vector<measurement>& results);
void save(const std::vector<measurement>& results, const std::string& path);

void measure_lookups(const settings& options, std::vector<measurement>& results);
void measure_threads(const settings& options, std::vector<measurement>& results);
void measure_quantizing(const settings& options, std::vector<measurement>& results);
void measure_tight(const settings& options, std::vector<measurement>& results);

}  // namespace bench
