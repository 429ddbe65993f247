// The main job, as another project would do it: quantize a table, spread it over tiers, and pool from it.
#include <cstdio>
#include <embshard/embshard.hpp>
#include <vector>
#ifdef WITH_SSD
#include <embshard/storage/direct_file.hpp>
#endif

namespace es = embshard;

int main() try {
#ifdef EMBSHARD_SEPARATE_COMPILATION
  std::printf("compiled: ");
#endif
  const std::vector<float> weights = {0, 15, 1, 16, 2, 17, 3, 18};
#ifdef WITH_SSD
  const es::table<es::int4, es::row_wise, es::cpu, es::ssd<es::direct_file>> items(es::matrix("items", weights, 2), {},
                                                                                   {}, {.path = "shards"});
#else
  const es::table<es::int4, es::table_wise, es::cpu> items(es::matrix("items", weights, 2));
#endif
  const std::vector<int> ids = {0, 3, 1}, offsets = {0, 2, 3};
  std::vector<float> out(4);
  const std::size_t fetched = items.reader().pool({ids, offsets}, es::sum, out).rows_fetched;
  std::printf("[%g, %g] [%g, %g], %zu from a drive\n", out[0], out[1], out[2], out[3], fetched);
} catch (const std::exception& failure) {
  std::puts(failure.what());
  return 1;
}
