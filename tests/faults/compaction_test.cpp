// The room that updates take on a drive, and what becomes of them if a compaction or a migration is cut short.
#include <fcntl.h>
#include <sys/stat.h>

#include <random>

#include "embshard/embshard.hpp"
#include "embshard/live/live_collection.hpp"
#include "support/numbered_rows.hpp"
#include "support/system_calls.hpp"
#include "support/vector_storage.hpp"
#include "support/version1_writer.hpp"

BOOST_AUTO_TEST_SUITE(faults_compaction)
using namespace testing;
namespace fs = std::filesystem;

using live = es::live_collection<es::fp32>;
using stored = es::ssd<vector_storage>;

long unsynced(system_call& call) { return call.name == "fsync" ? 0 : call(); }

bool changes_files(const system_call& call) {
  if (call.name == "open") return (call.arguments[1] & O_ACCMODE) != O_RDONLY;
  for (const char* name : {"write", "pwrite", "fsync", "ftruncate", "linkat", "rename", "unlink"}) {
    if (call.name == name) return true;
  }
  return false;
}

/// Half in memory and half in a storage. Its rows are so long that a few fill a segment. Each is all one value: the
/// last version that wrote it.
struct wide_model {
  static constexpr std::size_t rows = 24, dim = 2048;
  static constexpr std::uint64_t migrated = 2, last = 7;

  const es::places<es::cpu, stored> where = es::places<es::cpu, stored>().add<es::cpu>().add<stored>();
  const floats zeros = floats(rows * dim);
  es::tools::temporary_directory folder;
  const std::string directory = folder / "updates";

  /// At first most rows, and then a few, so that segments are left partly in use.
  static ids written_by(std::uint64_t version) {
    ids listed = run_of(0, rows);
    std::shuffle(listed.begin(), listed.end(), std::mt19937_64(version));
    listed.resize(version == 1 ? 22 : 9);
    return listed;
  }

  [[nodiscard]] live open() const {
    return {
        {{es::matrix("t", zeros, dim), {}, {}, es::row_wise()}}, where, {.directory = directory, .journal_bytes = 0}};
  }

  /// Leaves a directory of format version 1, which has rows in its patch file and in its journal.
  void start_as_released() const {
    fs::remove_all(directory);
    static_cast<void>(open());
    const auto rows_of = [](std::uint64_t version) {
      version1_writer::rows made;
      for (const std::int64_t row : written_by(version))
        made[static_cast<std::uint64_t>(row)] = floats(dim, static_cast<float>(version));
      return made;
    };
    version1_writer(directory, 1, rows_of(1)).append(migrated, rows_of(migrated));
  }

  static std::uint64_t advance(live& tables) {
    const std::uint64_t next = tables.version() + 1;
    const ids listed = written_by(next);
    return tables.apply(tables.begin_update().set("t", listed, floats(listed.size() * dim, static_cast<float>(next))));
  }

  static bool is_at(std::uint64_t version, const std::function<void(floats&)>& gather) {
    floats out(rows * dim, NAN), expected(rows * dim);
    gather(out);
    for (std::uint64_t each = 1; each <= version; ++each) {
      for (const std::int64_t row : written_by(each)) {
        const floats values(dim, static_cast<float>(each));
        std::memcpy(&expected[static_cast<std::size_t>(row) * dim], values.data(), 4 * dim);
      }
    }
    return std::memcmp(out.data(), expected.data(), 4 * out.size()) == 0;
  }

  static bool is_whole(const live& tables) {
    return is_at(tables.version(), [&](floats& out) { tables.table_reader("t").gather(run_of(0, rows), out); });
  }

  /// The migration, and updates with their compactions.
  void live_through(std::uint64_t& acknowledged) const {
    for (live tables = open(); acknowledged != last; tables.settle()) acknowledged = advance(tables);
  }

  void check_reopening(std::uint64_t acknowledged) const {
    const intercepted system(unsynced);
    live tables = open();
    BOOST_TEST_REQUIRE((tables.version() - acknowledged <= 1U && is_whole(tables)));
    advance(tables);
    BOOST_TEST_REQUIRE((is_whole(tables) && format_in(directory) == 2));
    for (const std::string& name : files_in(directory))
      BOOST_TEST_REQUIRE((name.find(".rows") == std::string::npos ||
                          (name.ends_with(".rows") && name.find("-2-") != std::string::npos)),
                         name);
  }
};

