// Wherever an updater fails, dies or loses power, no acknowledged update is lost and none is half there.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "embshard/embshard.hpp"
#include "embshard/io/live_collection_file.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/failing_allocations.hpp"
#include "support/numbered_rows.hpp"
#include "support/read_backends.hpp"
#include "support/system_calls.hpp"
#include "support/vector_storage.hpp"

BOOST_AUTO_TEST_SUITE(faults_updates)
using namespace testing;

using live = es::live_collection<es::fp32>;
using cached = es::cached<es::cpu, es::ssd<vector_storage>>;

struct updated_model {
  static constexpr std::uint64_t last = 8;
  const editions model{.id_count = 24, .groups = 5, .reign = 6, .erases = true};
  const es::places<es::cpu, cached> where = es::places<es::cpu, cached>().add<es::cpu>().add<cached>({4 << 10});
  es::tools::temporary_directory folder;
  std::string directory = folder / "updates", journal = directory + "/journal";

  [[nodiscard]] live open() const {
    const std::string tag = es::saved_model_in(directory).value_or(es::saved_model{"0"}).tag;
    return {model.tables(es::row_wise(), std::stoull(tag)),
            where,
            {.directory = directory, .tag = tag, .max_new_ids = 12, .journal_bytes = 0}};
  }

  std::uint64_t advance(live& tables) const {
    const std::uint64_t next = tables.version() + 1;
    return next != model.reign ? tables.apply(model.update(tables, next))
                               : tables.replace(model.tables(es::row_wise(), next), where, std::to_string(next));
  }

  static bool writes(const system_call& call) {
    return call.name != "pread" && call.name != "fcntl" && call.name != "syscall" && call.name != "fstatfs" &&
           call.name != "madvise" && !call.name.starts_with("io_");
  }

  /// Syncing matters only when the power goes, and would take most of these tests' time.
  static long without_syncing(system_call& call) { return call.name == "fsync" ? 0 : call(); }

  /// It must go on from there, too.
  void check_reopening(std::uint64_t acknowledged) const {
    const intercepted system(without_syncing);
    for (int opening = 0; opening < 2; ++opening) {
      live tables = open();
      const std::int64_t found = model.version_in(tables);
      BOOST_TEST_REQUIRE((found >= 0 && static_cast<std::uint64_t>(found) - acknowledged <= 1U),
                         found << " after " << acknowledged);
      acknowledged = advance(tables);
    }
    BOOST_TEST(files_in(directory).size() <= 4U);
    std::filesystem::remove_all(directory);
  }
};

BOOST_FIXTURE_TEST_CASE(killing_the_updater_at_each_write, updated_model) {
  auto* acknowledged =
      static_cast<std::uint64_t*>(mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  int fatal = 0;
  for (*acknowledged = 0; *acknowledged != last; ++fatal) {
    BOOST_TEST_INFO_SCOPE("call " << fatal);
    *acknowledged = 0;
    const pid_t child = fork();
    if (child == 0) {
      const intercepted system([calls = 0, fatal](system_call& call) mutable {
        if (!writes(call) || calls++ != fatal) return without_syncing(call);
        // A header lies within one sector.
        if (call.name.ends_with("write") && (call.arguments[2] != 40 || call.arguments[3] != 0))
          call.arguments[2] /= 2, call();
        return long{std::raise(SIGKILL)};
      });
      for (live tables = open(); *acknowledged != last;) *acknowledged = advance(tables);
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    BOOST_TEST_REQUIRE((*acknowledged == last || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)));
    check_reopening(*acknowledged);
  }
  BOOST_TEST(fatal > 100);
  munmap(acknowledged, 8);
}

BOOST_FIXTURE_TEST_CASE(killing_a_save_at_each_write, updated_model) {
  const std::string saved = folder / "saved";
  std::int64_t found = 0;
  int fatal = 0;
  for (int status = 1; status != 0; ++fatal) {
    BOOST_TEST_INFO_SCOPE("call " << fatal);
    const pid_t child = fork();
    if (child == 0) {
      int left = -1;
      const intercepted system([&](system_call& call) {
        if (!writes(call) || left < 0) return without_syncing(call);
        return left-- == 0 ? long{std::raise(SIGKILL)} : without_syncing(call);
      });
      live tables = open();
      advance(tables), es::save_collection(tables, saved), advance(tables);
      left = fatal;
      es::save_collection(tables, saved);
      _exit(0);
    }
    waitpid(child, &status, 0);
    BOOST_TEST_REQUIRE((status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)));
    const std::int64_t before = std::exchange(found, model.version_in(live(es::open_collection(saved))));
    BOOST_TEST_REQUIRE((found >= before && (found == 2 || (found == 1 && status != 0))));
    check_reopening(2);
  }
  BOOST_TEST(fatal > 10);
}

