#include "adoption/three_files/tables.hpp"
#include "embshard/cuda.cuh"

namespace es = embshard;

es::lease on_a_gpu() {
  const double share = es::gpu_count() > 0 ? 1 : 0;
  return es::table<es::int4, es::row_wise, es::hbm, es::cpu>(four_rows(), es::row_wise::by_share(share, 1));
}
