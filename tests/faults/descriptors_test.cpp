// Models of more files than the process may have open, and what becomes of a file while it is closed.
#include <sys/syscall.h>

#include <future>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/collection_file.hpp"
#include "embshard/live/live_collection.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/numbered_rows.hpp"
#include "support/open_files.hpp"
#include "support/system_calls.hpp"

BOOST_AUTO_TEST_SUITE(faults_descriptors)
using namespace testing;

using drive = es::ssd<es::direct_file>;
using in_place = es::ssd<es::in_place>;
using model = es::collection<es::fp32>;
using live = es::live_collection<es::fp32>;
using configs = std::vector<es::table_config>;

/// Tables of two rows, in which every value tells its table, its place and its edition.
template <std::size_t Count, rlim_t Limit>
struct many_tables {
  static constexpr std::size_t count = Count, dim = 2;

  es::tools::temporary_directory folder;
  open_file_limit limit{Limit};
  std::ptrdiff_t descriptors_before = open_descriptors();
  std::vector<long> refused;  ///< The numbers of system calls that a container forbids.
  long aio_queues = 0, most_aio_queues = 0;
  intercepted system{[this](system_call& call) -> long {
    if (call.name == "fsync") return 0;  // It would take most of these tests' time.
    if (std::count(refused.begin(), refused.end(), call.number()) != 0) return -EPERM;
    const long result = call();
    if (call.number() == SYS_io_setup && result == 0) most_aio_queues = std::max(most_aio_queues, ++aio_queues);
    if (call.number() == SYS_io_destroy) --aio_queues;
    return result;
  }};

  static std::string name(std::size_t table) { return "t" + std::to_string(table); }

  static floats values(std::size_t table, int edition) {
    return numbered{dim, 0.25F * static_cast<float>(edition)}.rows(run_of(2 * static_cast<std::int64_t>(table), 2));
  }

  static configs listed(const std::function<es::matrix_source(std::size_t)>& source) {
    configs tables;
    for (std::size_t table = 0; table < count; ++table) tables.push_back({source(table), {}, {.is_sequence = true}});
    return tables;
  }

  static configs in_memory(int edition = 0) {
    return listed([&](std::size_t table) {
      return es::matrix_source{name(table), 2, dim, es::format_of<es::fp32>(),
                               [held = values(table, edition)](std::uint64_t first, std::span<std::byte> out) {
                                 std::memcpy(out.data(), &held[first * dim], out.size());
                               }};
    });
  }

  [[nodiscard]] configs in_one_file() const {
    std::string contents;
    for (std::size_t table = 0; table < count; ++table) contents += raw(values(table, 0));
    write_file(folder / "all", contents);
    return listed([this](std::size_t table) {
      return es::extent_matrix<es::fp32>(name(table), dim, {{folder / "all", table * 2 * dim * sizeof(float), 2}});
    });
  }

  /// These files have no checksums, so only their identity keeps the rows of another file out.
  static configs in_own_files(const std::string& directory) {
    std::filesystem::create_directories(directory);
    return listed([&](std::size_t table) {
      write_file(directory + "/" + name(table), raw(values(table, 0)));
      return es::extent_matrix<es::fp32>(name(table), dim, {{directory + "/" + name(table), 0, 2}});
    });
  }

  template <class Tier>
  static es::places<Tier> on(typename Tier::options options = {}) {
    return es::places<Tier>().template add<Tier>(std::move(options));
  }

  static es::row_update update_of(const live& tables, int edition) {
    es::row_update update = tables.begin_update();
    for (std::size_t table = 0; table < count; ++table) update.set(name(table), ids{0, 1}, values(table, edition));
    return update;
  }

  struct every_row {
    std::vector<std::string> keys;
    ids listed, lengths = ids(count, 2);

    every_row() {
      for (std::size_t table = 0; table < count; ++table) {
        keys.push_back(name(table));
        listed.insert(listed.end(), {0, 1});
      }
    }
    [[nodiscard]] es::keyed_batch batch() const { return {keys, listed, lengths}; }
  } all;

  template <class Batch>
  static bool gives(es::collection_reader& reader, Batch&& batch, int edition) {
    floats out(count * 2 * dim, NAN);
    reader.gather(std::forward<Batch>(batch), out);
    return out == numbered{dim, 0.25F * static_cast<float>(edition)}.rows(run_of(0, 2 * count));
  }

  template <class Model>
  void check(const Model& tables, int edition = 0, es::io_backend backend = es::io_backend::automatic) const {
    es::collection_reader reader = tables.reader({{.io = {backend}}});
    BOOST_TEST(gives(reader, all.batch(), edition));
    BOOST_TEST(gives(reader, reader.prefetch(all.batch()), edition));
  }

  [[nodiscard]] std::ptrdiff_t descriptors() const { return open_descriptors() - descriptors_before; }
};

using large_model = many_tables<1500, 1024>;
using small_model = many_tables<100, 64>;

