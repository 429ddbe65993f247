// The store of updated rows and keys by itself, against maps.
#include <deque>
#include <future>
#include <random>

#include "common/temporary_directory.hpp"
#include "embshard/detail/live/update_store.hpp"
#include "support/numbered_rows.hpp"

BOOST_AUTO_TEST_SUITE(live_store)
using namespace testing;
namespace detail = es::detail;

/// Two tables of 64-byte rows. The second keeps the rows that are vacant.
struct bare_store {
  static constexpr std::size_t dim = 16;
  using key = std::tuple<std::int64_t, std::int64_t, bool>;

  struct contents {
    std::map<std::uint64_t, floats> rows;
    std::map<std::uint64_t, key> keys;

    bool operator==(const contents&) const = default;
  };
  using state = std::array<contents, 2>;

  es::tools::temporary_directory folder;
  const es::matrix_source source = numbered{dim}.source(1);
  const es::memory_ledger ledger;
  std::optional<detail::update_store> store;
  std::deque<detail::table_patch> tables;
  std::mt19937_64 random{21};
  state expected;
  std::uint64_t version = 0;

  void open(std::size_t journal_bytes) {
    tables.clear();
    store.emplace(folder.path(), journal_bytes);
    store->bind(std::vector(2, detail::table_origin{source, "t", "fp32", {0, 1}, 1, {}}), "", 0, {});
    for (const bool keeps : {false, true})
      tables.emplace_back(store->site(), tables.size(), detail::patch_shape{"t", {4 * dim, 0}, 1, keeps}, ledger);
    BOOST_TEST_REQUIRE(store->open({&tables[0], &tables[1]}, version, [] {}) == version);
  }

