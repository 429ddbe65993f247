// Drives the cache directly, so it is kept out of the program whose other suites must run the library's copy of it.
#include "embshard/detail/tier/host_cache.hpp"
#include "support/checks.hpp"

BOOST_AUTO_TEST_SUITE(tier_cache_tags)

BOOST_AUTO_TEST_CASE(rows_whose_tags_collide_are_told_apart) {
  // In a cache of one set, 22 bits of tag cannot tell these from each other.
  constexpr std::uint64_t many = std::uint64_t{1} << 63;
  for (const std::uint64_t rows : {std::uint64_t{1} << 22, (std::uint64_t{1} << 22) + 1, many}) {
    es::detail::host_cache cache(800, rows, {8, 0}, nullptr);
    std::uint64_t last = rows - 1;
    const es::row_request request{last, reinterpret_cast<std::byte*>(&last), es::row_state::filled};
    cache.offer({&request, 1}, false);
    std::vector<es::detail::wanted_row> others(1 << 16);
    std::size_t hits = 0;
    for (std::uint64_t first = 0; first < 1 << 24; first += others.size()) {
      for (std::size_t i = 0; i < others.size(); ++i) others[i].row = (last - first - i) % rows;
      cache.find(
          std::span(others), [&](const auto& item, es::row_ref /*row*/) { hits += item.row == last ? 1 : 100; },
          [](const auto& /*item*/) {});
      if (rows != many && first + others.size() >= rows) break;
    }
    BOOST_TEST((hits >= 1 && hits < 100), hits);
  }
}

BOOST_AUTO_TEST_SUITE_END()
