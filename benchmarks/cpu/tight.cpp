// Tight rows beside our own plain ones, in tables of the same number of rows.
#include "cpu/suite.hpp"
#include "support/id_stream.hpp"
#include "support/tables.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

template <class P>
es::reader reader_of(std::uint64_t rows, std::size_t dim, const settings& options) {
  es::matrix_source source = generated_rows<P>(1, dim);
  source.rows = rows;
  return es::table<P, es::table_wise, es::cpu>(source).reader({.cpu = {.instructions = options.instructions}});
}

template <class Tight, class Plain>
void race_lookups(const settings& options, const std::string& size, std::size_t dim,
                  std::vector<measurement>& results) {
  const std::uint64_t rows = generated_rows<Plain>(size == "cache" ? cached_table_bytes : large_table_bytes, dim).rows;
  es::reader readers[] = {reader_of<Tight>(rows, dim, options), reader_of<Plain>(rows, dim, options)};
  id_stream stream(rows, false);
  es::detail::buffer<float> out(nullptr);
  out.reserve(batch_bags * dim);
  for (const std::size_t bag : options.bags) {
    std::vector<std::int64_t> ids(es::detail::round_up(run_ids, batch_bags * bag)), offsets(batch_bags + 1);
    for (std::size_t i = 0; i <= batch_bags; ++i) offsets[i] = static_cast<std::int64_t>(i * bag);
    const auto sums_by = [&](es::reader& reader) -> action {
      return [&] {
        for (std::size_t first = 0; first < ids.size(); first += batch_bags * bag)
          reader.pool({std::span(ids).subspan(first, batch_bags * bag), offsets}, es::sum,
                      std::span(out.data(), out.size()));
      };
    };
    const std::vector<double> times =
        race({sums_by(readers[0]), sums_by(readers[1])}, [&] { stream.fill(ids); }, options.rounds);
    const auto count = static_cast<double>(ids.size());
    print(results.emplace_back(measurement{.name = "tight",
                                           .precision = Tight::name(),
                                           .dim = dim,
                                           .bag = bag,
                                           .batch = batch_bags,
                                           .table = size,
                                           .peer = Plain::name(),
                                           .ours_ns = times[0] / count,
                                           .peer_ns = times[1] / count}));
  }
}

template <class Tight, class Plain>
void race_encoders(const settings& options, std::size_t dim, std::vector<measurement>& results) {
  const std::size_t rows = (std::size_t{1} << 20) / dim;
  const std::vector<float> values = random_values(rows * dim);
  std::vector<std::byte> tight(es::encoded_bytes<Tight>(rows, dim)), plain(es::encoded_bytes<Plain>(rows, dim));
  const es::cpu_options cpu{.instructions = options.instructions};
  const std::vector<double> times = race(
      {[&] { es::quantize<Tight>(values, dim, tight, {}, cpu); },
       [&] { es::quantize<Plain>(values, dim, plain, {}, cpu); }},
      [] {}, options.rounds);
  print(results.emplace_back(measurement{.name = "tight_quantize",
                                         .precision = Tight::name(),
                                         .dim = dim,
                                         .batch = rows,
                                         .peer = Plain::name(),
                                         .ours_ns = times[0] / static_cast<double>(rows),
                                         .peer_ns = times[1] / static_cast<double>(rows)}));
}

template <class Tight, class Plain>
void race_all(const settings& options, std::vector<measurement>& results) {
  if (!has(options.precisions, Plain::name())) return;
  for (const std::size_t dim : options.dims) {
    if (dim % Tight::dim_step != 0) continue;
    for (const std::string& size : options.tables) race_lookups<Tight, Plain>(options, size, dim, results);
    race_encoders<Tight, Plain>(options, dim, results);
  }
}

}  // namespace

void measure_tight(const settings& options, std::vector<measurement>& results) {
  race_all<es::int4_tight, es::int4>(options, results);
  race_all<es::int8_tight, es::int8>(options, results);
}

}  // namespace bench
