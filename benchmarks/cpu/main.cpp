// The CPU benchmark: embshard beside FBGEMM and PyTorch, in one process. docs/performance.md gives the method.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "cpu/peers.hpp"
#include "cpu/suite.hpp"

int main(int argc, char** argv) try {
  using embshard::instruction_set;
  bench::settings options;
  std::string json_path;
  CLI::App app("Times CPU lookups. Each list may be narrowed, as in --dim 64,128.");
  const auto add_list = [&](const char* flag, std::vector<std::string>& list) {
    app.add_option(flag, list)->delimiter(',')->check(CLI::IsMember(std::vector(list)));
  };
  add_list("--part", options.parts);
  add_list("--precision", options.precisions);
  add_list("--table", options.tables);
  add_list("--memory", options.memories);
  add_list("--ids", options.ids);
  app.add_option("--dim", options.dims)->delimiter(',')->check(CLI::Range(4, 4096));
  app.add_option("--bag", options.bags)->delimiter(',')->check(CLI::Range(1, 10'000));
  app.add_option("--rounds", options.rounds)->check(CLI::Range(1, 10'000));
  app.add_flag("--small-pages", options.small_pages, "Share PyTorch's memory, not our huge pages");
  app.add_flag_callback(
      "--avx2", [&] { options.instructions = instruction_set::avx2; },
      "Use our AVX2 kernels, while the peers keep their best");
  app.add_option_function<std::string>("--zentorch", bench::load_zentorch, "libzentorch.so, to add it to the peers");
  app.add_option("--json", json_path, "Where to save the results");
  CLI11_PARSE(app, argc, argv);

  std::printf("Times are for one row, with the %s kernels.\n", std::string(name_of(options.instructions)).c_str());
  std::vector<bench::measurement> results;
  if (bench::has(options.parts, "lookup")) measure_lookups(options, results);
  if (bench::has(options.parts, "threads")) measure_threads(options, results);
  if (bench::has(options.parts, "quantize")) measure_quantizing(options, results);
  if (bench::has(options.parts, "tight")) measure_tight(options, results);
  print_summary(results);
  if (!json_path.empty()) save(results, json_path);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "bench: %s\n", failure.what());
  return 1;
}
