// How much of a batch's loading a prefetch hides behind the computing of the batch before.
#include <cstdio>

#include "embshard/io/table_file.hpp"
#include "ssd/suite.hpp"
#include "support/id_stream.hpp"
#include "support/timing.hpp"

namespace bench {

void measure_prefetch(const settings& options, results& list) {
  constexpr int steps = 10;
  es::reader reader = on_ssd(es::table_file(options.table_path()).matrix())
                          .reader({.max_ids = batch_ids, .io = {.queue_depth = options.depth}});
  id_stream stream(options.rows, false, 2);
  std::vector<std::int64_t> ids(batch_ids);
  std::vector<float> out(bags * dim);
  const auto next_batch = [&] {
    stream.fill(ids);
    return es::bag_batch::fixed(ids, bag);
  };
  const auto look_up = [&] { reader.pool(next_batch(), es::sum, out); };

  // The model keeps this thread busy for as long as a lookup takes.
  const std::chrono::nanoseconds model_time(static_cast<std::int64_t>(race({look_up}, [] {}, steps)[0]));
  const auto compute = [&] {
    for (const es::deadline end = es::deadline::clock::now() + model_time; es::deadline::clock::now() < end;) continue;
  };
  const auto in_turn = [&] {
    for (int step = 0; step < steps; ++step) look_up(), compute();
  };
  const auto overlapped = [&] {
    es::prefetched pending = reader.prefetch(next_batch());
    for (int step = 1; step <= steps; ++step) {
      reader.pool(std::exchange(pending, {}), es::sum, out);
      if (step != steps) pending = reader.prefetch(next_batch());
      compute();
    }
  };
  const std::vector<double> times = race({overlapped, in_turn}, [] {}, options.rounds);
  std::printf("\nLookups and a model of equal cost, through %s: %.2fx as fast with prefetch (%.2fx at best)\n",
              std::string(name_of(reader.path()->backend)).c_str(), times[1] / times[0], 2.0 * steps / (steps + 1));
  list.push_back(entry("prefetch", "no prefetch"));
  list.back().update({{"ours_ns", times[0] / steps / batch_ids}, {"peer_ns", times[1] / steps / batch_ids}});
}

}  // namespace bench
