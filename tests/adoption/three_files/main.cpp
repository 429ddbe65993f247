#include <cstdio>

#include "adoption/three_files/tables.hpp"

int main() try {
  const int ids[] = {0, 3};
  for (const embshard::lease& table : {on_the_host(), on_a_gpu()}) {
    float out[2];
    table.reader().pool(embshard::bag_batch::fixed(ids, 2), embshard::sum, out);
    std::printf("[%g, %g] ", out[0], out[1]);
  }
} catch (const std::exception& failure) {
  std::puts(failure.what());
  return 1;
}
