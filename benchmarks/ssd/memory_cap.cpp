// Converts and serves a table in a process that may use a tenth of its size.
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdio>
#include <stdexcept>

#include "embshard/io/table_file.hpp"
#include "ssd/suite.hpp"
#include "support/id_stream.hpp"
#include "support/tables.hpp"

namespace bench {
namespace {

void convert_and_serve(const settings& options, std::size_t cap) {
  es::save_table<es::int4>(generated_rows<es::fp16>(options.rows * dim * 2, dim), options.table_path());
  es::reader reader = behind_a_cache(es::table_file(options.table_path()).matrix(), {}, {.bytes = cap / 2})
                          .reader({.max_ids = batch_ids});
  // Enough distinct rows to touch all of the cache.
  std::vector<std::int64_t> ids(batch_ids);
  std::vector<float> out(bags * dim);
  for (std::uint64_t next = 0; next < options.rows / 8;) {
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(next++);
    reader.pool(es::bag_batch::fixed(ids, bag), es::sum, out);
  }
  id_stream uniform(options.rows, false);
  for (int batch = 0; batch < 20; ++batch) {
    uniform.fill(ids);
    reader.pool(reader.prefetch(es::bag_batch::fixed(ids, bag)), es::sum, out);
  }
}

}  // namespace

void measure_memory_cap(const settings& options, results& list) {
  const std::size_t table_bytes = es::encoded_bytes<es::int4>(options.rows, dim), cap = table_bytes / 10;
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{cap, cap};
    try {
      if (setrlimit(RLIMIT_DATA, &limit) != 0) throw std::runtime_error("cannot limit the memory");
      convert_and_serve(options, cap);
    } catch (const std::exception& failure) {
      std::fprintf(stderr, "bench: %s\n", failure.what());
      _exit(1);
    }
    _exit(0);
  }
  int status = -1;
  rusage usage{};
  if (child < 0 || wait4(child, &status, 0, &usage) < 0 || status != 0)
    throw std::runtime_error("the table could not be made and served under the cap");
  const auto peak = static_cast<std::size_t>(usage.ru_maxrss) << 10;
  std::printf("Converting and serving %zu MiB under a cap of %zu MiB, half of it cache: %zu MiB resident at the peak\n",
              table_bytes >> 20, cap >> 20, peak >> 20);
  list.push_back(entry("memory_cap", "cap"));
  list.back().update({{"table_bytes", table_bytes}, {"cap_bytes", cap}, {"peak_bytes", peak}});
}

}  // namespace bench
