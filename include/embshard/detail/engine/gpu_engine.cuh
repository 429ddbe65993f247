// Runs lookups on a GPU, for any plan. Rows from host memory and storages cross the bus still encoded.
#pragma once

#include <cstddef>
#include <new>
#include <utility>

#include "embshard/detail/cuda/kernels.cuh"
#include "embshard/detail/engine/gpu_resolver.cuh"
#include "embshard/detail/memory/memory_accounts.hpp"

namespace embshard::detail {

class gpu_engine final : public gpu_backend {
 public:
  gpu_engine(const snapshot& table, const gpu_kernels& kernels, const reader_options& options, read_context& queue,
             tier_counters* tiers)
      : table_(table),
        tiers_(tiers),
        accounts_(table.ledger, table.name),
        options_(tracking_memory(options)),
        kernels_(kernels),
        lookups_(options_.device, options_.stream, options_.device_memory),
        access_(table, options_.device, options_),
        resolver_(table, access_, lookups_, options_, queue, tiers),
        output_(options_.device, options_.device_memory) {
    output_.reserve(options.max_bags * table.dim * sizeof(float));
  }

  ~gpu_engine() override { lookups_.finished().try_wait(); }

  lookup_result run(const bag_batch& bags, reduction op, const output_matrix& out, const fetch_terms& terms) override {
    if (bags.size() == 0) return {};
    const auto reduce_into = [&, this](const output_matrix& into) {
      return resolver_.from_host(bags, terms, [&, this](const ready_bags& ready) { reduce(ready, op, into); });
    };
    if (out.space == memory_space::device) {
      lookup_result result;
      lookups_.enqueue([&] { result = reduce_into(out); });
      return result;
    }
    const std::size_t row_bytes = table_.dim * size_of(out.type);
    return to_host(bags.size() * row_bytes, [&, this] {
      const lookup_result fetched = reduce_into({output_.data(), 0, table_.dim, out.type, memory_space::device});
      download(out.data, out.stride * size_of(out.type), output_.data(), row_bytes, bags.size());
      return fetched;
    });
  }

  lookup_result copy(index_span ids, const row_slots& into, const fetch_terms& terms) override {
    if (ids.size() == 0) return {};
    const row_size size = table_.format.size(table_.dim);
    const row_geometry geometry({params_place::apart}, size, ids.size());
    return to_host(geometry.bytes(), [&, this] {
      const row_slots out = geometry.slots(output_.data());
      const lookup_result fetched = resolver_.from_host(bag_batch::fixed(ids, 1), terms,
                                                        [&, this](const ready_bags& ready) { copy_rows(ready, out); });
      download(into.codes, into.code_stride, out.codes, size.codes, ids.size());
      if (size.params != 0) download(into.params, into.param_stride, out.params, size.params, ids.size());
      return fetched;
    });
  }

  void run_on_device(const device_lookup& request, const table_changes* updated) override {
    check_takes_device_ids(table_);
    if (table_.is_live && is_capturing(lookups_.stream())) {
      fail(errc::unsupported,
           "a graph of this lookup would not see updates; call fetch before each launch, and capture decode_async");
    }
    const auto resolver =
        device_resolver::from(request.rules, table_.rows, request.op != reduction::gather, lookups_.record());
    if (request.bags.size == 0) return;
    lookups_.enqueue([&, this] {
      add_to(since_wait_, resolver_.from_device(request.bags, resolver, updated, [&, this](const ready_bags& ready) {
        reduce(ready, request.op, request.out);
      }));
    });
  }

  lookup_result fetch(const bag_batch& bags, const fetch_terms& terms, cuda_stream stream) override {
    const device_scope scope(lookups_.device());
    return resolver_.fetch(bags, terms, stream);
  }

  void decode(reduction op, const output_matrix& out) override {
    const device_bag_batch bags = resolver_.fetched_bags(op);
    const output_matrix checked = checked_output(out, bags.size, table_.dim);
    lookups_.enqueue([&, this] {
      resolver_.from_fetched(bags, op, [&, this](const ready_bags& ready) { reduce(ready, op, checked); });
    });
  }

