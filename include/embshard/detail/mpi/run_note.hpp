// The file in a rank's directory that says which run made its updates, as docs/file-format.md specifies it.
//
// Two runs can reach one version by different updates, so the version alone does not show that ranks belong together.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "embshard/detail/live/journal.hpp"

namespace embshard::detail {

/// A run is a random number that all ranks share, or 0 if it is unknown.
struct run_note {
  std::uint64_t since = 0;    ///< The version at which `later` began.
  std::uint64_t earlier = 0;  ///< The run that made that version.
  std::uint64_t later = 0;

  /// Empty if there is none for the directory's journal.
  static run_note in(const std::string& directory) {
    if (!system::exists(path_in(directory))) return {};
    journal_reader file(path_in(directory));
    std::optional<record_reader> record = file.next();
    if (!record || file.header().generation != generation_in(directory)) return {};
    return {record->version(), record->number(), record->number()};
  }

  void save(const std::string& directory) const {
    record_writer record(since);
    record.number(earlier);
    record.number(later);
    write_records(path_in(directory), generation_in(directory), std::span(&record, 1));
  }

  [[nodiscard]] std::uint64_t maker_of(std::uint64_t version) const { return version > since ? later : earlier; }

 private:
  static std::string path_in(const std::string& directory) { return directory + "/run"; }
  static std::uint64_t generation_in(const std::string& directory) {
    return journal_reader(journal_path(directory)).header().generation;
  }
};

}  // namespace embshard::detail
