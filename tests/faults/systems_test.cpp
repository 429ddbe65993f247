// Kernels and file systems that are not like the one that the tests run on.
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <set>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/numbered_rows.hpp"
#include "support/system_calls.hpp"

BOOST_AUTO_TEST_SUITE(faults_systems)
using namespace testing;

struct saved_table {
  es::tools::temporary_directory folder;
  std::string path = folder / "t.embshard";
  numbered rows{17};
  ids spread = run_of(0, 600, 7);

  saved_table() { es::save_table<es::fp32>(rows.source(4200), path); }

  [[nodiscard]] es::lease open(es::file_access access) const {
    return es::table<es::fp32, es::table_wise, es::ssd<es::direct_file>>(es::table_file(path).matrix(), {},
                                                                         {.access = access});
  }
};

/// It accepts O_DIRECT and reads of any size, as those do that then use the page cache.
struct pretended_file_system {
  std::optional<std::uint32_t> stated_alignment = {};  ///< None before Linux 6.1.
  long btrfs_block = 0;
  bool is_compressed = false;
  long read_bits = 0;  ///< Of the offsets, sizes and buffers of all reads.

  long operator()(system_call& call) {
    if (call.name == "fcntl" && static_cast<int>(call.arguments[1]) == F_SETFL) return 0;
    if (call.name == "pread") read_bits |= call.arguments[1] | call.arguments[2] | call.arguments[3];
    if (call.number() == SYS_statx) {
      // By their places in the kernel's record, which this system's headers may lack.
      auto* words = call.pointer<std::uint32_t>(4);
      words[0] = stated_alignment ? 0x2000 : 0;
      words[2] = is_compressed ? 4 : 0;
      words[0x98 / 4] = stated_alignment > 0U ? 4 : 0;
      words[0x9c / 4] = stated_alignment.value_or(0);
      return 0;
    }
    if (call.name != "fstatfs") return call();
    call.pointer<struct statfs>(1)->f_type = btrfs_block != 0 ? 0x9123683E : 0xEF53;
    call.pointer<struct statfs>(1)->f_bsize = btrfs_block != 0 ? btrfs_block : 4096;
    return 0;
  }
};

BOOST_FIXTURE_TEST_CASE(a_file_system_that_would_buffer_is_not_called_direct, saved_table) {
  for (const pretended_file_system& pretended : {pretended_file_system{.stated_alignment = 0},
                                                 {.stated_alignment = 16384},
                                                 {.btrfs_block = 65536},
                                                 {.btrfs_block = 4096, .is_compressed = true}}) {
    const intercepted system(pretended);
    es::reader reader = open(es::file_access::automatic).reader();
    BOOST_TEST(!reader.path()->is_direct);
    rows.check(reader, spread);
    CHECK_FAILS(open(es::file_access::direct), unsupported, path, "no direct reads");
  }
}

BOOST_FIXTURE_TEST_CASE(direct_reads_have_the_alignment_that_the_file_system_states, saved_table) {
  for (const auto& [kind, alignment] :
       {std::pair{pretended_file_system{}, 512}, {{.stated_alignment = 2048}, 2048}, {{.btrfs_block = 4096}, 4096}}) {
    pretended_file_system pretended = kind;
    const intercepted system(std::ref(pretended));
    es::reader reader = open(es::file_access::direct).reader({.io = {es::io_backend::pread}});
    BOOST_TEST(reader.path()->is_direct);
    pretended.read_bits = 0;
    rows.check(reader, spread);
    BOOST_TEST((pretended.read_bits & -pretended.read_bits) == alignment);
  }
}

