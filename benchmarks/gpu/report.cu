// Checks the CUDA kernels against the CPU, and times them beside a device-to-device copy.
// Usage: gpu_report RESULTS.csv [--small]
#include <cstdio>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <string>

#include "gpu/moe_layer.cuh"
#include "support/timing.hpp"

namespace bench {
namespace {

using es::detail::check_cuda;

struct scale {
  std::size_t table_bytes, batch_ids, tokens;
  int rounds;
};

class event_timer {
 public:
  event_timer() {
    for (cudaEvent_t& event : events_) check_cuda(cudaEventCreate(&event), "create an event");
  }

  event_timer(const event_timer&) = delete;
  event_timer& operator=(const event_timer&) = delete;
  ~event_timer() {
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  /// Of the work that `enqueue` puts on the default stream.
  [[nodiscard]] double microseconds_of(const action& enqueue) const {
    check_cuda(cudaEventRecord(events_[0]), "record an event");
    enqueue();
    check_cuda(cudaEventRecord(events_[1]), "record an event");
    check_cuda(cudaEventSynchronize(events_[1]), "finish a run");
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, events_[0], events_[1]), "read a time");
    return 1000.0 * milliseconds;
  }

 private:
  cudaEvent_t events_[2] = {};
};

void copy_half(const device_vector<std::byte>& bytes) {
  const es::device_span<std::byte> all = bytes.span();
  check_cuda(cudaMemcpyAsync(all.pointer, all.pointer + all.count / 2, all.count / 2, cudaMemcpyDeviceToDevice),
             "copy");
}

template <class P>
void measure(const scale& size, std::size_t dim, std::ostream& results) {
  const es::matrix_source source = generated_rows<P>(size.table_bytes, dim);
  es::reader on_gpu = gpu_table<P>(source).reader();
  es::reader on_cpu = es::table<P, es::table_wise, es::cpu>(source).reader();
  const device_vector<std::byte> copied(size.table_bytes);
  const std::size_t half = size.table_bytes / 2;
  for (const std::size_t bag : {1U, 32U}) {
    const std::size_t bags = size.batch_ids / (bag == 1 ? 8 : bag);
    uniform_batch batch(source.rows, bags, bag);
    const device_vector<float> out(bags * dim);
    const auto look_up = [&] {
      bag == 1 ? on_gpu.gather_async(batch.on_device().ids, out.span())
               : on_gpu.pool_async(batch.on_device(), es::sum, out.span());
    };
    look_up();
    on_gpu.wait();
    std::vector<float> expected(bags * dim);
    bag == 1 ? on_cpu.gather(batch.on_host().ids(), expected) : on_cpu.pool(batch.on_host(), es::sum, expected);
    if (std::memcmp(out.values().data(), expected.data(), expected.size() * sizeof(float)) != 0) {
      throw std::runtime_error("the GPU and the CPU differ on " + P::name() + " at dim " + std::to_string(dim));
    }

    const event_timer timer;
    std::vector<double> lookups, copies;
    for (int round = 0; round < size.rounds; ++round) {
      batch.redraw();
      copies.push_back(timer.microseconds_of([&] { copy_half(copied); }));
      lookups.push_back(timer.microseconds_of(look_up));
    }
    const auto moved = static_cast<double>(bags * (bag * (es::encoded_bytes<P>(1, dim) + 8) + dim * sizeof(float)));
    const double speed = moved / median(lookups) / 1000;
    const double copy_speed = static_cast<double>(2 * half) / median(copies) / 1000;
    std::printf("%-4s dim %3zu bag %2zu  same bits  %9.1f us %7.0f GB/s  %3.0f%% of a copy's %.0f GB/s\n",
                P::name().c_str(), dim, bag, median(lookups), speed, 100 * speed / copy_speed, copy_speed);
    results << P::name() << ',' << source.rows << ',' << dim << ',' << bags << ',' << bag << ',' << median(lookups)
            << ',' << speed << ',' << copy_speed << '\n';
  }
}

/// Beside a copy that moves as many bytes.
void measure_moe(const scale& size, const char* model, std::size_t top_k, std::size_t hidden, std::size_t tokens) {
  moe_layer layer(tokens, top_k, hidden);
  for (const moe_layer::operation& operation : layer.operations()) {
    operation.on_gpu();
    layer.wait();
    if (!operation.agrees_with_cpu())
      throw std::runtime_error(std::string("the GPU and the CPU differ on ") + operation.name);
  }
  for (const moe_layer::operation& operation : layer.operations()) {
    const std::size_t half = operation.rows * tokens * hidden;
    const device_vector<std::byte> copied(2 * half);
    const event_timer timer;
    std::vector<double> own, copies;
    for (int round = 0; round < size.rounds; ++round) {
      copies.push_back(timer.microseconds_of([&] { copy_half(copied); }));
      own.push_back(timer.microseconds_of(operation.on_gpu));
    }
    std::printf("%-11s %4zu tokens %-8s  same bits  %9.1f us  %5.2f times a copy's\n", model, tokens, operation.name,
                median(own), median(own) / median(copies));
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const bool is_small = argc == 3 && std::strcmp(argv[2], "--small") == 0;
  if (argc != 2 && !is_small)
    throw std::runtime_error("the only option is --small, which checks without filling the GPU");
  const bench::scale size = is_small ? bench::scale{1 << 18, 1024, 2, 1} : bench::scale{1 << 30, 1 << 21, 4096, 21};
  cudaDeviceProp card{};
  bench::check_cuda(cudaGetDeviceProperties(&card, embshard::detail::checked_device(0)), "describe the GPU");
  std::printf("%s, compute capability %d.%d\n", card.name, card.major, card.minor);

  std::ofstream results(argv[1]);
  results << "precision,rows,dim,bags,bag,microseconds,gb_per_second,copy_gb_per_second\n";
  for (const char* precision : {"int4", "int8", "bf16", "fp16", "fp32"}) {
    for (const std::size_t dim : {64U, 128U, 256U}) {
      embshard::with_precision(precision, [&]<class P>(P /*precision*/) { bench::measure<P>(size, dim, results); });
    }
  }
  for (const std::size_t tokens : {std::size_t{1}, size.tokens}) {
    bench::measure_moe(size, "DeepSeek-V3", 8, 7168, tokens);
    bench::measure_moe(size, "Mixtral", 2, 4096, tokens);
    bench::measure_moe(size, "Qwen3", 8, 2048, tokens);
  }
  if (!results.flush()) throw std::runtime_error(std::string("cannot write ") + argv[1]);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "gpu_report: %s\n", failure.what());
  return 1;
}