  /// Writes each of `rows` with a key, or if it `is_erased` makes it vacant.
  detail::table_delta change(std::size_t table, const std::set<std::uint64_t>& rows,
                             const std::function<bool(std::uint64_t)>& is_erased) {
    detail::table_delta delta{
        table, {}, std::make_shared<detail::row_layer>(rows.size(), es::row_size{4 * dim, 0}, nullptr)};
    for (const std::uint64_t row : rows) {
      const detail::row_key made{row, static_cast<std::int64_t>(random()), static_cast<std::int64_t>(version),
                                 is_erased(row)};
      if (random() % 16 == 0) delta.keys.push_back({row, 0, 0, !made.is_vacant});
      delta.keys.push_back(made);
      expected[table].keys[row] = {made.id, made.updated_at, made.is_vacant};
      if (made.is_vacant && table == 0) expected[table].rows.erase(row);
      if (made.is_vacant) continue;
      const floats& values = expected[table].rows[row] = floats(dim, static_cast<float>(random() % 100'000));
      delta.rows->put(row, {reinterpret_cast<const std::byte*>(values.data()), nullptr});
    }
    return delta;
  }

  void commit(const std::vector<detail::table_delta>& deltas, std::vector<std::uint64_t> held = {}) {
    held.push_back(version);
    store->make_room(held);
    store->append(++version, 0, deltas);
    store->acknowledge();
    store->expose(held.size() > 1 ? held[0] : version);
    store->keep_within_limit();
  }

  [[nodiscard]] state found() const {
    state all;
    for (std::size_t table = 0; table < all.size(); ++table) {
      for (const detail::row_key& each : tables[table].keys())
        all[table].keys[each.row] = {each.id, each.updated_at, each.is_vacant};
      tables[table].read([](std::uint64_t /*row*/) { return true; },
                         [&](std::span<const std::uint64_t> rows, const es::host_rows& values) {
                           for (std::size_t i = 0; i < rows.size(); ++i)
                             std::memcpy((all[table].rows[rows[i]] = floats(dim)).data(), values[i].codes, 4 * dim);
                         });
    }
    return all;
  }

  [[nodiscard]] std::uintmax_t segment_bytes() const {
    std::uintmax_t total = 0;
    for (const auto& file : std::filesystem::directory_iterator(folder.path()))
      total += file.path().extension() == ".rows" ? file.file_size() : 0;
    return total;
  }
  [[nodiscard]] std::size_t memory() const {
    return ledger.snapshot().bytes([](const es::memory_holder& /*any*/) { return true; });
  }
};

BOOST_FIXTURE_TEST_CASE(it_has_the_rows_and_keys_of_the_oldest_version_that_is_read, bare_store) {
  std::map<std::uint64_t, state> readers;
  open(0);
  for (int step = 0; step < 150; ++step) {
    BOOST_TEST_INFO_SCOPE("step " << step);
    if (random() % 5 == 0) readers[version] = expected;
    std::erase_if(readers, [&, this](const auto& /*reader*/) { return random() % 6 == 0; });
    std::vector<detail::table_delta> deltas;
    for (std::size_t table = random() % 2; table < 2; table += 1 + random() % 2) {
      std::set<std::uint64_t> rows;
      for (std::uint64_t left = random() % 60; left != 0; --left)
        rows.insert(random() % 200 << (step < 70 ? 0 : random() % 2 * 55));
      deltas.push_back(change(table, rows, [&, this](std::uint64_t /*row*/) { return random() % 3 == 0; }));
    }
    std::vector<std::uint64_t> held;
    held.reserve(readers.size());
    for (const auto& reader : readers) held.push_back(reader.first);
    commit(deltas, held);
    if (random() % 8 == 0) store->compact();
    if (random() % 20 == 0) readers.clear(), open(random() % 3 * 10'000);
    BOOST_REQUIRE(found() == (readers.empty() ? expected : readers.begin()->second));
  }
}

BOOST_FIXTURE_TEST_CASE(endless_inserts_and_erases_take_no_more_room_and_erased_rows_give_theirs_back, bare_store) {
  constexpr std::uint64_t count = 2000, each = 250;
  open(64 << 10);
  const auto replace_some = [&, this](std::uint64_t first) {
    std::set<std::uint64_t> rows;
    for (std::uint64_t i = 0; i < 2 * each; ++i) rows.insert((first + i) % (count + each));
    commit({change(0, rows, [&](std::uint64_t row) { return (row + count + each - first) % (count + each) >= each; })});
  };
  std::size_t early_memory = 0;
  for (std::uint64_t step = 0; step < 60; ++step) {
    replace_some(step * each % (count + each));
    if (step == 10) early_memory = memory();
    if (step >= 10) BOOST_TEST_REQUIRE((segment_bytes() <= 3 * 64 * count && memory() == early_memory));
  }
  while (store->compact()) continue;
  BOOST_TEST(segment_bytes() <= 2 * 64 * count);
  BOOST_TEST(memory() <= 2 * 10 * (count + each) + 256);
  std::set<std::uint64_t> all;
  for (const auto& row : expected[0].rows) all.insert(row.first);
  commit({change(0, all, [](std::uint64_t /*row*/) { return true; })});
  BOOST_TEST(segment_bytes() <= 40 * (count + each));
  open(0);
  BOOST_TEST((found() == expected));
}

BOOST_FIXTURE_TEST_CASE(a_segment_that_an_abandoned_history_has_left_in_a_copy_is_refused, bare_store) {
  namespace fs = std::filesystem;
  const es::tools::temporary_directory early, abandoned;
  const auto update = [this] { commit({change(0, {version}, [](std::uint64_t /*row*/) { return false; })}); };
  open(1 << 20);
  fs::copy(folder.path(), early.path());
  open(0);
  while (version < 20) update();
  fs::copy(folder.path(), abandoned.path());

  fs::remove_all(folder.path());
  fs::copy(early.path(), folder.path());
  version = 0;
  open(1 << 20);
  while (version < 30) update();
  open(1 << 20);
  fs::copy(abandoned.path(), folder.path(), fs::copy_options::skip_existing | fs::copy_options::recursive);
  CHECK_FAILS(open(1 << 20), bad_file, "is of other updates than", "empty folder");
}

BOOST_FIXTURE_TEST_CASE(a_reader_that_is_stuck_does_not_make_the_journal_grow, bare_store) {
  open(0);
  for (int step = 0; step < 60; ++step) {
    commit({change(0, {1, 2, 3, 4, 5, 6, 7, 8}, [](std::uint64_t /*row*/) { return false; })}, {0});
    BOOST_TEST_REQUIRE(std::filesystem::file_size(folder / "journal") < 5000U);
  }
  BOOST_TEST((found() == state{}));
  store->expose(version);
  BOOST_TEST((found() == expected));
}

BOOST_AUTO_TEST_CASE(an_index_is_read_while_it_grows) {
  constexpr std::uint64_t count = 20'000;
  for (const std::uint64_t stride : {1ULL, 64ULL, 1ULL << 40}) {
    const es::memory_ledger ledger;
    detail::memory_accounts accounts(ledger, "t");
    detail::retired_objects retired;
    detail::row_index index(accounts.host(nullptr, es::memory_role::updates), retired);
    std::atomic<std::uint64_t> added = 0;
    auto wrong = std::async(std::launch::async, [&] {
      detail::epochs::reader reading(retired.readers());
      std::size_t misses = 0;
      for (std::uint64_t known = 0, turn = 0; known != count; known = added, ++turn) {
        reading.pin();
        misses += known != 0 && index.find(turn % known * stride) != turn % known + 1 ? 1U : 0U;
        misses += index.find((count + turn % count) * stride) != 0 ? 1U : 0U;
        reading.unpin();
      }
      return misses;
    });
    for (std::uint64_t i = 0; i < count; added = ++i) index.exchange(i * stride, i + 1);
    BOOST_TEST(wrong.get() == 0U);
    retired.free_unused();
    BOOST_TEST(ledger.snapshot().bytes([](const es::memory_holder& /*any*/) { return true; }) <=
               count * (stride == 1 ? 10 : 30) + 128);
  }
}

BOOST_AUTO_TEST_SUITE_END()
