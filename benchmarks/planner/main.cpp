// How good the planner's plans and estimates are. docs/planner.md gives the method.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <fstream>

#include "common/temporary_directory.hpp"
#include "planner/suite.hpp"

int main(int argc, char** argv) try {
  std::vector<std::string> parts = {"splits", "estimates"};
  std::string json_path, ratings, drive = ".";
  CLI::App app("Compares the planner's plans with a search, and its estimates with real batches.");
  app.add_option("--part", parts)->delimiter(',')->check(CLI::IsMember({"splits", "estimates"}));
  app.add_option("--drive", drive, "A folder on the drive to use")->check(CLI::ExistingDirectory)->take_last();
  app.add_option("--movielens", ratings, "The ratings.csv of MovieLens")->check(CLI::ExistingFile)->take_last();
  app.add_option("--json", json_path, "Where to save the results");
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto is_wanted = [&](const char* part) { return std::count(parts.begin(), parts.end(), part) != 0; };
  bench::results list = bench::results::array();
  if (is_wanted("splits") && ratings.empty()) std::puts("The part 'splits' is left out, since it needs --movielens");
  if (is_wanted("splits") && !ratings.empty()) bench::compare_splits(ratings, list);
  if (is_wanted("estimates")) bench::compare_estimates(embshard::tools::temporary_directory(drive).path(), list);
  if (!json_path.empty() && !(std::ofstream(json_path) << list.dump(1) << std::endl))
    throw std::runtime_error("cannot write " + json_path);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "bench: %s\n", failure.what());
  return 1;
}
