// Runs lookups for budget.py to count. Usage:
//   gpu_counted PRECISION DIM TABLES LOOKUPS
//   gpu_counted gather DIM CACHE_BYTES LOOKUPS      FP16 rows in HBM, or with a cache in front of pinned memory
//   gpu_counted OPERATION HIDDEN TOP_K TOKENS       for an operation of moe_layer.cuh
#include <cstdio>
#include <string>

#include "gpu/moe_layer.cuh"

namespace bench {
namespace {

template <class P>
void look_up(std::size_t dim, std::size_t tables, int lookups) {
  const std::size_t rows = 100'000 / tables;
  const std::size_t bags = tables == 1 ? 512 : 16;
  std::vector<es::feature> features;
  for (std::size_t table = 0; table < tables; ++table) {
    const std::size_t width = dim + 12 * (table % 7);
    features.push_back({gpu_table<P>(generated_rows<P>(es::encoded_bytes<P>(rows, width), width))});
  }
  es::reader reader = features[0].table.reader();
  es::table_batch<P> all(features, 0);
  const id_array ids(uniform_ids(rows, tables * bags * 32));
  const even_batches batch(ids, tables * bags, 32);
  const device_vector<float> out(bags * all.dim());
  for (int lookup = 0; lookup < lookups; ++lookup) {
    tables == 1 ? static_cast<void>(reader.pool_async(batch.on_device(0), es::sum, out.span()))
                : all.pool_async(batch.on_device(0), out.span());
  }
  reader.wait();
  all.wait();
}

void gather(std::size_t dim, std::size_t cache_bytes, int lookups) {
  const es::matrix_source source = generated_rows<es::fp16>(es::encoded_bytes<es::fp16>(2000, dim), dim);
  using cached_table = es::table<es::fp16, es::table_wise, es::cached<es::hbm, es::pinned>>;
  es::reader reader = cache_bytes == 0 ? gpu_table<es::fp16>(source).reader()
                                       : cached_table(source, {}, {.bytes = cache_bytes}).reader();
  const id_array ids(uniform_ids(source.rows, 512 * 32));
  const device_vector<es::float16> out(ids.host.size() * dim);
  for (int lookup = 0; lookup < lookups; ++lookup) reader.gather_async(ids.device.span(), out.span());
  reader.wait();
}

void run_moe(const std::string& name, std::size_t hidden, std::size_t top_k, std::size_t tokens) {
  moe_layer layer(tokens, top_k, hidden);
  for (const moe_layer::operation& operation : layer.operations()) {
    if (operation.name == name) operation.on_gpu();
  }
  layer.wait();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  if (argv[1] == std::string("gather"))
    return bench::gather(std::stoul(argv[2]), std::stoul(argv[3]), std::stoi(argv[4])), 0;
  for (const char* name : {"combine", "backward", "dispatch", "scatter"}) {
    if (argv[1] == std::string(name))
      return bench::run_moe(name, std::stoul(argv[2]), std::stoul(argv[3]), std::stoul(argv[4])), 0;
  }
  embshard::with_precision(embshard::standard_precisions{}, argv[1], [&]<class P>(P /*precision*/) {
    bench::look_up<P>(std::stoul(argv[2]), std::stoul(argv[3]), std::stoi(argv[4]));
  });
} catch (const std::exception& failure) {
  std::fprintf(stderr, "gpu_counted: %s\n", failure.what());
  return 1;
}
