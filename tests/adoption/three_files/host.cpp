#include "adoption/three_files/tables.hpp"

namespace es = embshard;

es::matrix_source four_rows() {
  static const float weights[] = {0, 15, 1, 16, 2, 17, 3, 18};
  return es::matrix("items", weights, 2);
}

es::lease on_the_host() { return es::table<es::int4, es::table_wise, es::cpu>(four_rows()); }
