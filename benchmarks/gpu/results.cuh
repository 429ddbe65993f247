// Prints the cases of a GPU benchmark, saves them as CSV, and goes on after one that fails.
#pragma once

#include <cstdio>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <string>

#include "gpu/stopwatch.cuh"

namespace bench {

/// What torch_peer.py needs to run the same work. For a mixture of experts, `bags` are tokens and `bag` is the top-k.
struct work {
  std::string name, precision;
  std::uint64_t rows;
  std::size_t dim, bags, bag;
  std::string output = "fp32";
  std::string tables = {};  ///< "rows:bag" of each table, if there are several.
  double skew = 0;          ///< The exponent of Zipf's law, or 0 for uniform ids.
};

class results {
 public:
  /// From the arguments "RESULTS.csv [--small]".
  results(int count, char** words) : is_small_(count == 3 && std::strcmp(words[2], "--small") == 0) {
    if (count != 2 && !is_small_)
      throw std::runtime_error("give a CSV file, and --small for a rehearsal at tiny sizes");
    cudaDeviceProp card{};
    check_cuda(cudaGetDeviceProperties(&card, es::detail::checked_device(0)), "describe the GPU");
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::printf("%s, compute capability %d.%d\n", card.name, card.major, card.minor);
    file_.open(words[1]);
    file_ << "precision,rows,dim,bags,bag,microseconds,gb_per_second,copy_gb_per_second,case,output,tables,skew"
          << std::endl;
    if (!file_) throw std::runtime_error(std::string("cannot write ") + words[1]);
  }

  [[nodiscard]] bool is_small() const { return is_small_; }
  [[nodiscard]] int exit_status() const { return failures_ == 0 && file_ ? 0 : 1; }

  void attempt(const std::string& name, const action& run) {
    try {
      run();
    } catch (const std::exception& failure) {
      std::printf("FAILED %s: %s\n", name.c_str(), failure.what());
      ++failures_;
    }
  }

  /// `bytes` is the least that the work must read and write.
  void add(const work& done, std::size_t bytes, double microseconds, double copy_speed) {
    const double speed = static_cast<double>(bytes) / microseconds / 1000;
    std::printf("%-22s %-4s dim %4zu %7zu x %3zu %10.1f us %6.0f GB/s %4.0f%% of a copy\n", done.name.c_str(),
                done.precision.c_str(), done.dim, done.bags, done.bag, microseconds, speed, 100 * speed / copy_speed);
    file_ << done.precision << ',' << done.rows << ',' << done.dim << ',' << done.bags << ',' << done.bag << ','
          << microseconds << ',' << speed << ',' << copy_speed << ',' << done.name << ',' << done.output << ','
          << done.tables << ',' << done.skew << std::endl;
  }

  void add(const work& done, std::size_t bytes, const timing& measured) {
    add(done, bytes, measured.microseconds[0], measured.copy_gb_per_second);
  }

 private:
  bool is_small_;
  std::ofstream file_;
  int failures_ = 0;
};

/// Compares as many values as are expected, and then spoils them, so that they cannot pass for a later result.
template <class T>
void expect_same_bits(const device_vector<T>& out, const std::vector<T>& expected) {
  check_cuda(cudaDeviceSynchronize(), "finish a lookup");
  const bool is_same =
      std::memcmp(out.values(expected.size()).data(), expected.data(), expected.size() * sizeof(T)) == 0;
  check_cuda(cudaMemset(out.span().pointer, 0xff, expected.size() * sizeof(T)), "spoil a result");
  check_cuda(cudaDeviceSynchronize(), "spoil a result");
  if (!is_same) throw std::runtime_error("the GPU and the CPU differ");
}

}  // namespace bench
