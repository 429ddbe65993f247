// Writes an update directory of format version 1, from docs/file-format.md alone.
#pragma once

#include <filesystem>
#include <map>

#include "common/temporary_directory.hpp"
#include "embshard/detail/storage/table_format.hpp"
#include "support/checks.hpp"

namespace testing {

/// For a model of one FP32 table that is not virtual.
struct version1_writer {
  using rows = std::map<std::uint64_t, floats>;

  /// Takes the place of a new directory of format version 2, for the same sources. `patched` are the rows of `version`.
  version1_writer(std::string path, std::uint64_t version, const rows& patched) : directory(std::move(path)) {
    const std::string journal = read_file(directory + "/journal");
    std::memcpy(&generation, &journal[16], 8);
    // That ends in three hashes, which release 0.1.0 did not write, and the number of a segment.
    const std::string named = journal.substr(64, journal.size() - 64 - 32);
    std::vector<std::uint64_t> marks;
    std::string slots;
    for (const auto& [row, values] : patched) {
      marks.resize(row / 64 + 1);
      marks.back() |= std::uint64_t{1} << row % 64;
      const std::string data = raw(values);
      slots.resize(row * (data.size() + 8));
      slots += data + word(XXH3_64bits_withSeed(data.data(), data.size(), generation + row));
    }
    write_file(directory + "/" + std::to_string(generation) + "-0.rows", slots);
    add_record(version, named + list("") + list(raw(marks)), true);
  }

  void append(std::uint64_t version, const rows& updated, bool is_acknowledged = true) {
    std::string numbers, data;
    for (const auto& [row, values] : updated) numbers += word(row), data += raw(values);
    add_record(version, word(0) + list("") + list(numbers) + list(data), is_acknowledged);
  }

  static std::string word(std::uint64_t value) { return raw(std::vector{value}); }
  static std::string list(const std::string& data) {
    return word(data.size()) + data + std::string(-data.size() % 8, '\0');
  }

  void add_record(std::uint64_t version, const std::string& fields, bool is_acknowledged) {
    const std::string rest = word(3 + fields.size() / 8) + word(version) + fields;
    records += word(XXH3_64bits_withSeed(rest.data(), rest.size(), generation + 40 + records.size())) + rest;
    if (is_acknowledged) acknowledged = 40 + records.size();
    const std::string header = "EMBSJRNL" + word(1) + word(generation) + word(acknowledged);
    write_file(directory + "/journal", header + word(XXH3_64bits(header.data(), header.size())) + records);
  }

  std::string directory, records;
  std::uint64_t generation = 0, acknowledged = 0;
};

/// The format version of a directory's journal.
inline int format_in(const std::string& directory) { return read_file(directory + "/journal").at(8); }

}  // namespace testing
