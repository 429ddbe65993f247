// The model benchmark: whole models beside FBGEMM, and the planner. docs/model-performance.md gives the method.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <fstream>

#include "common/temporary_directory.hpp"
#include "model/suite.hpp"

int main(int argc, char** argv) try {
  bench::settings options;
  std::string json_path, drive = ".";
  CLI::App app("Times a whole model. The part 'full' runs only on request, and needs 17 GB of the drive.");
  app.add_option("--part", options.parts)
      ->delimiter(',')
      ->check(CLI::IsMember({"dlrm", "narrow", "tight", "modes", "drive", "planner", "full"}));
  app.add_option("--drive", drive, "A folder on the drive to use")->check(CLI::ExistingDirectory)->take_last();
  app.add_option("--peer", options.peer_library, "FBGEMM's fbgemm_gpu_tbe_inference.so")->required()->take_last();
  app.add_option("--rows", options.row_limit, "Where tables are cut off")->check(CLI::Range(100'000, 40'000'000));
  app.add_option("--rounds", options.rounds)->check(CLI::Range(1, 1000));
  app.add_option("--json", json_path, "Where to save the results");
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const embshard::tools::temporary_directory folder(drive);
  options.folder = folder.path();
  const auto is_wanted = [&](const char* part) {
    return std::count(options.parts.begin(), options.parts.end(), part) != 0;
  };
  bench::results list = bench::results::array();
  if (is_wanted("full")) measure_full_size(options, list);
  for (const char* model : {"dlrm", "narrow"}) {
    if (is_wanted(model)) measure_in_memory(model, options, list);
  }
  if (is_wanted("tight")) measure_tight(options, list);
  if (is_wanted("modes")) measure_modes(options, list);
  if (is_wanted("drive")) measure_on_drive(options, list);
  if (is_wanted("planner")) measure_planner(options, list);
  if (!json_path.empty() && !(std::ofstream(json_path) << list.dump(1) << std::endl))
    throw std::runtime_error("cannot write " + json_path);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "bench: %s\n", failure.what());
  return 1;
}
