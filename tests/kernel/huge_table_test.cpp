// Tables past 2^32 rows and bytes, in address space of which only a few pages are ever touched.
#include <sys/mman.h>

#include "embshard/embshard.hpp"
#include "support/back_ends.hpp"

BOOST_AUTO_TEST_SUITE(kernel_huge_table)
using namespace testing;

BOOST_AUTO_TEST_CASE(no_row_number_or_offset_is_cut_to_32_bits) {
  constexpr std::int64_t rows = (std::int64_t{1} << 32) + 10;
  constexpr std::size_t row_bytes = 6;
  void* space = mmap(nullptr, rows * row_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  BOOST_TEST_REQUIRE(space != MAP_FAILED);
  const std::span table(static_cast<std::byte*>(space), rows * row_bytes);
  const auto put = [&](std::int64_t row, const floats& values) {
    const std::span<std::byte> place = table.subspan(static_cast<std::size_t>(row) * row_bytes, row_bytes);
    const std::size_t into_page =
        reinterpret_cast<std::uintptr_t>(place.data()) % static_cast<std::size_t>(getpagesize());
    BOOST_TEST_REQUIRE(mprotect(place.data() - into_page, into_page + row_bytes, PROT_READ | PROT_WRITE) == 0);
    es::quantize<es::int4>(values, 4, place);
  };
  put(9, {0, 1, 2, 15});
  put(INT32_MAX, {0, 30, 4, 6});
  put(UINT32_MAX, {0, 45, 3, 9});
  put(rows - 1, {60, 0, 8, 12});

  const es::table_view<es::int4> view(table, 4);
  const ids wide = {rows - 1, 9, INT32_MAX};
  const std::vector<std::int32_t> narrow = {INT32_MAX};
  for (const es::instruction_set set : supported_sets()) {
    const back_end run = on_view(view, {.instructions = set});
    CHECK_BITS(result_of(run, 4, {wide, ids{0, 3}}, es::sum), {60, 31, 14, 33});
    CHECK_BITS(result_of(run, 4, {wide, ids{0, 3}}, es::max), {60, 30, 8, 15});
    CHECK_BITS(result_of(run, 4, {ids{0}, ids{0, 1}}, es::sum, {.pruning = wide}), {60, 0, 8, 12});
    CHECK_BITS(result_of(run, 4, es::bag_batch::fixed(narrow, 1), std::nullopt), {0, 30, 4, 6});
    CHECK_FAILS(result_of(run, 4, {ids{rows}, ids{0, 1}}, es::sum), bad_id, "id 4294967306");
    const std::vector<std::uint32_t> top = {UINT32_MAX, 9};
    CHECK_BITS(result_of(run, 4, es::bag_batch::fixed(top, 2), es::sum), {0, 46, 5, 24});
    CHECK_BITS(result_of(run, 4, es::bag_batch::fixed(top, 2), es::max), {0, 45, 3, 15});
    // Read as unsigned, a negative 32-bit id would be in range here.
    CHECK_FAILS(result_of(run, 4, es::bag_batch::fixed(std::vector<std::int32_t>{-5}, 1), es::sum), bad_id, "id -5");
  }
  munmap(space, table.size());
}

BOOST_AUTO_TEST_SUITE_END()