BOOST_FIXTURE_TEST_CASE(losing_all_that_was_not_synced, updated_model) {
  const auto inode_of = [](const std::string& path) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
  };
  for (std::uint64_t acknowledged = 1; acknowledged <= last; ++acknowledged) {
    std::map<ino_t, std::string> synced;
    std::map<std::string, ino_t> names;
    std::vector<std::ifstream> kept;
    {
      const intercepted system([&](system_call& call) {
        const std::string self = "/proc/self/fd/" + std::to_string(call.descriptor());
        if (call.name == "fsync" && std::filesystem::is_regular_file(self)) synced[inode_of(self)] = read_file(self);
        if (call.name == "fsync" && inode_of(self) == inode_of(directory)) {
          names.clear();
          for (const std::string& name : files_in(directory)) names[name] = inode_of(directory + "/" + name);
        }
        // Held open, so that no number of an inode is used twice.
        if (call.name == "fsync") kept.emplace_back(self);
        return call();
      });
      for (live tables = open(); advance(tables) != acknowledged;) continue;
    }
    std::filesystem::remove_all(directory);
    std::filesystem::create_directory(directory);
    for (const auto& [name, inode] : names) write_file(directory + "/" + name, synced[inode]);
    check_reopening(acknowledged);
  }
}

BOOST_FIXTURE_TEST_CASE(failing_each_write, updated_model) {
  for (int failing = 0, calls = 1; failing < calls; ++failing) {
    BOOST_TEST_INFO_SCOPE("call " << failing);
    std::uint64_t acknowledged = 0;
    {
      live tables = open();
      calls = 0;
      const intercepted system([&](system_call& call) {
        return writes(call) && call.name != "unlink" && calls++ == failing ? -ENOSPC : without_syncing(call);
      });
      for (int failures = 0; acknowledged != last && failures < 2;) {
        try {
          acknowledged = advance(tables);
        } catch (const es::error& failure) {
          BOOST_TEST(
              std::string(failure.what()).find(failures++ == 0 ? "No space left" : "reopen") != std::string::npos,
              failure.what());
          BOOST_TEST(model.version_in(tables) == acknowledged);
        }
      }
    }
    check_reopening(acknowledged);
  }
}

BOOST_FIXTURE_TEST_CASE(damage_to_any_byte_is_refused_or_harmless, updated_model) {
  const intercepted system(without_syncing);
  for (live tables = open(); advance(tables) != 5;) continue;
  std::filesystem::copy(directory, folder / "sound");
  std::size_t refusals = 0;
  for (const std::string& name : files_in(directory)) {
    const std::string sound = read_file(folder / "sound/" + name);
    for (std::size_t at = 0; at < sound.size(); at += 7) {
      std::string damaged = at % 2 == 0 ? sound : sound.substr(0, at);
      if (at % 2 == 0) damaged[at] ^= 4;
      std::filesystem::remove_all(directory);
      std::filesystem::copy(folder / "sound", directory);
      write_file(directory + "/" + name, damaged);
      try {
        BOOST_TEST((model.version_in(open()) == 5 && name != "journal"), name << " at " << at);
      } catch (const es::error& refusal) {
        BOOST_TEST(std::string(refusal.what()).find(name) != std::string::npos, refusal.what());
        refusals += name != "journal" ? 1U : 0U;
      }
    }
  }
  BOOST_TEST(refusals > 10U);
}

BOOST_FIXTURE_TEST_CASE(failing_each_allocation, updated_model) {
  const intercepted system(without_syncing);
  const auto descriptors = [] { return files_in("/proc/self/fd").size(); };
  BOOST_TEST(!survives_a_failure(fail_allocation, 1'000'000, where));
  std::size_t nth = 1;
  for (bool has_failed = true; has_failed; ++nth) {
    const std::size_t files = descriptors(), blocks = heap_blocks();
    has_failed = survives_a_failure(fail_allocation, nth, where);
    const bool has_leaked = heap_blocks() != blocks || descriptors() != files;
    BOOST_TEST_REQUIRE(!has_leaked, "allocation " << nth);
  }
  BOOST_TEST(nth > 500U);
}

BOOST_AUTO_TEST_CASE(no_lookup_destroys_a_queue_after_a_move_or_a_replacement) {
  if (std::ranges::count(usable_backends(), es::io_backend::linux_aio) == 0) return;
  using drive = es::ssd<es::direct_file>;
  const es::tools::temporary_directory folder;
  const auto where = es::places<drive>().add<drive>({folder.path()});
  live tables({{numbered{2}.source(2000)}}, where, {.patience = {}});
  es::reader reader = tables.table_reader("t", {.io = {.backend = es::io_backend::linux_aio}});
  const ids listed = {7, 199};
  es::prefetched ahead = reader.prefetch(listed);
  const auto queues_destroyed = [&](std::size_t prefetched_dim, std::size_t dim) {
    int count = 0;
    const intercepted system(
        [&](system_call& call) { return count += call.number() == SYS_io_destroy ? 1 : 0, call(); });
    floats early(2 * prefetched_dim), out(2 * dim);
    reader.gather(std::exchange(ahead, reader.prefetch(listed)), early);
    reader.gather(listed, out);
    CHECK_BITS(early, numbered{prefetched_dim}.rows(listed));
    CHECK_BITS(out, numbered{dim}.rows(listed));
    return count;
  };
  tables.replan({{"t", es::row_wise::even(2)}}, where);
  BOOST_TEST(queues_destroyed(2, 2) == 0);
  tables.replace({{numbered{1500}.source(200)}}, where);
  BOOST_TEST(queues_destroyed(2, 1500) == 0);
  BOOST_TEST(queues_destroyed(1500, 1500) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
