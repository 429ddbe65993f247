// Wherever a writer fails or stops, the path holds the old table or the new one, whole.
#include <sys/wait.h>

#include <csignal>
#include <map>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/table_file.hpp"
#include "support/numbered_rows.hpp"
#include "support/system_calls.hpp"

BOOST_AUTO_TEST_SUITE(faults_writes)
using namespace testing;

struct replaced_table {
  static constexpr std::size_t dim = 4096, rows = 100;  // Several writes' worth.

  es::tools::temporary_directory folder;
  std::string path = folder / "t.embshard";
  floats old_values = floats(dim, 1), new_values = floats(rows * dim, 2);
  bool has_nameless_files = true;

  void save_old() const { es::save_table<es::fp32>(es::matrix("t", old_values, dim), path); }

  /// Writes the new table, with `fault` in charge of each call and its number. Returns the error, if any.
  std::string save_new(const std::function<long(system_call&, int)>& fault) const {
    int calls = 0;
    const intercepted system([&](system_call& call) {
      const bool is_refused =
          call.name == "open" && (call.arguments[1] & O_TMPFILE) == O_TMPFILE && !has_nameless_files;
      return is_refused ? -EOPNOTSUPP : fault(call, calls++);
    });
    try {
      es::save_table<es::fp32>(es::matrix("t", new_values, dim), path);
      return {};
    } catch (const es::error& failure) {
      return failure.what();
    }
  }

  [[nodiscard]] std::vector<std::string> calls_of_a_save() const {
    std::vector<std::string> names;
    check_recovery();
    save_new([&](system_call& call, int /*number*/) { return names.emplace_back(call.name), call(); });
    BOOST_REQUIRE(std::count(names.begin(), names.end(), "write") >= 4);
    return names;
  }

  [[nodiscard]] std::string held() const {
    const es::matrix_source source = es::table_file(path).matrix();
    floats values(source.rows * dim);
    source.read(0, std::as_writable_bytes(std::span(values)));
    return values == old_values ? "old" : values == new_values ? "new" : "neither";
  }

  /// The next writer needs no help, and leaves nothing of the last.
  void check_recovery() const {
    save_old();
    BOOST_TEST(files_in(folder.path()) == std::vector<std::string>{"t.embshard"});
  }
};

BOOST_FIXTURE_TEST_CASE(each_call_fails_in_turn, replaced_table) {
  for (const bool nameless : {true, false}) {
    has_nameless_files = nameless;
    const std::vector<std::string> calls = calls_of_a_save();
    const auto renaming = std::find(calls.begin(), calls.end(), "rename") - calls.begin();
    for (int failing = 0; failing < std::ssize(calls); ++failing) {
      BOOST_TEST_INFO_SCOPE("call " << failing << ", " << calls[static_cast<std::size_t>(failing)]);
      check_recovery();
      const std::string failure =
          save_new([&](system_call& call, int number) { return number == failing ? -EIO : call(); });
      BOOST_TEST(held() == (failure.empty() || failing > renaming ? "new" : "old"));
      if (calls[static_cast<std::size_t>(failing)] == "fsync")
        BOOST_TEST(failure.find("cannot sync") != std::string::npos);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(a_full_disk_leaves_the_old_table, replaced_table) {
  for (const long room : {0, 2, 100, 5000, 1'500'000}) {
    check_recovery();
    long left = room;
    const std::string failure = save_new([&](system_call& call, int /*number*/) -> long {
      if (call.name != "write") return call();
      if (left == 0) return -ENOSPC;
      left -= call.arguments[2] = std::min(call.arguments[2], left);
      return call();
    });
    BOOST_TEST((failure.find(path) != std::string::npos && failure.find("No space left") != std::string::npos),
               failure);
    BOOST_TEST(held() == "old");
    BOOST_TEST(files_in(folder.path()).size() == 1U);
  }
}

BOOST_FIXTURE_TEST_CASE(short_and_interrupted_writes_are_finished, replaced_table) {
  const std::string failure = save_new([](system_call& call, int number) -> long {
    if (call.name == "write") call.arguments[2] = std::min(call.arguments[2], 100'001L);
    return (call.name == "write" || call.name == "fsync" || call.name == "flock") && number % 2 == 0 ? -EINTR : call();
  });
  BOOST_TEST(failure == "");
  BOOST_TEST(held() == "new");
}

/// What a drive has promised to keep: each file up to its last sync, and a rename once its directory is synced.
struct drive_model {
  std::map<ino_t, off_t> synced_bytes;
  bool is_rename_at_risk = false;

  void note(const system_call& call) {
    struct stat status{};
    if (call.name == "rename") is_rename_at_risk = true;
    if ((call.name != "write" && call.name != "fsync") || fstat(call.descriptor(), &status) != 0) return;
    if (call.name == "write") synced_bytes.try_emplace(status.st_ino, 0);
    if (call.name == "fsync") synced_bytes[status.st_ino] = status.st_size;
    if (call.name == "fsync" && S_ISDIR(status.st_mode)) is_rename_at_risk = false;
  }

  void lose_power(const std::string& path, bool tears) const {
    struct stat status{};
    stat(path.c_str(), &status);
    const auto found = synced_bytes.find(status.st_ino);
    if (found == synced_bytes.end()) return;
    std::filesystem::resize_file(
        path, static_cast<std::uintmax_t>(tears ? (found->second + status.st_size) / 2 : found->second));
    if (tears) std::filesystem::resize_file(path, static_cast<std::uintmax_t>(status.st_size));
  }
};

BOOST_FIXTURE_TEST_CASE(the_power_fails_at_each_call_in_turn, replaced_table) {
  for (const bool nameless : {true, false}) {
    has_nameless_files = nameless;
    const auto calls = std::ssize(calls_of_a_save());
    for (int last = 0; last <= calls; ++last) {
      for (const bool tears : {false, true}) {
        BOOST_TEST_INFO_SCOPE("call " << last);
        check_recovery();
        drive_model drive;
        const std::string failure = save_new([&](system_call& call, int number) -> long {
          if (number >= last) return -EIO;
          drive.note(call);
          return call();
        });
        drive.lose_power(path, tears);
        // A rename that is lost leaves the old file, which no call has touched.
        BOOST_TEST(held() != "neither");
        if (failure.empty()) BOOST_TEST((held() == "new" && !drive.is_rename_at_risk));
      }
    }
  }
}

BOOST_FIXTURE_TEST_CASE(a_real_writer_is_killed_at_each_call_in_turn, replaced_table) {
  const std::vector<std::string> calls = calls_of_a_save();
  const auto renaming = std::find(calls.begin(), calls.end(), "rename") - calls.begin();
  for (int last = 0; last < std::ssize(calls); ++last) {
    BOOST_TEST_INFO_SCOPE("call " << last);
    check_recovery();
    const pid_t writer = fork();
    if (writer == 0) {
      save_new([&](system_call& call, int number) { return number == last ? std::raise(SIGKILL) : call(); });
      _exit(0);
    }
    int status = 0;
    waitpid(writer, &status, 0);
    BOOST_TEST(WIFSIGNALED(status));
    BOOST_TEST(held() == (last > renaming ? "new" : "old"));
  }
}

BOOST_AUTO_TEST_SUITE_END()