BOOST_FIXTURE_TEST_CASE(the_tables_of_one_file_share_its_descriptors, large_model) {
  const configs tables = in_one_file();
  const model from_drive(tables, on<in_place>()), from_pages(tables, on<es::mapped>());
  BOOST_TEST(descriptors() == 2);
  check(from_drive);
  check(from_pages);
}

BOOST_FIXTURE_TEST_CASE(each_table_may_have_a_file_of_its_own, large_model) {
  {
    const configs tables = in_own_files(folder.path());
    const model from_drive(tables, on<in_place>());
    for (const es::io_backend backend : usable_backends()) check(from_drive, 0, backend);
    check(model(tables, on<es::mapped>()));
    check(model(tables, on<es::cpu>()));
    BOOST_TEST(descriptors() <= 512);
  }
  BOOST_TEST(descriptors() == 0);
}

BOOST_FIXTURE_TEST_CASE(shards_are_written_reopened_saved_and_opened, large_model) {
  const auto where = on<drive>({.path = folder / "shards", .tag = "first"});
  check(model(in_memory(), where));
  es::save_collection(model(in_memory(), where), folder / "saved");
  const configs saved = es::open_collection(folder / "saved");
  check(model(saved, on<drive>()));
  check(model(saved, on<es::mapped>()));
}

BOOST_FIXTURE_TEST_CASE(one_table_may_have_that_many_shards, large_model) {
  using table = es::table<es::fp32, es::row_wise, drive>;
  const numbered rows{3}, newer{3, 0.5};
  const auto build = [this](const es::matrix_source& source) {
    return table(source, es::row_wise::even(count), {.path = folder.path()}).reader();
  };
  es::reader reader = build(rows.source(count));
  const std::vector<std::string> files = files_in(folder.path());
  BOOST_TEST(files.size() == count);

  // While the source is read, the last shard has a writer that holds no descriptor.
  const std::string last = folder / "t.fp32.r1499-1500.c0-3.embshard";
  es::matrix_source failing = newer.source(count);
  failing.read = [&](std::uint64_t /*first*/, std::span<std::byte> /*out*/) {
    es::save_table<es::fp32>(rows.source(1), last);
  };
  CHECK_FAILS(build(failing), busy, last);
  BOOST_TEST(files_in(folder.path()) == files);

  std::filesystem::permissions(last, std::filesystem::perms::owner_read);
  es::reader next = build(newer.source(count));
  BOOST_TEST((std::filesystem::status(last).permissions() == std::filesystem::perms::owner_read));
  BOOST_TEST(files_in(folder.path()) == files);
  newer.check(next, run_of(0, count));
  rows.check(reader, run_of(0, count));
}

template <class Tier>
void check_updates(const large_model& test, const es::places<Tier>& where) {
  const es::live_options options{.directory = test.folder / "updates", .journal_bytes = 0};
  {
    live tables(large_model::in_memory(), where, options);
    for (const int edition : {1, 2, 3}) {
      tables.apply(large_model::update_of(tables, edition));
      BOOST_TEST(tables.settle());
    }
    test.check(tables, 3);
    BOOST_TEST(test.descriptors() <= 512 + 2);
  }
  test.check(live(large_model::in_memory(), where, options), 3);
}

BOOST_FIXTURE_TEST_CASE(tables_in_memory_take_durable_updates, large_model) { check_updates(*this, on<es::cpu>()); }

BOOST_FIXTURE_TEST_CASE(tables_on_a_drive_take_durable_updates, large_model) {
  check_updates(*this, on<drive>({.path = folder / "shards"}));
}

BOOST_FIXTURE_TEST_CASE(a_prefetch_keeps_the_files_of_a_model_that_is_replaced, small_model) {
  const auto where = on<drive>({.path = folder / "shards"});
  live tables(in_memory(), where, {.directory = folder / "updates"});
  tables.apply(update_of(tables, 1));
  BOOST_TEST(tables.settle());
  es::collection_reader reader = tables.reader({{.io = {es::io_backend::pread, 2}}});
  es::prefetched old = reader.prefetch(all.batch());
  tables.replace(in_memory(2), where);
  const bool has_old_rows = gives(reader, std::move(old), 1);
  BOOST_TEST(has_old_rows);
  BOOST_TEST(gives(reader, all.batch(), 2));
}

BOOST_FIXTURE_TEST_CASE(a_closed_file_keeps_its_rows_whatever_becomes_of_its_name, small_model) {
  const model tables(in_own_files(folder / "model"), on<in_place>());
  for (std::size_t table = 0; table < count; ++table) {
    const std::string path = folder / "model/" + name(table);
    if (table % 5 == 4) std::filesystem::rename(path, path + ".old");
    if (table % 5 != 0) std::filesystem::remove(path);
    if (table % 5 == 1) BOOST_REQUIRE(mkfifo(path.c_str(), 0600) == 0);
    if (table % 5 == 3 || table % 5 == 4) write_file(path, raw(values(table, 1)));
    if (table % 5 != 0) continue;
    write_file(folder / "next", raw(values(table, 1)));
    std::filesystem::rename(folder / "next", path);
  }
  for (const es::io_backend backend : usable_backends()) check(tables, 0, backend);
  std::filesystem::remove_all(folder / "model");
  write_file(folder / "model", "no directory");
  check(tables);
}