#ifdef EMBSHARD_TEST_IO_URING
BOOST_FIXTURE_TEST_CASE(a_ring_that_the_memlock_limit_refuses_is_made_smaller, saved_table) {
  if (usable_backends().back() != es::io_backend::io_uring) return;
  const es::lease table = open(es::file_access::automatic);
  unsigned most_completions = 128;
  int rings = 0;
  const intercepted system([&](system_call& call) -> long {
    if (call.name != "io_uring_setup") return call();
    return call.pointer<io_uring_params>(2)->cq_entries > most_completions ? -ENOMEM : (++rings, call());
  });
  es::reader reader = table.reader();
  BOOST_TEST((reader.path()->backend == es::io_backend::io_uring));
  floats out(17 * spread.size());
  for (int round = 0; round < 3; ++round) {
    rows.check(reader, spread);
    reader.gather(reader.prefetch(spread), out);
    CHECK_BITS(out, rows.rows(spread));
    BOOST_TEST((std::exchange(rings, 0) != 0) == (round == 0));
  }

  most_completions = 0;
  reader = table.reader();
  BOOST_TEST((reader.path()->backend != es::io_backend::io_uring));
  rows.check(reader, spread);
}
#endif

/// How much of a file this process has mapped and in memory.
inline std::size_t resident_bytes_of(const std::string& path) {
  std::ifstream maps("/proc/self/smaps");
  std::size_t kilobytes = 0;
  bool is_ours = false;
  for (std::string line; std::getline(maps, line);) {
    is_ours |= line.ends_with(path);
    if (line.starts_with("Rss:") && std::exchange(is_ours, false)) kilobytes += std::stoul(line.substr(4));
  }
  return kilobytes << 10;
}

BOOST_FIXTURE_TEST_CASE(all_pages_are_preloaded_by_a_kernel_that_cannot_populate_them, saved_table) {
  constexpr int populate_read = 22;
  const intercepted system([](system_call& call) {
    return call.name == "madvise" && static_cast<int>(call.arguments[2]) == populate_read ? -EINVAL : call();
  });
  const es::table<es::fp32, es::table_wise, es::mapped> table(es::table_file(path).matrix(), {}, {.preloads = true});
  BOOST_TEST(resident_bytes_of(std::filesystem::canonical(path)) >= 600U * 512);
  es::reader reader = table.reader();
  rows.check(reader, spread);
}

BOOST_FIXTURE_TEST_CASE(files_get_random_ids_from_a_kernel_without_the_newer_calls, saved_table) {
  const intercepted system([](system_call& call) { return call.name == "syscall" ? -ENOSYS : call(); });
  std::set<std::string> contents;
  for (int round = 0; round < 3; ++round) {
    es::save_table<es::fp32>(rows.source(4200), path);
    contents.insert(read_file(path));
  }
  BOOST_TEST(contents.size() == 3U);
  es::reader reader = open(es::file_access::automatic).reader({.io = {es::io_backend::pread}});
  rows.check(reader, spread);
}

// This is how a database is replaced.
BOOST_AUTO_TEST_CASE(folders_swap_names_where_that_takes_several_steps) {
  for (const int failing : {0, 1, 2}) {
    BOOST_TEST_INFO_SCOPE("rename " << failing);
    const es::tools::temporary_directory folder;
    for (const std::string name : {"draft", "served"}) {
      std::filesystem::create_directory(folder / name);
      write_file(folder / name + "/rows", name);
    }
    const intercepted system([&, renames = 0](system_call& call) mutable -> long {
      if (call.number() == SYS_renameat2) return -EINVAL;
      return call.name == "rename" && ++renames == failing ? -EIO : call();
    });
    const auto swap = [&] { es::detail::system::swap_names(folder / "draft", folder / "served"); };
    if (failing == 0) swap();
    if (failing != 0) CHECK_FAILS(swap(), io, folder / "served", "Input/output error");
    BOOST_TEST(read_file(folder / "served/rows") == (failing == 0 ? "draft" : "served"));
    BOOST_TEST(files_in(folder.path()) == (std::vector<std::string>{"draft", "served"}));
  }
}

BOOST_AUTO_TEST_SUITE_END()