BOOST_FIXTURE_TEST_CASE(a_crash_or_a_power_cut_at_each_step_loses_nothing, wide_model) {
  const auto inode_of = [](const std::string& path) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
  };
  // What a killed process leaves is the directory as it is. A power cut leaves what was synced, under the names that
  // were synced or under the present ones.
  using image = std::map<std::string, std::shared_ptr<const std::string>>;
  std::vector<std::pair<std::uint64_t, image>> images;
  std::map<ino_t, std::shared_ptr<const std::string>> synced;
  std::map<std::string, ino_t> synced_names;
  std::vector<std::ifstream> kept;  // Open, so that no number of an inode is used twice.
  const auto names = [&, this] {
    std::map<std::string, ino_t> found;
    for (const std::string& name : files_in(directory)) found[name] = inode_of(directory + "/" + name);
    return found;
  };
  const auto sync = [&, this](const std::string& path) {
    if (inode_of(path) == inode_of(directory)) synced_names = names();
    if (fs::is_regular_file(path)) synced[inode_of(path)] = std::make_shared<std::string>(read_file(path));
    kept.emplace_back(path);
  };
  std::uint64_t acknowledged = migrated;
  const auto take_images = [&, this] {
    image killed, cut[2];
    for (const auto& [name, inode] : names()) {
      killed[name] = std::make_shared<std::string>(read_file(directory + "/" + name));
      cut[0][name] = synced[inode];
    }
    for (const auto& [name, inode] : synced_names) cut[1][name] = synced[inode];
    images.emplace_back(acknowledged, killed);
    for (const image& each : cut) {
      if (std::ranges::count(images, std::pair(acknowledged, each)) == 0) images.emplace_back(acknowledged, each);
    }
  };
  start_as_released();
  for (const std::string& name : files_in(directory)) sync(directory + "/" + name);
  sync(directory);
  {
    const intercepted system([&](system_call& call) {
      // A file that is being written has no name yet.
      if (changes_files(call) && call.name != "write" && call.name != "open") take_images();
      if (call.name == "fsync") sync("/proc/self/fd/" + std::to_string(call.descriptor()));
      return unsynced(call);
    });
    live_through(acknowledged);
  }
  take_images();
  BOOST_TEST(images.size() > 100U);
  for (const auto& [version, files] : images) {
    fs::remove_all(directory);
    fs::create_directory(directory);
    for (const auto& [name, contents] : files) write_file(directory + "/" + name, contents != nullptr ? *contents : "");
    check_reopening(version);
  }
}

BOOST_FIXTURE_TEST_CASE(each_call_that_fails_changes_nothing_and_can_be_tried_again, wide_model) {
  for (int failing = 0, calls = 1; failing < calls; ++failing) {
    BOOST_TEST_INFO_SCOPE("call " << failing);
    calls = 0;
    bool is_armed = false;
    std::optional<live> tables;
    const auto twice_if_need_be = [&](const std::function<void()>& work) {
      try {
        is_armed = true, work(), is_armed = false;
      } catch (const es::error& failure) {
        is_armed = false;
        BOOST_TEST(std::string(failure.what()).find("Input/output error") != std::string::npos, failure.what());
        BOOST_TEST_REQUIRE((!tables || is_whole(*tables)));
        work();
      }
    };
    {
      const intercepted system([&](system_call& call) {
        const bool counts = is_armed && (changes_files(call) || call.name == "open" || call.name == "pread");
        return counts && calls++ == failing ? -EIO : unsynced(call);
      });
      start_as_released();
      twice_if_need_be([&, this] { tables.emplace(open()); });
      for (std::uint64_t version = migrated + 1; version <= 4; ++version)
        twice_if_need_be([&] { BOOST_TEST_REQUIRE(advance(*tables) == version); });
      twice_if_need_be([&] { tables->settle(); });
      BOOST_TEST_REQUIRE(is_whole(*tables));
      tables.reset();
      const live reopened = open();
      BOOST_TEST_REQUIRE((reopened.version() == 4U && is_whole(reopened)));
    }
  }
}

BOOST_FIXTURE_TEST_CASE(on_a_full_drive_it_reopens_and_serves_and_later_goes_on, wide_model) {
  bool is_full = false;
  const intercepted system([&](system_call& call) {
    const bool needs_room = changes_files(call) && call.name != "unlink" &&
                            (call.name != "open" || !fs::is_regular_file(call.pointer<const char>(0)));
    return is_full && needs_room ? -ENOSPC : unsynced(call);
  });
  start_as_released();
  for (std::uint64_t version = migrated; version != last; ++version) {
    is_full = true;
    live tables = open();
    BOOST_TEST((tables.version() == version && is_whole(tables)));
    CHECK_FAILS(advance(tables), io, "No space left");
    BOOST_TEST((tables.version() == version && is_whole(tables)));
    BOOST_TEST(format_in(directory) == (version == migrated ? 1 : 2));
    es::reader reader = tables.table_reader("t", {.io = {es::io_backend::pread, 2}});
    es::prefetched early = reader.prefetch(run_of(0, rows));
    is_full = false;
    advance(tables);
    BOOST_TEST(is_at(version, [&](floats& out) { reader.gather(std::move(early), out); }));
    is_full = true;
    CHECK_FAILS(advance(tables), io, "No space left");
    BOOST_TEST(is_whole(tables));
  }
}

