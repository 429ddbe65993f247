// Uniform ids with no cache: each backend beside fio, and beside RocksDB.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <memory>
#include <stdexcept>

#include "embshard/io/table_file.hpp"
#include "ssd/peers.hpp"
#include "support/id_stream.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

struct contender {
  std::string name;
  std::function<cost(std::vector<double>& latencies)> run;
  std::vector<double> wall = {}, cpu = {}, latencies = {};

  [[nodiscard]] double milliseconds_at(double share) const {
    return latencies.empty() ? 0 : quantile(latencies, share) / 1e6;
  }
};

/// Fresh batches, one after another, for half a second.
contender batches(std::string name, id_stream& stream, std::function<void(std::span<const std::int64_t>)> serve) {
  return {std::move(name), [&stream, serve = std::move(serve)](std::vector<double>& latencies) {
            std::vector<std::int64_t> ids(batch_ids);
            cost total;
            double rows = 0;
            for (; total.wall < 5e8; rows += batch_ids) {
              stream.fill(ids);
              const std::clock_t before = std::clock();
              total.wall += latencies.emplace_back(nanoseconds_of([&] { serve(ids); }));
              total.cpu += static_cast<double>(std::clock() - before) * 1e9 / CLOCKS_PER_SEC;
            }
            return cost{total.wall / rows, total.cpu / rows};
          }};
}

contender ours(std::string name, id_stream& stream, es::reader reader) {
  return batches(
      std::move(name), stream,
      [shared = std::make_shared<es::reader>(std::move(reader)), out = std::vector<float>(bags * dim)](
          std::span<const std::int64_t> ids) mutable { shared->pool(es::bag_batch::fixed(ids, bag), es::sum, out); });
}

/// It only fetches, and each thread takes a part of the batch.
contender rocksdb_on(std::size_t threads, id_stream& stream, const row_reader& read) {
  const std::size_t row_bytes = es::encoded_bytes<es::int4>(1, dim);
  return batches(es::detail::concat("rocksdb x", threads), stream,
                 [=, pool = std::make_shared<es::thread_pool>(threads),
                  out = std::vector<std::byte>(batch_ids * row_bytes)](std::span<const std::int64_t> ids) mutable {
                   const std::size_t each = batch_ids / threads;
                   pool->run(threads, [&](std::size_t part) {
                     read(ids.subspan(part * each, each), std::span(out).subspan(part * each * row_bytes));
                   });
                 });
}

void check_agreement(const on_ssd& table, const row_reader& peer, id_stream& stream) {
  std::vector<std::int64_t> ids(1000);
  stream.fill(ids);
  std::vector<std::byte> ours(es::encoded_bytes<es::int4>(ids.size(), dim)), theirs = ours;
  table.reader().gather_encoded(ids, ours);
  peer(ids, theirs);
  if (ours != theirs) throw std::runtime_error("RocksDB gives other rows");
}

void run_in_turns(std::vector<contender>& field, int rounds) {
  std::vector<contender*> order(field.size());
  std::iota(order.begin(), order.end(), field.data());
  std::mt19937 random(1);
  for (int round = 0; round < rounds; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    for (contender* next : order) {
      const cost measured = next->run(next->latencies);
      next->wall.push_back(measured.wall);
      next->cpu.push_back(measured.cpu);
    }
  }
  std::printf("\nUniform ids, no cache   ns a row   CPU ns   batch p50 ms   p99 ms\n");
  for (const contender& each : field) {
    std::printf("  %-20s %9.0f %8.0f", each.name.c_str(), median(each.wall), median(each.cpu));
    if (!each.latencies.empty()) std::printf(" %14.1f %8.1f", each.milliseconds_at(0.5), each.milliseconds_at(0.99));
    std::printf("\n");
  }
}

void report(const std::vector<contender>& field, const std::vector<std::string>& backends, const settings& options,
            results& list) {
  const auto fastest = [&](const std::string& start) -> const contender& {
    const auto rank = [&](const contender& each) {
      return std::pair(!(each.name + " ").starts_with(start), median(each.wall));
    };
    return *std::min_element(field.begin(), field.end(),
                             [&](const contender& a, const contender& b) { return rank(a) < rank(b); });
  };
  const auto add = [&](const std::string& name, const contender& mine, const contender& peer, const contender& limit) {
    std::printf("  %-20s %4.0f%% of %-14s %5.2fx %s\n", mine.name.c_str(), 100 * median(limit.wall) / median(mine.wall),
                limit.name.c_str(), median(peer.wall) / median(mine.wall), peer.name.c_str());
    list.push_back(entry(name, peer.name.starts_with("rocksdb x1") && peer.name.size() == 10 ? "rocksdb" : peer.name));
    list.back().update({{"ours_ns", median(mine.wall)},
                        {"peer_ns", median(peer.wall)},
                        {"limit_ns", median(limit.wall)},
                        {"backend", mine.name},
                        {"depth", options.depth},
                        {"cpu_ns", median(mine.cpu)},
                        {"peer_cpu_ns", median(peer.cpu)},
                        {"p50_ms", mine.milliseconds_at(0.5)},
                        {"p99_ms", mine.milliseconds_at(0.99)}});
  };
  const contender &chosen = fastest(backends[0] + " "), &single = fastest("rocksdb x1 ");
  add("uniform", chosen, single, fastest("fio "));
  add("uniform_best_threads", chosen, fastest("rocksdb "), fastest("fio "));
  for (const std::string& backend : backends)
    add("uniform_" + backend, fastest(backend + " "), single, fastest("fio " + backend));
  add("uniform_in_place", fastest("in_place "), single, fastest("fio "));
}

}  // namespace

void measure_uniform(const settings& options, results& list) {
  const es::table_file file(options.table_path());
  const on_ssd table(file.matrix(), {}, {.access = es::file_access::direct});
  const row_reader rocksdb = load_rocksdb(file.matrix(), options.folder);
  id_stream stream(options.rows, false);
  check_agreement(table, rocksdb, stream);
  es::detail::system::file::open(options.table_path()).drop_cached_pages();

  std::vector<contender> field;
  std::vector<std::string> backends;
  const auto reading = [&](es::io_backend backend) {
    return es::reader_options{.max_ids = batch_ids, .io = {backend, options.depth}};
  };
  for (const es::io_backend backend : {es::io_backend::io_uring, es::io_backend::linux_aio, es::io_backend::pread}) {
    try {
      field.push_back(ours(std::string(name_of(backend)), stream, table.reader(reading(backend))));
    } catch (const es::error& refusal) {
      std::printf("Skipped: %s\n", refusal.what());
      continue;
    }
    backends.push_back(field.back().name);
    field.push_back({"fio " + backends.back(), [&, backend](std::vector<double>& /*latencies*/) {
                       return run_fio(options.table_path(), backend, file.block_bytes(), options.depth);
                     }});
  }
  // The same file as unaligned rows of a checkpoint: their values mean nothing, and their sums are not looked at.
  const es::table<es::int4, es::table_wise, es::ssd<es::in_place>> unconverted(
      es::extent_matrix<es::int4>("unconverted", dim, {{options.table_path(), 1, options.rows}}), {},
      {es::file_access::direct});
  field.push_back(ours("in_place", stream, unconverted.reader(reading(es::io_backend::automatic))));
  for (const std::size_t threads : {1U, 2U, 4U, 8U, 16U, 32U, 64U})
    field.push_back(rocksdb_on(threads, stream, rocksdb));
  run_in_turns(field, options.rounds);
  report(field, backends, options, list);
}

}  // namespace bench
