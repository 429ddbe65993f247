// Reads that are short, refused, failed or late, and systems that lack something.
#include <deque>
#include <future>
#include <thread>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/table_file.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/allocations.hpp"
#include "support/numbered_rows.hpp"
#include "support/open_files.hpp"
#include "support/system_calls.hpp"

BOOST_AUTO_TEST_SUITE(faults_reads)
using namespace testing;
constexpr auto automatic = es::io_backend::automatic, uring = es::io_backend::io_uring,
               linux_aio = es::io_backend::linux_aio, plain = es::io_backend::pread;

/// Linux AIO as a test wants it. A read touches its buffer when it is reported, and not before.
struct pretended_aio {
  std::deque<iocb> in_flight;
  std::size_t submitted = 0, deepest = 0;
  bool reports_all = false;  ///< Otherwise, only as many as are waited for.
  std::function<bool(const iocb&)> is_stalled = [](const iocb& /*read*/) { return false; };
  std::function<long(const iocb&, long)> outcome = [](const iocb& /*read*/, long result) { return result; };

  long operator()(system_call& call) {
    if (call.name == "io_setup") return 0;
    if (call.name == "io_submit") {
      for (const iocb* read : std::span(call.pointer<iocb*>(2), static_cast<std::size_t>(call.arguments[1])))
        in_flight.push_back(*read);
      submitted += static_cast<std::size_t>(call.arguments[1]);
      deepest = std::max(deepest, in_flight.size());
      return call.arguments[1];
    }
    if (call.name != "io_getevents") return call();
    long count = 0;
    for (auto read = in_flight.end();
         read != in_flight.begin() && count < std::max(call.arguments[reports_all ? 2 : 1], 1L);) {
      if (is_stalled(*--read)) continue;
      const long result = outcome(*read, static_cast<long>(read->aio_nbytes));
      auto* buffer = es::detail::bit_cast<char*>(read->aio_buf);
      std::fill_n(buffer, read->aio_nbytes, '?');
      call.pointer<io_event>(3)[count++] = {read->aio_data, 0,
                                            result <= 0 ? result
                                                        : ::pread(static_cast<int>(read->aio_fildes), buffer,
                                                                  static_cast<std::size_t>(result), read->aio_offset),
                                            0};
      read = in_flight.erase(read);
    }
    return count;
  }
};

/// Seven rows to a block of 512 bytes.
struct stored_table {
  es::tools::temporary_directory folder;
  std::string path = folder / "t.embshard";
  numbered rows{17};
  ids spread = run_of(0, 600, 7);

  stored_table() { es::save_table<es::fp32>(rows.source(4200), path); }

  [[nodiscard]] es::lease open(es::file_access access = es::file_access::buffered, std::size_t shards = 1) const {
    return es::table<es::fp32, es::row_wise, es::ssd<es::direct_file>>(es::table_file(path).matrix(),
                                                                       es::row_wise::even(shards), {.access = access});
  }

  static bool is_of_block(const iocb& read, long block) { return read.aio_offset == 4096 + 512 * block; }
};

BOOST_FIXTURE_TEST_CASE(each_block_is_read_once_and_the_queue_stays_full, stored_table) {
  pretended_aio aio;
  const intercepted system(std::ref(aio));
  es::reader reader = open(es::file_access::buffered, 3).reader({.io = {linux_aio, 40}});
  ids twice = run_of(0, 8400, 1033);
  for (std::int64_t& id : twice) id %= 4200;
  BOOST_TEST(rows.check(reader, twice) == 4200U);
  BOOST_TEST(aio.submitted == 600U);
  BOOST_TEST(aio.deepest == 40U);
}

BOOST_FIXTURE_TEST_CASE(the_prefetches_of_several_tables_are_in_flight_together, stored_table) {
  pretended_aio aio;
  const intercepted system(std::ref(aio));
  std::vector<es::prefetched> pending(3);
  for (es::prefetched& batch : pending) batch = open().reader({.io = {linux_aio, 40}}).prefetch(spread);
  BOOST_TEST(aio.in_flight.size() == 120U);
  // The pretended kernel has one list for all, and reports the newest first.
  while (!pending.empty()) pending.pop_back();
  BOOST_TEST(aio.in_flight.empty());
}

BOOST_FIXTURE_TEST_CASE(a_dropped_prefetch_does_not_hold_up_the_next, stored_table) {
  pretended_aio aio;
  aio.reports_all = true;
  const intercepted system(std::ref(aio));
  es::reader reader = open().reader({.io = {linux_aio, 40}});
  static_cast<void>(reader.prefetch(spread));
  const es::prefetched next = reader.prefetch(spread);
  BOOST_TEST(aio.submitted == 80U);
}

