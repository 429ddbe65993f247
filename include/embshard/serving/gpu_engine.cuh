// Runs lookups on a GPU, for any plan. Rows from host memory and storages cross the bus still encoded.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "embshard/kernel/cuda/reduce.cuh"
#include "embshard/serving/row_fetcher.hpp"
#include "embshard/serving/table.hpp"

namespace embshard {
namespace detail {

/// Everything that a lookup sends to the GPU lies in one pinned packet, which goes up in one copy.
struct packet_layout {
  std::size_t offsets, weights, rows;  ///< In bytes; the references come first.

  packet_layout(std::size_t bands, std::size_t ids, std::size_t bag_count, bool is_weighted)
      : offsets(bands * ids * sizeof(row_ref)),
        weights(offsets + (bag_count + 1) * sizeof(std::uint64_t)),
        rows(round_up(weights + (is_weighted ? ids * sizeof(float) : 0), 32)) {}
};

inline bool is_aligned_for_words(const band& columns) {
  const auto is_multiple = [](const std::byte* start, std::size_t stride, std::size_t step) {
    return (address_of(start) | stride) % step == 0;
  };
  return std::all_of(columns.slices.begin(), columns.slices.end(), [&](const slice& part) {
    const host_rows& rows = part.access.rows;
    const bool has_words = columns.size.params != 0 && columns.size.params % 4 == 0;
    if (part.access.place != shard_place::device) return !has_words || columns.size.codes % 4 == 0;
    return is_multiple(rows.codes, rows.code_stride, 16) &&
           (!has_words || is_multiple(rows.params, rows.param_stride, 4));
  });
}

template <class P>
class gpu_engine final : public engine {
 public:
  gpu_engine(const snapshot& table, int device, const reader_options& options)
      : table_(table),
        stream_(options.stream),
        packet_(options.pinned_memory != nullptr ? options.pinned_memory : pinned_memory()),
        device_packet_(device, options.device_memory),
        device_output_(device, options.device_memory),
        fetcher_(table, shard_place::device, options.memory),
        packet_sent_(device),
        finished_(device) {
    for (const band& columns : table.bands) {
      for (const slice& part : columns.slices) {
        if (part.access.place == shard_place::device && part.access.device != device) {
          fail(errc::unsupported, "it has rows on GPU ", part.access.device, ", but the reader runs on GPU ", device);
        }
      }
    }
    const device_scope scope(device);
    fetcher_.reserve(options.max_ids);
    reserve(packet_layout(table.bands.size(), options.max_ids, options.max_bags, true), options.max_ids,
            options.max_bags * table.dim * sizeof(float));
  }

  std::size_t run(const lookup& request) override {
    const bag_batch& bags = request.bags;
    if (bags.size() == 0) return 0;
    const device_scope scope(device_packet_.device());
    const std::size_t ids = bags.ids().size();
    const bool is_to_host = request.out.space == memory_space::host;
    const std::size_t row_bytes = table_.dim * size_of(request.out.type);
    const packet_layout layout(table_.bands.size(), ids, request.op == reduction::gather ? 0 : bags.size(),
                               !bags.weights().empty());
    reserve(layout, ids, is_to_host ? bags.size() * row_bytes : 0);

    const std::size_t rows_fetched = send_packet(request, layout);
    output_matrix out = request.out;
    if (is_to_host) out = {device_output_.data(), 0, table_.dim, out.type, memory_space::device};
    launch(request, layout, out);
    if (is_to_host) {
      check_cuda(cudaMemcpy2DAsync(request.out.data, request.out.stride * size_of(out.type), out.data, row_bytes,
                                   row_bytes, bags.size(), cudaMemcpyDeviceToHost, stream_),
                 "copy the output");
    }
    finished_.record(stream_);
    if (is_to_host) wait();
    return rows_fetched;
  }

  std::size_t copy(const encoded_lookup& /*request*/) override {
    fail(errc::unsupported, "gather_encoded needs a reader on the CPU");
  }

  void wait() override {
    finished_.wait();
    packet_sent_.wait();
  }

 private:
  void reserve(const packet_layout& layout, std::size_t ids, std::size_t output_bytes) {
    const std::size_t bytes = layout.rows + fetcher_.staging_bytes(ids);
    if (bytes > packet_.size() || bytes > device_packet_.size() || output_bytes > device_output_.size()) wait();
    packet_.reserve(bytes);
    device_packet_.reserve(bytes);
    device_output_.reserve(output_bytes);
  }

  std::size_t send_packet(const lookup& request, const packet_layout& layout) {
    const bag_batch& bags = request.bags;
    packet_sent_.wait();
    const row_fetcher::fetched rows =
        fetcher_.fetch(bags.ids(), request.resolver, reinterpret_cast<row_ref*>(packet_.data()),
                       {&packet_[layout.rows], device_packet_.data() + layout.rows});
    if (request.op != reduction::gather) {
      auto* offsets = reinterpret_cast<std::uint64_t*>(&packet_[layout.offsets]);
      offsets[0] = 0;
      for (std::size_t bag = 0; bag < bags.size(); ++bag) offsets[bag + 1] = offsets[bag] + bags.length(bag);
    }
    if (!bags.weights().empty())
      std::memcpy(&packet_[layout.weights], bags.weights().data(), bags.weights().size_bytes());
    check_cuda(cudaMemcpyAsync(device_packet_.data(), packet_.data(), layout.rows + rows.bytes, cudaMemcpyHostToDevice,
                               stream_),
               "copy a batch to the GPU");
    packet_sent_.record(stream_);
    return rows.rows;
  }

  void launch(const lookup& request, const packet_layout& layout, const output_matrix& out) const {
    const std::byte* packet = device_packet_.data();
    device_job job{};
    job.refs = reinterpret_cast<const row_ref*>(packet);
    job.offsets = reinterpret_cast<const std::uint64_t*>(packet + layout.offsets);
    job.weights = request.bags.weights().empty() ? nullptr : reinterpret_cast<const float*>(packet + layout.weights);
    job.bags = request.bags.size();
    job.op = request.op;
    job.out = out;
    for (const band& columns : table_.bands) {
      job.first_column = static_cast<unsigned>(columns.columns.begin);
      job.columns = static_cast<unsigned>(columns.columns.size());
      launch_reduce<P>(job, is_aligned_for_words(columns), stream_);
      job.refs += request.bags.ids().size();
    }
  }

  const snapshot& table_;
  cudaStream_t stream_;
  buffer<std::byte> packet_;
  device_buffer device_packet_;
  device_buffer device_output_;
  row_fetcher fetcher_;
  cuda_event packet_sent_;
  cuda_event finished_;
};

}  // namespace detail

/// A reader that reduces on `device` wherever the rows are, even if none is on a GPU.
template <class P, class Sharding, class... Tiers>
reader gpu_reader(const table<P, Sharding, Tiers...>& rows, int device, const reader_options& options = {}) {
  return rows.reader_with(
      [&](const detail::snapshot& loaded) { return std::make_unique<detail::gpu_engine<P>>(loaded, device, options); });
}

}  // namespace embshard
