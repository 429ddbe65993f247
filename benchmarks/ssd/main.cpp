// The SSD benchmark: embshard beside fio, RocksDB and LRU. docs/ssd-performance.md gives the method.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <fstream>

#include "common/temporary_directory.hpp"
#include "ssd/suite.hpp"

int main(int argc, char** argv) try {
  bench::settings options;
  std::string json_path, drive = ".";
  CLI::App app("Times lookups from a drive, on which it needs 4 GB for a while.");
  app.add_option("--part", options.parts)->delimiter(',')->check(CLI::IsMember(std::vector(options.parts)));
  app.add_option("--drive", drive, "A folder on the drive to measure")->check(CLI::ExistingDirectory)->take_last();
  app.add_option("--movielens", options.movielens, "The ratings.csv of a MovieLens data set")
      ->check(CLI::ExistingFile)
      ->take_last();
  app.add_option("--rows", options.rows)->check(CLI::Range(2'000'000, 2'000'000'000));
  app.add_option("--depth", options.depth, "Reads in flight")->check(CLI::Range(1, 4096));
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
  measure_memory_cap(options, list);
  if (is_wanted("uniform")) measure_uniform(options, list);
  if (is_wanted("prefetch")) measure_prefetch(options, list);
  if (is_wanted("hit-rate")) measure_hit_rates(options, list);
  if (is_wanted("all-hits")) measure_all_hits(options, list);
  if (!json_path.empty() && !(std::ofstream(json_path) << list.dump(1) << std::endl))
    throw std::runtime_error("cannot write " + json_path);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "bench: %s\n", failure.what());
  return 1;
}
