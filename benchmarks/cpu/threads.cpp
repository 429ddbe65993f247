// Two threads against one, on a table in cache.
#include "cpu/suite.hpp"
#include "support/id_stream.hpp"
#include "support/tables.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

template <class P>
measurement measure_pair(const settings& options, std::size_t dim, std::size_t bag) {
  constexpr std::size_t bags = 2048;
  constexpr std::size_t batches = 8;
  const es::table<P, es::table_wise, es::cpu> table(generated_rows<P>(cached_table_bytes, dim));
  es::thread_pool pool(2);
  es::reader alone = table.reader({.cpu = {{}, options.instructions}});
  es::reader paired = table.reader({.cpu = {pool, options.instructions}});

  id_stream stream(table.rows(), false);
  std::vector<std::int64_t> ids(batches * bags * bag);
  std::vector<float> out(bags * dim);
  const auto running = [&](es::reader& reader) {
    return [&] {
      for (std::size_t first = 0; first < ids.size(); first += bags * bag) {
        reader.pool(es::bag_batch::fixed(std::span(ids).subspan(first, bags * bag), bag), es::sum, out);
      }
    };
  };
  const std::vector<double> times = race({running(paired), running(alone)}, [&] { stream.fill(ids); }, options.rounds);
  const auto rows = static_cast<double>(ids.size());
  return {.name = "threads",
          .precision = P::name(),
          .dim = dim,
          .bag = bag,
          .batch = bags,
          .threads = 2,
          .peer = "one thread",
          .ours_ns = times[0] / rows,
          .peer_ns = times[1] / rows};
}

}  // namespace

void measure_threads(const settings& options, std::vector<measurement>& results) {
  for (const std::string& precision : options.precisions) {
    for (const std::size_t dim : options.dims) {
      for (const std::size_t bag : options.bags) {
        print(results.emplace_back(es::with_precision(
            precision, [&]<class P>(P /*precision*/) { return measure_pair<P>(options, dim, bag); })));
      }
    }
  }
}

}  // namespace bench