BOOST_FIXTURE_TEST_CASE(short_interrupted_and_refused_reads_are_repeated, stored_table) {
  dice random(1);
  pretended_aio aio;
  aio.outcome = [&](const iocb& /*read*/, long whole) {
    return random.pick<long>({whole, whole, 100, -EINTR, -EAGAIN, -ECANCELED, -EFAULT});
  };
  const es::lease table = open();
  const std::vector<es::io_backend> backends = usable_backends();
  const intercepted system([&](system_call& call) -> long {
    const bool is_reading = call.name == "pread" || call.name == "io_submit" || call.name == "io_getevents" ||
                            call.name == "io_uring_submit";
    if (is_reading && random.one_in(2)) return call.name == "io_getevents" ? -EINTR : random.pick({-EINTR, -EAGAIN});
    if (call.name == "pread") call.arguments[2] = std::min(call.arguments[2], random.pick({77L, 512L}));
    if (call.name == "io_submit") call.arguments[1] = std::min(call.arguments[1], 3L);
    return aio(call);
  });
  for (const es::io_backend backend : {plain, linux_aio, backends.back()}) {
    BOOST_TEST_INFO_SCOPE(name_of(backend));
    // Deeper than io_uring's ring, which then fills.
    es::reader reader = table.reader({.io = {backend, 600}});
    for (int round = 0; round < 5; ++round) rows.check(reader, spread);
  }
}

BOOST_FIXTURE_TEST_CASE(a_failed_read_fails_its_batch_alone, stored_table) {
  pretended_aio aio;
  const intercepted system(std::ref(aio));
  es::reader reader = open(es::file_access::buffered, 2).reader({.io = {linux_aio, 16}});
  aio.outcome = [](const iocb& read, long whole) { return is_of_block(read, 9) ? -EIO : whole; };
  CHECK_FAILS(rows.check(reader, spread), io, path, "block 9 ", "Input/output error");
  BOOST_TEST(!aio.in_flight.empty());
  rows.check(reader, run_of(70, 4000));
}

BOOST_FIXTURE_TEST_CASE(a_late_read_keeps_its_buffer_until_it_comes_back, stored_table) {
  pretended_aio aio;
  counting_memory memory;
  const intercepted system(std::ref(aio));
  const auto overlaps_another = [&](const iocb& read) {
    return std::count_if(aio.in_flight.begin(), aio.in_flight.end(),
                         [&](const iocb& other) { return other.aio_buf == read.aio_buf; }) != 1;
  };
  {
    es::reader reader = open().reader({.max_ids = 600, .memory = &memory, .io = {linux_aio, 4}});
    aio.is_stalled = [&](const iocb& read) {
      BOOST_TEST(!overlaps_another(read));
      return is_of_block(read, 1);
    };
    floats out(3 * 17);
    std::vector<std::uint8_t> mask(3);
    CHECK_FAILS(reader.gather(ids{0, 7, 14}, out, {}, {.until = in_milliseconds(20)}), timed_out, "row 7");
    reader.gather(ids{0, 7, 14}, out, {}, {.until = in_milliseconds(100), .late = es::on_miss::fill, .mask = mask});
    BOOST_TEST(mask == (std::vector<std::uint8_t>{0, 1, 0}));
    rows.check(reader, run_of(14, 500, 7));
    BOOST_TEST(aio.in_flight.size() == 2U);

    aio.is_stalled = [&](const iocb& /*read*/) {
      BOOST_TEST(memory.held >= 4U * 512);
      return false;
    };
  }
  BOOST_TEST(aio.in_flight.empty());
  BOOST_TEST(memory.held == 0U);
}

BOOST_FIXTURE_TEST_CASE(the_real_io_uring_keeps_a_deadline_on_a_read_that_hangs, stored_table) {
  if (usable_backends().back() != uring) return;
  int descriptor = -1;
  const intercepted system([&](system_call& call) {
    const long result = call();
    if (call.name == "open") descriptor = static_cast<int>(result);
    return result;
  });
  es::reader reader = open().reader({.io = {uring, 8}});
  // An empty pipe in the file's place stalls the read, and later completes it with rubbish.
  int ends[2];
  BOOST_REQUIRE(pipe(ends) == 0);
  const int file = dup(descriptor);
  dup2(ends[0], descriptor);
  floats out(17);
  CHECK_FAILS(reader.gather(ids{0}, out, {}, {.until = in_milliseconds(20)}), timed_out, "row 0");
  dup2(file, descriptor);
  rows.check(reader, spread);
  BOOST_TEST(write(ends[1], std::string(512, '?').data(), 512) == 512);
  rows.check(reader, spread);
  for (const int spare : {file, ends[0], ends[1]}) close(spare);
}

