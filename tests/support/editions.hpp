// A model whose every row is known at every version, from a formula: a dense table, and a virtual one that gains ids.
#pragma once

#include <numeric>

#include "embshard/live/live_collection.hpp"
#include "support/checks.hpp"

namespace testing {

/// Version `v` rewrites the ids that are `v` modulo `groups`, in both tables. A version that is a multiple of `reign`
/// comes from loading the model, which has only the even ids of the virtual table. If it `erases`, a version erases a
/// third of its ids from the virtual table instead, whose rows go to others.
struct editions {
  static constexpr std::size_t dim = 8;
  std::int64_t id_count = 1200;
  std::uint64_t groups = 13, reign = 256;
  bool erases = false;

  [[nodiscard]] bool is_erased(std::int64_t id, std::uint64_t version) const {
    return erases && (static_cast<std::uint64_t>(id) / groups + version / groups) % 3 == 0;
  }

  /// Any two neighbouring values give the id and the version that wrote them. An absent row is zeros.
  void append_row(floats& out, std::int64_t id, std::uint64_t version, bool is_virtual) const {
    const std::uint64_t age = (version + groups - static_cast<std::uint64_t>(id) % groups) % groups;
    const std::uint64_t written = age >= version ? 0 : version - age;
    const bool is_absent = is_virtual && (age >= version % reign ? id % 2 != 0 : is_erased(id, written));
    for (std::size_t column = 0; column < dim; ++column)
      out.push_back(is_absent ? 0
                              : static_cast<float>(
                                    (column % 2 == 0 ? static_cast<std::uint64_t>(id) : written % 1'000'000) + column));
  }

  [[nodiscard]] floats rows(const ids& listed, std::uint64_t version, bool is_virtual) const {
    floats out;
    for (const std::int64_t id : listed) append_row(out, id, version, is_virtual);
    return out;
  }

  [[nodiscard]] ids every(std::int64_t step, std::int64_t first = 0) const {
    ids listed;
    for (std::int64_t id = first; id < id_count; id += step) listed.push_back(id);
    return listed;
  }

  [[nodiscard]] std::vector<es::table_config> tables(const es::any_sharding& cut, std::uint64_t version = 0) const {
    const auto source = [&, this](const char* name, std::int64_t step) {
      const floats values = rows(every(step), version, false);
      return es::matrix_source{name, values.size() / dim, dim, es::format_of<es::fp32>(),
                               [values](std::uint64_t first, std::span<std::byte> out) {
                                 std::memcpy(out.data(), &values[first * dim], out.size());
                               }};
    };
    return {{source("dense", 1), {}, {}, cut},
            {es::virtual_matrix(source("virtual", 2), every(2), ids(6, id_count / 12),
                                static_cast<std::uint64_t>(id_count)),
             {},
             {},
             cut}};
  }

  [[nodiscard]] es::row_update update(const es::live_model& model, std::uint64_t version) const {
    ids listed = every(static_cast<std::int64_t>(groups), static_cast<std::int64_t>(version % groups));
    es::row_update made = model.begin_update();
    made.set("dense", listed, rows(listed, version, false)).set("virtual", listed, rows(listed, version, false));
    std::erase_if(listed, [&, this](std::int64_t id) { return !is_erased(id, version); });
    if (erases) made.erase("virtual", listed);
    return made;
  }

  /// Gathers `listed` from both tables at once. The version that it saw, unless a value is not of that version.
  [[nodiscard]] std::optional<std::uint64_t> read(es::collection_reader& reader, const ids& listed) const {
    const std::vector<std::string> keys = {"dense", "virtual"};
    ids both = listed;
    both.insert(both.end(), listed.begin(), listed.end());
    floats out(both.size() * dim, NAN);
    const std::uint64_t version = reader.gather({keys, both, ids(2, std::ssize(listed))}, out).version;
    floats expected = rows(listed, version, false);
    for (const std::int64_t id : listed) append_row(expected, id, version, true);
    return out == expected ? std::optional(version) : std::nullopt;
  }

  /// The same for all ids. -1 stands for wrong rows.
  [[nodiscard]] std::int64_t version_in(const es::live_model& model, const es::reader_options& options = {}) const {
    es::collection_reader reader = model.reader({options});
    const std::optional<std::uint64_t> version = read(reader, every(1));
    return version ? static_cast<std::int64_t>(*version) : -1;
  }
};

}  // namespace testing