  lookup_result warm(index_span ids, const fetch_terms& terms) override {
    const warming_scope warming(resolver_.context());
    lookup_result result;
    lookups_.enqueue(
        [&, this] { result = resolver_.from_host(bag_batch::fixed(ids, 1), terms, [](const ready_bags&) {}); });
    return result;
  }

  void upload(const std::byte* rows, std::size_t count, const output_matrix& out) override {
    const std::size_t row_bytes = table_.dim * size_of(out.type);
    lookups_.enqueue([&, this] {
      check_cuda(cudaMemcpy2DAsync(out.data, out.stride * size_of(out.type), rows, row_bytes, row_bytes, count,
                                   cudaMemcpyHostToDevice, lookups_.stream()),
                 "send the output");
    });
    lookups_.finished().wait();
  }

  lookup_result wait() override {
    lookup_result result = std::exchange(since_wait_, {});
    const lookup_result found = lookups_.wait();
    count_cache_misses(found.rows_fetched);
    add_to(result, found);
    return result;
  }

  void drop_fetched() noexcept override { resolver_.drop_fetched(); }
  [[nodiscard]] bool is_captured() const override { return resolver_.is_captured(); }

  void finish_work() const noexcept override {
    const device_scope scope(lookups_.device(), std::nothrow);
    resolver_.fetched().try_wait();
    lookups_.finished().try_wait();
  }

 private:
  reader_options tracking_memory(reader_options options) {
    options.memory = accounts_.host(options.memory, memory_role::scratch);
    options.pinned_memory = accounts_.host(pinned_memory_of(options), memory_role::scratch, memory_kind::pinned);
    options.device_memory =
        accounts_.device(or_cuda_memory(options.device_memory), options.device, memory_role::scratch);
    return options;
  }

  /// The kernel keeps one count, so the first cached tier gets all.
  void count_cache_misses(std::size_t misses) const {
    for (const band& columns : table_.bands) {
      for (const slice& part : columns.slices) {
        if (tiers_ == nullptr || access_.cache_of(part) == nullptr) continue;
        tiers_[part.tier].misses += misses;
        tiers_[part.tier].bytes_copied += misses * columns.size.total();
        return;
      }
    }
  }

  void reduce(const ready_bags& ready, reduction op, const output_matrix& out) const {
    kernels_.launch_one(access_.segment_of(ready.band, ready.rows), ready.batch, op, out, lookups_.stream(),
                        ready.bags.begin, ready.bags.size());
  }

  void copy_rows(const ready_bags& ready, row_slots out) const {
    const band& columns = table_.bands[ready.band];
    out.codes += table_.format.code_bytes(columns.columns.begin);
    for_each_item<cuda_tuning::warp_lanes>(
        ready.bags.size(), lookups_.stream(),
        copy_positions{ready.rows, ready.batch.ids, columns.size, out, ready.bags.begin});
  }

  /// Runs `work`, which fills `bytes` of the output buffer and downloads them, and waits.
  template <class Work>
  lookup_result to_host(std::size_t bytes, Work work) {
    if (bytes > output_.size()) lookups_.finished().wait();
    output_.reserve(bytes);
    lookups_.enqueue([&, this] { add_to(since_wait_, work()); });
    return wait();
  }

  void download(std::byte* to, std::size_t stride, const std::byte* from, std::size_t row_bytes,
                std::size_t rows) const {
    check_cuda(stride == row_bytes
                   ? cudaMemcpyAsync(to, from, rows * row_bytes, cudaMemcpyDeviceToHost, lookups_.stream())
                   : cudaMemcpy2DAsync(to, stride, from, row_bytes, row_bytes, rows, cudaMemcpyDeviceToHost,
                                       lookups_.stream()),
               "copy the output");
  }

  const snapshot& table_;
  tier_counters* tiers_;
  memory_accounts accounts_;
  reader_options options_;
  gpu_kernels kernels_;
  checked_stream lookups_;
  gpu_access access_;
  gpu_resolver resolver_;
  device_buffer output_;
  lookup_result since_wait_;
};

}  // namespace embshard::detail
