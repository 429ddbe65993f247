// One table over all the ranks of a job, each of which looks up a batch of its own: mpirun -n 2 mpi_ranks
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "embshard/distributed/mpi_collection.hpp"
#include "embshard/embshard.hpp"

namespace es = embshard;

namespace {

void serve(int rank, int ranks) {
  // Each rank reads only its own rows of the source, which in earnest is a checkpoint.
  std::vector<float> weights(2000);
  std::iota(weights.begin(), weights.end(), 0.0F);
  es::places<es::cpu> where;
  for (int host = 0; host < ranks; ++host) where.add<es::cpu>({}, static_cast<std::size_t>(host));
  es::mpi_collection<es::fp32> model(MPI_COMM_WORLD,
                                     {{.source = es::matrix("items", weights, 2), .sharding = es::row_wise()}}, where);

  const std::vector<std::string> keys = {"items"};
  const std::vector<int> ids = {rank, 999}, lengths = {2};
  std::vector<float> out(2);
  model.pool({keys, ids, lengths}, out);
  std::printf("Rank %d of %d: [%g, %g]\n", rank, ranks, out[0], out[1]);
}

}  // namespace

int main(int count, char** words) {
  int rank = 0, ranks = 0;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    serve(rank, ranks);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