BOOST_FIXTURE_TEST_CASE(a_closed_file_is_found_after_the_process_or_a_link_has_moved, small_model) {
  const std::filesystem::path start = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  std::filesystem::create_directory("first");
  std::filesystem::create_directory_symlink("first", "latest");
  const model read(in_own_files("latest"), on<in_place>()), written(in_memory(), on<drive>({.path = "latest"}));
  std::filesystem::remove("latest");
  std::filesystem::current_path(start);
  // Nothing is left but to open them by name.
  refused = {SYS_process_vm_readv};
  check(read);
  check(written);
}

BOOST_FIXTURE_TEST_CASE(a_closed_file_that_cannot_be_had_again_is_refused_by_name, small_model) {
  const model tables(in_own_files(folder.path()), on<in_place>());
  const auto gather = [&](std::size_t table) {
    floats out(2 * dim);
    tables.tables()[table].table.reader().gather(ids{0, 1}, out);
    return out;
  };
  // As `cp` does it, into the same inode.
  write_file(folder / "t0", raw(values(0, 1)));
  std::filesystem::last_write_time(folder / "t0",
                                   std::filesystem::last_write_time(folder / "t0") + std::chrono::hours(1));
  CHECK_FAILS(gather(0), bad_file, folder / "t0", "written to");

  std::filesystem::remove(folder / "t1");
  write_file(folder / "t1", raw(values(1, 1)));
  refused = {SYS_process_vm_readv};
  CHECK_FAILS(gather(1), not_found, folder / "t1", "replaced or removed");
  CHECK_BITS(gather(2), values(2, 0));
}

BOOST_FIXTURE_TEST_CASE(the_pool_makes_room_for_the_rest_of_the_process, small_model) {
  const model tables(in_own_files(folder.path()), on<in_place>());
  // UBSan needs a pipe for the first virtual call on each type, which includes making the text of an error.
  CHECK_FAILS(es::table_file(folder / "absent"), not_found, "absent");
  std::vector<std::ifstream> others;
  while (others.emplace_back(folder / "t0").is_open()) continue;
  check(tables);
  es::save_table<es::fp32>(numbered{dim}.source(2), folder / "more.embshard");
  BOOST_TEST(std::ifstream(folder / "t0").is_open());
}

BOOST_FIXTURE_TEST_CASE(threads_and_pending_prefetches_share_the_pool, small_model) {
  const model tables(in_own_files(folder.path()), on<in_place>());
  const intercepted plainly(nullptr);
  es::collection_reader idle = tables.reader();
  es::prefetched pending = idle.prefetch(all.batch());
  std::vector<std::future<bool>> results;
  for (const es::io_backend backend : usable_backends()) {
    results.push_back(std::async(std::launch::async, [&, this, backend] {
      es::collection_reader reader = tables.reader({{.io = {backend}}});
      bool is_right = true;
      for (int round = 0; round < 20; ++round) is_right &= gives(reader, all.batch(), 0);
      return is_right;
    }));
  }
  for (std::future<bool>& result : results) BOOST_TEST(result.get());
  const bool has_its_rows = gives(idle, std::move(pending), 0);
  BOOST_TEST(has_its_rows);
}

using few_tables = many_tables<20, 1024>;

BOOST_FIXTURE_TEST_CASE(consumed_prefetches_leave_a_few_queues, few_tables) {
  const std::vector<es::io_backend> backends = usable_backends();
  const model tables(in_one_file(), on<in_place>());
  for (const es::io_backend backend : backends) {
    es::collection_reader reader = tables.reader({{.io = {backend, 4}}});
    // The kernel is slow to close a queue of Linux AIO.
    std::vector<es::prefetched> handles(backend == es::io_backend::linux_aio ? 20 : 200);
    for (es::prefetched& handle : handles) handle = reader.prefetch(all.batch());
    for (es::prefetched& handle : handles) {
      const bool has_its_rows = gives(reader, std::move(handle), 0);
      BOOST_TEST(has_its_rows);
    }
    BOOST_TEST(descriptors() <= 12);
    BOOST_TEST(aio_queues <= 10);
  }
}

BOOST_FIXTURE_TEST_CASE(saving_a_collection_takes_one_queue_at_a_time, few_tables) {
  const model tables(in_one_file(), on<in_place>());
  const std::vector<es::io_backend> backends = usable_backends();
  refused = {SYS_io_uring_setup};
  es::save_collection(tables, folder / "saved");
  BOOST_TEST(most_aio_queues == std::count(backends.begin(), backends.end(), es::io_backend::linux_aio));
  check(model(es::open_collection(folder / "saved"), on<es::cpu>()));
}

BOOST_AUTO_TEST_SUITE_END()
