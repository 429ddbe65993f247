// Decodes rows inside a kernel of your own: scores candidates against a query, without writing their rows out.
#include <cstdio>
#include <embshard/cuda.cuh>
#include <vector>

namespace es = embshard;

/// One warp to a candidate.
__global__ void score(es::device_table_view<es::int4> items, const int* candidates, const float* query, float* scores) {
  const int id = candidates[blockIdx.x];
  float dot = 0;
  if (items.contains(id)) {
    for (unsigned column = threadIdx.x; column < items.dim(); column += 32) dot += items(id, column) * query[column];
  }
  for (unsigned distance = 16; distance > 0; distance /= 2) dot += __shfl_down_sync(0xffffffff, dot, distance);
  if (threadIdx.x == 0) scores[blockIdx.x] = dot;
}

struct request {
  int candidates[3] = {0, 1, 99};
  float query[4] = {1, 1, 1, 1};
  float scores[3] = {};
};

int main() try {
  if (es::gpu_count() == 0) {
    std::puts("There is no GPU.");
    return 77;
  }
  const std::vector<float> weights = {0, 2, 4, 15, 30, 0, 12, 16};  // 2 rows of dim 4
  const es::table<es::int4, es::table_wise, es::hbm> items(es::matrix("items", weights, 4));

  request* shared = nullptr;
  if (cudaMallocManaged(&shared, sizeof(request)) != cudaSuccess) return 1;
  *shared = {};
  score<<<3, 32>>>(es::device_view<es::int4>(items), shared->candidates, shared->query, shared->scores);
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;
  std::printf("Scores: %g %g %g\n", shared->scores[0], shared->scores[1], shared->scores[2]);
  cudaFree(shared);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