BOOST_FIXTURE_TEST_CASE(a_prefetch_survives_the_thread_that_started_it, stored_table) {
  for (const es::io_backend backend : usable_backends()) {
    es::reader reader = open(es::file_access::automatic).reader({.io = {backend}});
    es::prefetched batch = std::async(std::launch::async, [&] { return reader.prefetch(spread); }).get();
    floats out(17 * spread.size());
    reader.gather(std::move(batch), out);
    CHECK_BITS(out, rows.rows(spread));
  }
}

BOOST_FIXTURE_TEST_CASE(a_prefetch_survives_a_thread_that_waited_for_it_and_left, stored_table) {
  es::reader reader = open().reader({.io = {usable_backends().back(), 16, 64}});
  floats out(17 * spread.size());
  for (int round = 0; round < 40; ++round) {
    es::detail::system::file::open(path).drop_cached_pages();
    es::prefetched batch = reader.prefetch(spread);
    std::thread([&] { batch.wait(es::deadline::clock::now() + std::chrono::microseconds(50 * round)); }).join();
    reader.gather(std::move(batch), out);
    CHECK_BITS(out, rows.rows(spread));
  }
}

BOOST_FIXTURE_TEST_CASE(without_direct_reads_it_buffers_unless_they_are_required, stored_table) {
  const intercepted system([](system_call& call) {
    return call.name == "fcntl" && static_cast<int>(call.arguments[1]) == F_SETFL ? -EINVAL : call();
  });
  es::reader reader = open(es::file_access::automatic).reader();
  BOOST_TEST(!reader.path()->is_direct);
  rows.check(reader, spread);
  CHECK_FAILS(open(es::file_access::direct), unsupported, path, "no direct reads");
}

BOOST_FIXTURE_TEST_CASE(sectors_of_4096_bytes_are_found_and_respected, stored_table) {
  bool is_direct = false;
  std::size_t reads = 0;
  const intercepted system([&](system_call& call) -> long {
    if (call.name == "fcntl" && static_cast<int>(call.arguments[1]) == F_SETFL)
      return is_direct = (call.arguments[2] & O_DIRECT) != 0, 0;
    if (call.name != "pread" || !is_direct) return call();
    ++reads;
    return (call.arguments[1] | call.arguments[2] | call.arguments[3]) % 4096 != 0 ? -EINVAL : call();
  });
  es::reader reader = open(es::file_access::direct).reader({.io = {plain}});
  reads = 0;
  rows.check(reader, spread);
  BOOST_TEST(reads == 600U / 8);

  const floats values = rows.rows(run_of(0, 100));
  write_file(folder / "plain", "odd" + raw(values));
  reader = es::table<es::fp32, es::table_wise, es::ssd<es::in_place>>(
               es::extent_matrix<es::fp32>("t", 17, {{folder / "plain", 3, 100}}))
               .reader({.io = {plain}});
  BOOST_TEST(reader.path()->is_direct);
  rows.check(reader, run_of(0, 100));
}

BOOST_FIXTURE_TEST_CASE(a_backend_that_is_refused_gives_way_unless_it_is_required, stored_table) {
  const es::lease table = open();
  const std::vector<es::io_backend> backends = usable_backends();
  BOOST_TEST((table.reader().path()->backend == backends.back()));

  // With no descriptors to be had, io_uring cannot start.
  const auto reader_without_io_uring = [&](es::io_backend wanted) {
    const open_file_limit none(0);
    return table.reader({.io = {wanted}});
  };
  pretended_aio aio;
  {
    const intercepted system(std::ref(aio));
    BOOST_TEST((reader_without_io_uring(automatic).path()->backend == linux_aio));
  }
  const intercepted system([](system_call& call) { return call.name == "io_setup" ? -EPERM : call(); });
  es::reader reader = reader_without_io_uring(automatic);
  BOOST_TEST((reader.path()->backend == plain));
  rows.check(reader, spread);
  CHECK_FAILS(table.reader({.io = {linux_aio}}), io, "linux_aio", "not permitted");
}

BOOST_AUTO_TEST_SUITE_END()
