#include <filesystem>

#include "live/live_folder.hpp"
#include "support/numbered_rows.hpp"
#include "support/version1_writer.hpp"

BOOST_AUTO_TEST_SUITE(live_journal)
using namespace testing;
using namespace testing::live_models;

/// Random damage stops at the checksums. With those made right, the fields' own checks are all that is left.
/// Returns how often it opened, and how often it was refused.
std::pair<std::size_t, std::size_t> open_with_each_field_changed(const std::string& saved, const std::string& name) {
  const auto original = es::detail::system::file::open(saved + "/" + name);
  std::vector<std::uint64_t> words(original.size() / 8);
  original.read(0, std::as_writable_bytes(std::span(words)));
  const editions model{.id_count = 24, .groups = 5};
  const std::uint64_t generation = words[2];

  std::size_t refused = 0, opened = 0;
  const auto open_with = [&](std::size_t record, std::size_t field, std::uint64_t value) {
    std::vector<std::uint64_t> changed = words;
    changed[field] = value;
    changed[record] = XXH3_64bits_withSeed(&changed[record + 1], (words[record + 1] - 1) * 8, generation + record * 8);
    const es::tools::temporary_directory folder;
    std::filesystem::copy(saved, folder / "updates");
    es::detail::system::file::open_for_update(folder / "updates/" + name).write(0, std::as_bytes(std::span(changed)));
    try {
      const es::live_collection<es::fp32, es::int4> tables(model.tables({}), {folder / "updates", "monday"});
      static_cast<void>(model.version_in(tables));
      ++opened;
    } catch (const es::error& refusal) {
      BOOST_TEST(std::string(refusal.what()).find(folder / "updates") != std::string::npos, refusal.what());
      ++refused;
    }
  };

  for (std::size_t record = 5; record < words[3] / 8; record += words[record + 1]) {
    for (std::size_t field = record + 2; field < record + words[record + 1]; ++field) {
      for (const std::uint64_t value : {std::uint64_t{0}, words[field] + 1, words[field] + 8, ~std::uint64_t{7}})
        open_with(record, field, value);
    }
  }
  return {opened, refused};
}

BOOST_AUTO_TEST_CASE(any_value_in_any_field_is_refused_or_harmless) {
  const auto [opened, refused] = open_with_each_field_changed(EMBSHARD_TEST_DATA "/updates_version1", "journal");
  // A row's values may be anything, and lengths and row numbers may not.
  BOOST_TEST(opened >= 160U);
  BOOST_TEST(refused >= 80U);
}

BOOST_AUTO_TEST_CASE(and_so_it_is_in_format_version_2) {
  const std::string saved = EMBSHARD_TEST_DATA "/updates_version2";
  for (const std::string& name : files_in(saved)) {
    if (name != "lock") BOOST_TEST(open_with_each_field_changed(saved, name).second >= 60U, name);
  }
}

BOOST_FIXTURE_TEST_CASE(a_directory_of_each_format_version_opens_and_goes_on_in_the_last, with_folder) {
  model = {.id_count = 24, .groups = 5};
  for (const char* sample : {"/updates_version1", "/updates_version2"}) {
    std::filesystem::remove_all(options.directory);
    std::filesystem::copy(EMBSHARD_TEST_DATA + std::string(sample), options.directory);
    for (std::uint64_t version = 7; version < 10; ++version) {
      live tables(model.tables(es::table_wise{version % 3}), where, options);
      BOOST_TEST((model.version_in(tables) == static_cast<std::int64_t>(version) && format_in(options.directory) == 2));
      tables.apply(model.update(tables, version + 1));
    }
  }
}

// Version `v` of the sample gave key 2^(59 - v % 5) the row {v, 2}, and row `v` of the second table {v, 3}.
BOOST_FIXTURE_TEST_CASE(so_does_one_with_a_space_of_keys_which_then_has_no_limit, with_folder) {
  using keyed = es::ssd<endless_storage>;
  std::filesystem::copy(EMBSHARD_TEST_DATA "/updates_version1_keys", options.directory);
  const floats values = numbered{2}.rows(run_of(0, 10));
  const std::vector<es::table_config> config = {
      {{"t", 1ULL << 60, 2, es::format_of<es::fp32>()}, {}, {}, es::table_wise{1}},
      {es::matrix("u", values, 2), {}, {}, es::table_wise{0}}};
  for (int opening = 0; opening < 2; ++opening) {
    live tables(config, es::places<es::cpu, keyed>().add<es::cpu>().add<keyed>(), {options.directory});
    CHECK_BITS(gathered(tables, {1LL << 59, 1LL << 58, 1LL << 57, 1LL << 56, 1LL << 55, 1LL << 54}),
               {5, 2, 6, 2, 7, 2, 3, 2, 4, 2, 1, 1});
    floats out(6);
    tables.table_reader("u").gather(ids{1, 7, 8}, out);
    CHECK_BITS(out, {1, 3, 7, 3, 16, 17});
    if (opening == 0) tables.apply(tables.begin_update().set("t", run_of(0, 70'000), floats(140'000, 8)));
    CHECK_BITS(gathered(tables, {69'999, 70'000}), {8, 8, 1, 1});
  }
}

BOOST_FIXTURE_TEST_CASE(files_of_different_times_are_refused, with_folder) {
  namespace fs = std::filesystem;
  model = {.id_count = 24, .groups = 5};
  options.journal_bytes = 0;
  const auto config = model.tables({});
  const std::string early = folder / "early";
  for (live tables(config, options); tables.version() != 9;) {
    if (tables.apply(model.update(tables, tables.version() + 1)) == 3) fs::copy(options.directory, early);
  }
  fs::rename(early + "/journal", folder / "journal");
  fs::copy(options.directory + "/journal", early);
  CHECK_FAILS(live(config, {early, options.tag}), bad_file, ".rows' was lost");
  fs::rename(folder / "journal", options.directory + "/journal");
  CHECK_FAILS(live(config, options), bad_file, "journal' ends at version 3");
}

BOOST_AUTO_TEST_SUITE_END()
