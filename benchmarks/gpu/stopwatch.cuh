// Times work on GPU 0, in turns with a device-to-device copy.
#pragma once

#include <functional>
#include <vector>

#include "gpu/workload.cuh"
#include "support/timing.hpp"

namespace bench {

using es::detail::check_cuda;

/// Work that was captured once, so that replaying it leaves the host's part out.
class graph {
 public:
  graph(cudaStream_t stream, const action& enqueue) : stream_(stream) {
    cudaGraph_t captured = nullptr;
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
    try {
      enqueue();
    } catch (...) {
      cudaStreamEndCapture(stream, &captured);
      throw;
    }
    check_cuda(cudaStreamEndCapture(stream, &captured), "end a capture");
    const cudaError_t status = cudaGraphInstantiate(&ready_, captured, 0);
    cudaGraphDestroy(captured);
    check_cuda(status, "instantiate a graph");
  }

  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;
  ~graph() { cudaGraphExecDestroy(ready_); }

  void launch() const { check_cuda(cudaGraphLaunch(ready_, stream_), "launch a graph"); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t ready_ = nullptr;
};

struct timing {
  std::vector<double> microseconds;  ///< The median of each contender.
  double copy_gb_per_second;         ///< Counting the bytes read and the bytes written.
};

class stopwatch {
 public:
  stopwatch(std::size_t copied_bytes, int rounds) : copied_(2 * copied_bytes), rounds_(rounds) {
    check_cuda(cudaMemsetAsync(copied_.span().pointer, 0, 2 * copied_bytes, stream()), "write zeros");
    for (cudaEvent_t& event : events_) check_cuda(cudaEventCreate(&event), "create an event");
  }

  stopwatch(const stopwatch&) = delete;
  stopwatch& operator=(const stopwatch&) = delete;
  ~stopwatch() {
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

  /// A copy runs just before each contender. It empties the L2 cache, and keeps the GPU busy while the host launches.
  /// A contender that `needs_host` starts on an idle GPU instead, so that its time includes the host's part.
  [[nodiscard]] timing race(const std::vector<action>& contenders, bool needs_host = false) const {
    const es::device_span<std::byte> all = copied_.span();
    std::vector<std::vector<double>> times(contenders.size());
    std::vector<double> copies;
    for (int round = 0; round < rounds_; ++round) {
      for (std::size_t index = 0; index < contenders.size(); ++index) {
        record(0);
        check_cuda(cudaMemcpyAsync(all.pointer, all.pointer + all.count / 2, all.count / 2, cudaMemcpyDeviceToDevice,
                                   stream()),
                   "copy");
        record(1);
        if (needs_host) check_cuda(cudaEventSynchronize(events_[1]), "finish a copy");
        contenders[index]();
        record(2);
        check_cuda(cudaEventSynchronize(events_[2]), "finish a run");
        copies.push_back(microseconds_after(0));
        times[index].push_back(microseconds_after(1));
      }
    }
    timing result{std::vector<double>(times.size()), static_cast<double>(all.count) / median(copies) / 1000};
    std::transform(times.begin(), times.end(), result.microseconds.begin(), median);
    return result;
  }

  /// The time of one call, from a graph of `calls` of them.
  [[nodiscard]] timing replay(std::size_t calls, const std::function<void(std::size_t call)>& enqueue) const {
    const graph captured(stream(), [&] {
      for (std::size_t call = 0; call < calls; ++call) enqueue(call);
    });
    timing result = race({[&] { captured.launch(); }});
    result.microseconds[0] /= static_cast<double>(calls);
    return result;
  }

 private:
  void record(std::size_t event) const { check_cuda(cudaEventRecord(events_[event], stream()), "record an event"); }

  [[nodiscard]] double microseconds_after(std::size_t event) const {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, events_[event], events_[event + 1]), "read a time");
    return 1000.0 * milliseconds;
  }

  es::detail::owned_stream stream_{0};
  device_vector<std::byte> copied_;
  cudaEvent_t events_[3] = {};
  int rounds_;
};

}  // namespace bench
