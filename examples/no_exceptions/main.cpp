// Built with -std=c++17 -fno-exceptions.
#include <cstdio>

#include "embeddings.hpp"

int main() {
  const float weights[] = {0, 15, 1, 16, 2, 17, 3, 18};
  const std::int64_t ids[] = {0, 3}, bad_ids[] = {0, 4}, offsets[] = {0, 2};
  float out[2];
  embeddings items;
  if (!items.load(weights, 4, 2).is_ok) return 1;
  const status refused = items.pool(bad_ids, 2, offsets, 1, out);
  if (refused.is_ok || !items.pool(ids, 2, offsets, 1, out).is_ok) return 1;
  std::printf("[%g, %g] after: %s\n", out[0], out[1], refused.message.data());
}
