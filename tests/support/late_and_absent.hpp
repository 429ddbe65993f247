// What any reader must make of rows that are late or not stored.
#pragma once

#include "support/numbered_rows.hpp"
#include "support/paced_storage.hpp"

namespace testing {

/// `reader` serves at least 100 rows of `numbered{4}`, of which rows 10 to 29 are under `script`, and not yet cached.
inline void check_late_and_absent(es::reader& reader, pace& script, bool is_prefetched) {
  const numbered table{4};
  const ids listed = {11, 12, 99, 13, 12, 14}, offsets = {0, 3, 6};
  floats rows(24), sums(8);
  std::vector<std::uint8_t> mask(6, 9);
  const auto gather = [&](const es::miss_rules& rules) {
    return is_prefetched ? reader.gather(reader.prefetch(listed), rows, rules) : reader.gather(listed, rows, {}, rules);
  };
  const auto with_rows = [&](const floats& filler, std::initializer_list<std::ptrdiff_t> positions) {
    floats expected = table.rows(listed);
    for (const std::ptrdiff_t position : positions)
      std::copy(filler.begin(), filler.end(), expected.begin() + 4 * position);
    return expected;
  };

  script.absent = {12};
  BOOST_TEST(gather({.mask = mask}).missing == 2U);
  CHECK_BITS(rows, with_rows(floats(4), {1, 4}));
  BOOST_TEST(mask == (std::vector<std::uint8_t>{0, 1, 0, 0, 1, 0}));
  CHECK_FAILS(gather({.absent = es::on_miss::raise}), not_found, "row 12", "position 1");

  script.absent = {};
  script.stalled = {12};
  CHECK_FAILS(gather({.until = in_milliseconds(20)}), timed_out, "table 't'", "row 12", "position 1");
  const floats filler = {-1, -2, -3, -4};
  const auto filling = [&] {
    return es::miss_rules{in_milliseconds(100), es::on_miss::fill, es::on_miss::raise, filler, mask};
  };
  BOOST_TEST(gather(filling()).missing == 2U);
  CHECK_BITS(rows, with_rows(filler, {1, 4}));
  BOOST_TEST(mask == (std::vector<std::uint8_t>{0, 1, 0, 0, 1, 0}));
  reader.pool({listed, offsets}, es::mean, sums, {}, filling());
  BOOST_TEST(sums[0] == (44.0F - 1 + 396) / 3);

  script.stalled = {};
  script.failing = {12};
  CHECK_FAILS(gather({}), io, "the drive is gone");
  script.failing = {};
  BOOST_TEST(gather({.until = in_milliseconds(60'000), .mask = mask}).missing == 0U);
  CHECK_BITS(rows, table.rows(listed));
  BOOST_TEST(mask == std::vector<std::uint8_t>(6));
}

}  // namespace testing
