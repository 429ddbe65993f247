#include <cstdio>

#include "adoption/three_files/tables.hpp"

int main() try {
  const int ids[] = {0, 3};
  for (const embshard::lease& table : {on_the_host(), on_a_gpu()}) {
    embshard::reader reader = table.reader();
    embshard::prefetched batch = reader.prefetch(embshard::bag_batch::fixed(ids, 2));
    pool_and_print(std::move(reader), std::move(batch));
  }
} catch (const std::exception& failure) {
  std::puts(failure.what());
  return 1;
}
