#include <filesystem>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "support/editions.hpp"

BOOST_AUTO_TEST_SUITE(live_journal)
using namespace testing;

// Random damage stops at the checksums. With those made right, the fields' own checks are all that is left.
BOOST_AUTO_TEST_CASE(any_value_in_any_field_is_refused_or_harmless) {
  const std::string saved = EMBSHARD_TEST_DATA "/updates_version1";
  const auto original = es::detail::system::file::open(saved + "/journal");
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
    es::detail::system::file::open_for_update(folder / "updates/journal").write(0, std::as_bytes(std::span(changed)));
    try {
      const es::live_collection<es::fp32, es::int4> tables(model.tables({}), {folder / "updates", "monday"});
      static_cast<void>(model.version_in(tables));
      ++opened;
    } catch (const es::error& refusal) {
      BOOST_TEST(std::string(refusal.what()).find(folder / "updates") != std::string::npos, refusal.what());
      ++refused;
    }
  };

  for (std::size_t record = 5; record < words.size(); record += words[record + 1]) {
    for (std::size_t field = record + 2; field < record + words[record + 1]; ++field) {
      for (const std::uint64_t value : {std::uint64_t{0}, words[field] + 1, words[field] + 8, ~std::uint64_t{7}})
        open_with(record, field, value);
    }
  }
  // A row's values may be anything, and lengths and row numbers may not.
  BOOST_TEST(opened >= 160U);
  BOOST_TEST(refused >= 80U);
}

BOOST_AUTO_TEST_SUITE_END()
