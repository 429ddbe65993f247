// The arrays of a BF16 mixture-of-experts layer on GPU 0, and its operations there and on the CPU.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include "embshard/embshard.hpp"
#include "embshard/moe/sorted.cuh"
#include "gpu/workload.cuh"

namespace bench {

class moe_layer {
  using values = mirrored<es::bfloat16>;
  using indices = mirrored<std::int32_t>;
  static constexpr std::size_t experts = 64;

 public:
  /// `rows` is how many it reads and writes for each token.
  struct operation {
    const char* name;
    std::size_t rows;
    std::function<void()> on_gpu;
    std::function<bool()> agrees_with_cpu;
  };

  moe_layer(std::size_t tokens, std::size_t top_k, std::size_t hidden, cudaStream_t stream = nullptr)
      : top_k_(top_k),
        hidden_(hidden),
        x_(generated(tokens * top_k * hidden)),
        grad_x_(x_.host),
        y_(generated(tokens * hidden)),
        weights_(generated(tokens * top_k)),
        grad_weights_(weights_.host),
        rows_(shuffled(tokens * top_k, tokens * top_k)),
        chosen_(shuffled(tokens * top_k, experts)),
        scatter_index_(rows_.host),
        offsets_(std::vector<std::int32_t>(experts + 1)),
        stream_(0, stream),
        device_space_(stream_, std::max(tokens * top_k, experts)) {}

  /// Each is checked after one run, in this order.
  [[nodiscard]] std::vector<operation> operations() {
    const auto x = es::rows_of(x_.device.span(), hidden_), y = es::rows_of(y_.device.span(), hidden_);
    const auto host_x = es::rows_of(x_.host, hidden_), host_y = es::rows_of(y_.host, hidden_);
    const es::device_token_slots slots{rows_.device.span(), top_k_};
    return {{"combine", top_k_ + 1,
             [=, this] { es::combine_async(x, slots, weights_.device.span(), y_.device.span(), stream_); },
             [=, this] { return es::combine(host_x, {rows_.host, top_k_}, weights_.host, y_.host), y_.agrees(); }},
            {"backward", 2 * top_k_ + 1,
             [=, this] {
               es::combine_backward_async(x, slots, weights_.device.span(), y, grad_x_.device.span(),
                                          grad_weights_.device.span(), device_space_);
             },
             [=, this] {
               es::combine_backward(host_x, {rows_.host, top_k_}, weights_.host, host_y, grad_x_.host,
                                    grad_weights_.host, space_);
               return grad_x_.agrees() && grad_weights_.agrees();
             }},
            {"dispatch", top_k_ + 1,
             [=, this] {
               es::dispatch_async(y, {chosen_.device.span(), top_k_}, {experts},
                                  {grad_x_.device.span(), scatter_index_.device.span(), offsets_.device.span()},
                                  device_space_);
             },
             [=, this] {
               es::dispatch(host_y, {chosen_.host, top_k_}, {experts},
                            {grad_x_.host, scatter_index_.host, offsets_.host}, space_);
               return grad_x_.agrees() && scatter_index_.agrees() && offsets_.agrees();
             }},
            {"scatter", 3 * top_k_,
             [=, this] {
               es::scatter_async(x, slots.indices, es::scatter_mode::add, x.rows().count, grad_x_.device.span(),
                                 device_space_);
             },
             [=, this] {
               return es::scatter(host_x, rows_.host, es::scatter_mode::add, x.rows().count, grad_x_.host, space_),
                      grad_x_.agrees();
             }}};
  }

  void wait() { stream_.wait(); }

 private:
  static std::vector<es::bfloat16> generated(std::size_t count) {
    const std::vector<float> distinct = random_values(4099);
    std::vector<es::bfloat16> made(distinct.begin(), distinct.end());
    made.resize(count);
    for (std::size_t i = distinct.size(); i < count; ++i) made[i] = made[i - distinct.size()];
    return made;
  }

  static std::vector<std::int32_t> shuffled(std::size_t count, std::size_t bound) {
    std::vector<std::int32_t> made(count);
    for (std::size_t i = 0; i < count; ++i) made[i] = static_cast<std::int32_t>(i % bound);
    std::shuffle(made.begin(), made.end(), std::mt19937(1));
    return made;
  }

  std::size_t top_k_, hidden_;
  values x_, grad_x_, y_, weights_, grad_weights_;
  indices rows_, chosen_, scatter_index_, offsets_;
  es::checked_stream stream_;
  es::device_workspace device_space_;
  es::workspace space_;
};

}  // namespace bench