BOOST_FIXTURE_TEST_CASE(a_prefetch_keeps_the_files_that_it_reads_until_it_is_done, wide_model) {
  const intercepted system(unsynced);
  const auto removed_but_open = [] {
    return std::ranges::count_if(fs::directory_iterator("/proc/self/fd"), [](const fs::directory_entry& entry) {
      std::error_code ignored;
      return fs::read_symlink(entry.path(), ignored).string().ends_with(".rows (deleted)");
    });
  };
  live tables = open();
  while (advance(tables) != last) continue;
  es::reader reader = tables.table_reader("t", {.io = {es::io_backend::pread, 2}});
  es::prefetched early = reader.prefetch(run_of(0, rows));
  tables.settle();
  while (advance(tables) != 2 * last) continue;
  BOOST_TEST(removed_but_open() > 0);
  BOOST_TEST(is_at(last, [&](floats& out) { reader.gather(std::move(early), out); }));
  tables.settle();
  BOOST_TEST((removed_but_open() == 0 && is_whole(tables)));
}

BOOST_FIXTURE_TEST_CASE(a_damaged_row_stays_an_error_wherever_it_moves_until_it_is_updated, wide_model) {
  const intercepted system(unsynced);
  start_as_released();
  const ids second = written_by(2);
  const ids first = written_by(1);
  const std::int64_t row = *std::ranges::find_if(
      first, [&](std::int64_t each) { return each >= 12 && std::ranges::count(second, each) == 0; });
  const std::string patch = directory + "/" + files_in(directory)[0];
  std::string data = read_file(patch);
  data[static_cast<std::size_t>(row) * (4 * dim + 8) + 5] ^= 1;
  write_file(patch, data);
  live tables = open();
  floats out(dim);
  CHECK_FAILS(tables.table_reader("t").gather(ids{row}, out), bad_file, "-2-", "fails its checksum");
  tables.apply(tables.begin_update().set("t", ids{row}, floats(dim, 9)));
  tables.table_reader("t").gather(ids{row}, out);
  BOOST_TEST(out.back() == 9);
}

BOOST_AUTO_TEST_CASE(scattered_rows_of_64_bytes_take_room_and_writes_by_their_size) {
  constexpr std::size_t distinct = 8000, each = 500, dim = 16, updates = 100, journal_bytes = 128 << 10;
  const es::tools::temporary_directory folder;
  const auto allocated = [&] {
    std::size_t total = 0;
    for (const std::string& name : files_in(folder.path())) {
      struct stat status{};
      if (!name.starts_with("journal") && stat((folder / name).c_str(), &status) == 0)
        total += static_cast<std::size_t>(status.st_blocks) * 512;
    }
    return total;
  };
  std::size_t peak = 0, written = 0, most_files = 0;
  const intercepted system([&](system_call& call) {
    if (call.name.ends_with("write")) written += static_cast<std::size_t>(call.arguments[2]);
    if (call.name == "rename") peak = std::max(peak, allocated());
    return unsynced(call);
  });
  const floats values(40 * distinct * dim);
  live tables({{es::matrix("t", values, dim)}}, {.directory = folder.path(), .journal_bytes = journal_bytes});
  std::mt19937_64 random(21);
  for (std::size_t update = 0; update < updates; ++update) {
    ids listed = run_of(static_cast<std::int64_t>(update * each), each);
    for (std::int64_t& id : listed)
      id = 40 * (update * each < distinct ? id : static_cast<std::int64_t>(random() % distinct));
    tables.apply(tables.begin_update().set("t", listed, floats(each * dim, 1)));
    BOOST_TEST_REQUIRE(peak <= 4 * 64 * std::min(distinct, (update + 1) * each));
    BOOST_TEST_REQUIRE(fs::file_size(folder / "journal") <= journal_bytes + 81 * each + 1024);
    most_files = std::max(most_files, files_in(folder.path()).size());
  }
  BOOST_TEST((written <= 4 * 64 * each * updates && most_files <= 20U), written << " bytes in " << most_files);
  BOOST_TEST(allocated() > 3 * 64 * distinct / 2);
  tables.settle();
  BOOST_TEST((allocated() <= 3 * 64 * distinct / 2 && peak <= 4 * 64 * distinct));
}

BOOST_AUTO_TEST_SUITE_END()
