// An LLM's token table, gathered from its checkpoint or GGUF file where it lies. Each chunk of a prompt is read while
// the one before it is being worked on. Usage: llm_table MODEL TENSOR [--scale TENSOR|none] TOKEN...
#include <algorithm>
#include <cstdint>
#include <exception>
#include <iostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/open.hpp"

namespace es = embshard;

namespace {

constexpr std::size_t chunk_tokens = 2;  // Hundreds, in earnest.

/// Stands for the model's layers.
void run_layers(std::span<const float> rows, std::size_t dim) {
  for (std::size_t start = 0; start < rows.size(); start += dim) std::cout << rows[start] << " ";
}

void prefill(const es::model_table& table, std::span<const std::int64_t> prompt) {
  es::reader reader = table.reader();
  const auto chunk_at = [&](std::size_t first) {
    first = std::min(first, prompt.size());
    return prompt.subspan(first, std::min(chunk_tokens, prompt.size() - first));
  };
  es::prefetched next = reader.prefetch(chunk_at(0));
  for (std::size_t first = 0; first < prompt.size(); first += chunk_tokens) {
    std::vector<float> rows(chunk_at(first).size() * table.dim());
    reader.gather(std::exchange(next, reader.prefetch(chunk_at(first + chunk_tokens))), rows);
    run_layers(rows, table.dim());
  }
  std::cout << "\n";
}

}  // namespace

int main(int count, char** words) try {
  const bool has_scale = count > 3 && std::string(words[3]) == "--scale";
  const int first_token = has_scale ? 5 : 3;
  if (count <= first_token) {
    std::cerr << "Usage: llm_table MODEL TENSOR [--scale TENSOR|none] TOKEN...\n";
    return 2;
  }
  std::vector<std::int64_t> prompt;
  for (int word = first_token; word < count; ++word) prompt.push_back(std::stoll(words[word]));
  // Nothing is converted. A table that is larger than the budget is read from its file, through a cache.
  prefill(es::open(words[1], {.ram = "64MiB", .tensors = {words[2]}, .scale = has_scale ? words[4] : ""}).table(),
          prompt);
} catch (const std::exception& failure) {
  std::cerr << failure.what() << "\n";
  return 1;
}
