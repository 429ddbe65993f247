// The ranks that a test runs on. None may leave a test early, or the others would wait for it.
#pragma once

#include "embshard/distributed/mpi_collection.hpp"
#include "embshard/embshard.hpp"
#include "support/numbered_rows.hpp"
#include "support/paced_storage.hpp"

namespace testing {

using paced = es::ssd<paced_storage>;
using rank_places = es::places<es::cpu, paced>;

struct world {
  std::size_t rank = ask(MPI_Comm_rank), ranks = ask(MPI_Comm_size);
  pace script;
  std::vector<std::string> keys = {"t"};

  static std::size_t ask(int (*question)(MPI_Comm, int*)) {
    int value = 0;
    question(MPI_COMM_WORLD, &value);
    return static_cast<std::size_t>(value);
  }

  rank_places a_drive_each() {
    rank_places where;
    for (std::size_t host = 0; host < ranks; ++host) where.add<paced>({&script}, host);
    return where;
  }

  [[nodiscard]] es::table_config ten_rows_each() const {
    return {numbered{2}.source(10 * ranks), {}, {}, es::row_wise()};
  }
};

}  // namespace testing
