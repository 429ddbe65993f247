// Lookups that a cache or a mapping serves from memory, beside the plain cpu tier on the same ids.
#include <cstdio>
#include <stdexcept>

#include "embshard/detail/tier/host_cache.hpp"
#include "embshard/io/table_file.hpp"
#include "ssd/suite.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using id_list = std::vector<std::int64_t>;

/// A set of the cache has room for 16 rows, so a few of a random choice do not fit. A passed deadline shows which.
void keep_resident(es::reader& reader, id_list& hot) {
  for (bool has_missed = true; has_missed;) {
    std::vector<std::uint8_t> mask(hot.size());
    std::vector<std::byte> out(es::encoded_bytes<es::int4>(hot.size(), dim));
    has_missed = reader
                     .gather_encoded(hot, out, {}, {},
                                     {.until = es::deadline::clock::now(), .late = es::on_miss::fill, .mask = mask})
                     .rows_fetched != 0;
    std::erase_if(hot, [&](const std::int64_t& id) { return mask[static_cast<std::size_t>(&id - hot.data())] != 0; });
  }
}

void compare(const settings& options, const char* title, const char* size, std::uint64_t rows, std::size_t hot_rows,
             results& list) {
  es::matrix_source source = es::table_file(options.table_path()).matrix();
  source.rows = rows;
  std::mt19937_64 random(1);
  id_list hot(hot_rows);
  std::iota(hot.begin(), hot.end(), 0);
  if (hot_rows != rows)
    std::generate(hot.begin(), hot.end(), [&] { return static_cast<std::int64_t>(random() % rows); });

  const std::size_t budget = es::detail::host_cache::bytes_for(hot_rows + hot_rows / 4, source.format.size(dim));
  es::reader readers[] = {
      es::table<es::int4, es::table_wise, es::cpu>(source).reader(),
      behind_a_cache(source, {}, {budget}).reader({.max_ids = batch_ids}),
      es::table<es::int4, es::table_wise, es::mapped>(source, {}, {.preloads = true}).reader({.max_ids = batch_ids})};
  readers[1].warm(hot);
  keep_resident(readers[1], hot);
  for (es::reader& reader : readers) {
    std::vector<float> total(dim);
    reader.pool(es::bag_batch::fixed(hot, hot.size()), es::sum, total);
  }

  constexpr std::size_t calls = 20;
  id_list ids(calls * batch_ids);
  const auto draw = [&] { std::generate(ids.begin(), ids.end(), [&] { return hot[random() % hot.size()]; }); };
  std::vector<float> outputs[3];
  std::vector<action> contenders;
  for (std::size_t i = 0; i < 3; ++i) {
    outputs[i].resize(bags * dim);
    contenders.emplace_back([&, i] {
      for (std::size_t call = 0; call < calls; ++call) {
        const es::bag_batch batch = es::bag_batch::fixed(std::span(ids).subspan(call * batch_ids, batch_ids), bag);
        if (readers[i].pool(batch, es::sum, outputs[i]).rows_fetched != 0)
          throw std::runtime_error("a row was not in the cache");
      }
    });
  }
  draw();
  for (const action& run : contenders) run();
  if (outputs[1] != outputs[0] || outputs[2] != outputs[0]) throw std::runtime_error("the tiers give different sums");

  std::vector<double> times = race(contenders, draw, 10 * options.rounds);
  for (double& time : times) time /= static_cast<double>(ids.size());
  std::printf("  %-30s %6.2f %7.2f (%.2fx) %7.2f (%.2fx)\n", title, times[0], times[1], times[1] / times[0], times[2],
              times[2] / times[0]);
  for (const std::size_t i : {1U, 2U}) {
    list.push_back(entry(i == 1 ? "all_hits" : "mapped", "cpu tier"));
    list.back().update(
        {{"ours_ns", times[i]}, {"peer_ns", times[0]}, {"table", size}, {"rows", rows}, {"hot_rows", hot.size()}});
  }
}

}  // namespace

void measure_all_hits(const settings& options, results& list) {
  std::printf("\nAll hits, ns a row                   cpu  cached          mapped\n");
  compare(options, "a hot tenth of the table", "large", options.rows, options.rows / 10, list);
  compare(options, "4,000 hot rows, in L2", "cache", options.rows, 4000, list);
  compare(options, "all of 2,000,000 rows", "large", 2'000'000, 2'000'000, list);
  compare(options, "all of 4,000 rows, in L2", "cache", 4000, 4000, list);
}

}  // namespace bench
