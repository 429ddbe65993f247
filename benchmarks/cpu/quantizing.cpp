// Quantizing beside PyTorch's prepack. Both allocate their output, as PyTorch always does.
#include <memory>
#include <stdexcept>

#include "cpu/peers.hpp"
#include "cpu/suite.hpp"
#include "support/tables.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

template <class P>
measurement measure_prepack(const settings& options, std::size_t dim) {
  const std::size_t rows = (std::size_t{1} << 20) / dim;
  const std::size_t bytes = es::encoded_bytes<P>(rows, dim);
  std::vector<float> values = random_values(rows * dim);
  const auto ours = [&] {
    auto packed = std::make_unique_for_overwrite<std::byte[]>(bytes);
    es::quantize<P>(values, dim, {packed.get(), bytes}, {}, {.instructions = options.instructions});
    return packed;
  };
  const auto peer = [&] { return peer_quantize(P::name(), values, dim); };
  if (std::memcmp(ours().get(), peer().get(), bytes) != 0)
    throw std::runtime_error("torch packs other " + P::name() + " bytes");

  const std::vector<double> times = race({ours, peer}, [] {}, options.rounds);
  return {.name = "quantize",
          .precision = P::name(),
          .dim = dim,
          .batch = rows,
          .peer = "torch",
          .ours_ns = times[0] / static_cast<double>(rows),
          .peer_ns = times[1] / static_cast<double>(rows)};
}

}  // namespace

void measure_quantizing(const settings& options, std::vector<measurement>& results) {
  for (const std::size_t dim : options.dims) {
    print(results.emplace_back(measure_prepack<es::int8>(options, dim)));
    print(results.emplace_back(measure_prepack<es::int4>(options, dim)));
    print(results.emplace_back(measure_prepack<es::int2>(options, dim)));
  }
}

}  // namespace bench
