// Whatever happens to a table file, a lookup gives the right row or an error that says where the damage is.
#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(faults_damage)
using namespace testing;

/// Eight blocks of two rows after the header, and nothing else.
struct small_file {
  static constexpr std::size_t rows = 16, block_bytes = 512, header_bytes = 4096;

  es::tools::temporary_directory folder;
  std::string path = folder / "t.embshard";
  numbered table{60};
  floats values = table.rows(run_of(0, rows));
  std::string whole;

  small_file() {
    es::save_table<es::fp32>(table.source(rows), path);
    whole = read_file(path);
    BOOST_REQUIRE(whole.size() == header_bytes + 8 * block_bytes);
  }

  template <class Tier>
  [[nodiscard]] es::reader open(const typename Tier::options& options = {}) const {
    return es::table<es::fp32, es::table_wise, Tier>(es::table_file(path).matrix(), {}, options)
        .reader({.io = {es::io_backend::pread}});
  }

  [[nodiscard]] es::reader open_buffered() const {
    return open<es::ssd<es::direct_file>>({.access = es::file_access::buffered});
  }

  void overwrite(std::size_t offset, const std::string& bytes) const {
    std::fstream(path, std::ios::binary | std::ios::in | std::ios::out).seekp(static_cast<std::streamoff>(offset))
        << bytes;
  }

  /// One letter for each block: '.' if its rows are right, 'x' for an error that names it, and '?' for anything else.
  [[nodiscard]] std::string survey(es::reader& reader) const {
    std::string found;
    floats out(2 * table.dim);
    for (std::int64_t block = 0; block < 8; ++block) {
      try {
        reader.gather(ids{2 * block, 2 * block + 1}, out);
        found += std::equal(out.begin(), out.end(), values.begin() + block * std::ssize(out)) ? '.' : '?';
      } catch (const es::error& failure) {
        const std::string text = failure.what();
        const bool is_named = text.find(path) != std::string::npos &&
                              text.find("block " + std::to_string(block) + " ") != std::string::npos;
        found += failure.code() == es::errc::bad_file && is_named ? 'x' : '?';
      }
    }
    return found;
  }
};

BOOST_FIXTURE_TEST_CASE(each_byte_flipped, small_file) {
  es::reader serving = open_buffered();
  for (std::size_t at = 0; at < whole.size(); ++at) {
    BOOST_TEST_INFO_SCOPE("byte " << at);
    overwrite(at, {static_cast<char>(whole[at] ^ 1 << at % 8)});
    if (at < header_bytes) {
      CHECK_FAILS(open_buffered(), bad_file, path, at < 8 ? "not an embshard" : "header");
    } else {
      const std::string expected = std::string(8, '.').replace((at - header_bytes) / block_bytes, 1, "x");
      es::reader mapping = open<es::mapped>();
      BOOST_TEST(survey(serving) == expected);
      BOOST_TEST(survey(mapping) == expected);
    }
    overwrite(at, {whole[at]});
  }
}

BOOST_FIXTURE_TEST_CASE(truncated_at_each_length, small_file) {
  es::reader buffered = open_buffered(), direct = open<es::ssd<es::direct_file>>();
  for (std::size_t length = whole.size(); length-- > 0;) {
    BOOST_TEST_INFO_SCOPE("length " << length);
    std::filesystem::resize_file(path, length);
    const std::size_t blocks = (length - std::min(length, header_bytes)) / block_bytes;
    const std::string expected = std::string(blocks, '.') + std::string(8 - blocks, 'x');
    CHECK_FAILS(open_buffered(), bad_file, path, length < header_bytes ? "" : "block " + std::to_string(blocks));
    BOOST_TEST(survey(buffered) == expected);
    if (length % 61 == 0) BOOST_TEST(survey(direct) == expected);
  }
}

BOOST_FIXTURE_TEST_CASE(any_two_blocks_swapped_or_one_taken_from_a_twin, small_file) {
  es::reader direct = open<es::ssd<es::direct_file>>();
  const auto block_of = [](const std::string& file, std::size_t block) {
    return file.substr(header_bytes + block * block_bytes, block_bytes);
  };
  for (std::size_t first = 0; first < 8; ++first) {
    for (std::size_t second = 0; second < first; ++second) {
      overwrite(header_bytes + first * block_bytes, block_of(whole, second));
      overwrite(header_bytes + second * block_bytes, block_of(whole, first));
      BOOST_TEST(survey(direct) == std::string(8, '.').replace(first, 1, "x").replace(second, 1, "x"));
      overwrite(0, whole);
    }
  }
  es::save_table<es::fp32>(table.source(rows), folder / "twin");
  overwrite(header_bytes + 2 * block_bytes, block_of(read_file(folder / "twin"), 2));
  es::reader cached = open<es::cached<es::cpu, es::ssd<es::direct_file>>>({.bytes = 1 << 16});
  for (int pass = 0; pass < 2; ++pass) BOOST_TEST(survey(cached) == "..x.....");
}

BOOST_FIXTURE_TEST_CASE(a_header_with_absurd_sizes_is_refused, small_file) {
  using header = es::detail::table_header;
  const auto with = [&](auto field, auto value) {
    auto changed = es::load_unaligned<header>(whole.data());
    changed.table_rows = ~std::uint64_t{0};
    changed.*field = value;
    changed.checksum = changed.own_checksum();
    overwrite(0, raw(std::vector{changed}));
    return es::table_file(path);
  };
  CHECK_FAILS(with(&header::rows, header::max_rows + 1), bad_file, "impossible");
  CHECK_FAILS(with(&header::rows, header::max_rows), bad_file, "truncated");
  CHECK_FAILS(with(&header::block_bytes, 1U << 31), bad_file, "impossible");
  CHECK_FAILS(with(&header::code_bytes, ~0U), bad_file, "impossible");
  CHECK_FAILS(with(&header::dim, 65'537U), bad_file, "impossible");
  CHECK_FAILS(with(&header::version, 2U), unsupported, "version 2");
}

BOOST_AUTO_TEST_SUITE_END()
