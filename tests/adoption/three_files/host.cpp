#undef EMBSHARD_SEPARATE_COMPILATION

#include <cstdio>

#include "adoption/three_files/tables.hpp"
#include "embshard/io/collection_file.hpp"
#include "embshard/io/plan_file.hpp"
#include "embshard/io/state_dict.hpp"
#include "embshard/live/live_collection.hpp"
#include "embshard/storage/direct_file.hpp"

namespace es = embshard;

es::matrix_source four_rows() {
  static const float weights[] = {0, 15, 1, 16, 2, 17, 3, 18};
  return es::matrix("items", weights, 2);
}

es::lease on_the_host() { return es::table<es::int4, es::table_wise, es::cpu>(four_rows()); }

void pool_and_print(es::reader reader, es::prefetched batch) {
  float out[2];
  reader.pool(std::move(batch), es::sum, out);
  std::printf("[%g, %g] ", out[0], out[1]);
}
