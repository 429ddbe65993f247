// Runs lookups on a GPU, for any plan. Rows from host memory and storages cross the bus still encoded.
#pragma once

#include <cstddef>
#include <new>
#include <optional>
#include <utility>

#include "embshard/detail/cuda/reduce.cuh"
#include "embshard/detail/engine/gpu_resolver.cuh"

namespace embshard::detail {

inline reader_options tracking_gpu_memory(reader_options options, memory_accounts& accounts) {
  options.pinned_memory = accounts.host(pinned_memory_of(options), memory_role::scratch, memory_kind::pinned);
  options.device_memory = accounts.device(or_cuda_memory(options.device_memory), options.device, memory_role::scratch);
  return options;
}

class gpu_engine final : public engine {
 public:
  gpu_engine(const snapshot& table, const gpu_kernel& kernel, const reader_options& options,
             const reader_context& reader)
      : table_(table),
        reader_(reader),
        kernel_(kernel),
        lookups_(options.device, options.stream, options.device_memory),
        access_(table, options.device, options),
        resolver_(table, access_, lookups_, options, reader),
        output_(options.device, options.device_memory) {
    output_.reserve(options.max_bags * table.dim * sizeof(float));
  }

  ~gpu_engine() override { lookups_.finished().try_wait(); }

  lookup_result run(const lookup& request, const fetch_terms& terms) override {
    if (request.bags.size() == 0) return {};
    const auto reduce_into = [&, this](const output_matrix& out) {
      return resolver_.from_host(request.bags, request.resolver, terms,
                                 [&, this](const ready_bags& ready) { reduce(ready, request.op, out); });
    };
    if (request.out.space == memory_space::device) {
      lookup_result result;
      lookups_.enqueue([&] { result = reduce_into(request.out); });
      return result;
    }
    const std::size_t row_bytes = table_.dim * size_of(request.out.type);
    return to_host(request.bags.size() * row_bytes, [&, this] {
      const lookup_result fetched =
          reduce_into({output_.data(), 0, table_.dim, request.out.type, memory_space::device});
      download(request.out.data, request.out.stride * size_of(request.out.type), output_.data(), row_bytes,
               request.bags.size());
      return fetched;
    });
  }

  lookup_result copy(const encoded_lookup& request, const fetch_terms& terms) override {
    const std::size_t ids = request.ids.size();
    if (ids == 0) return {};
    const row_size size = table_.format.size(table_.dim);
    const row_geometry geometry({params_place::apart}, size, ids);
    return to_host(geometry.bytes(), [&, this] {
      const row_slots out = geometry.slots(output_.data());
      const lookup_result fetched = resolver_.from_host(bag_batch::fixed(request.ids, 1), request.resolver, terms,
                                                        [&, this](const ready_bags& ready) { copy_rows(ready, out); });
      download(request.out.codes, request.out.code_stride, out.codes, size.codes, ids);
      if (size.params != 0) download(request.out.params, request.out.param_stride, out.params, size.params, ids);
      return fetched;
    });
  }

  void run_on_device(const device_lookup& request) override {
    check_takes_device_ids(table_);
    if (table_.is_live && is_capturing(lookups_.stream())) {
      fail(errc::unsupported,
           "a graph of this lookup would not see updates; call fetch before each launch, and capture decode_async");
    }
    const auto resolver =
        device_resolver::from(request.rules, table_.rows, request.op != reduction::gather, lookups_.record());
    if (request.bags.size == 0) return;
    lookups_.enqueue([&, this] {
      add_to(since_wait_, resolver_.from_device(request.bags, resolver, [&, this](const ready_bags& ready) {
        reduce(ready, request.op, request.out);
      }));
    });
  }

  lookup_result fetch(const bag_batch& bags, const id_resolver& resolver, cuda_stream stream) override {
    const device_scope scope(lookups_.device());
    return resolver_.fetch(bags, resolver, stream);
  }

  void decode(reduction op, const output_matrix& out) override {
    const device_bag_batch bags = resolver_.fetched_bags(op);
    const output_matrix checked = checked_output(out, bags.size, table_.dim);
    lookups_.enqueue([&, this] {
      resolver_.from_fetched(bags, op, [&, this](const ready_bags& ready) { reduce(ready, op, checked); });
    });
  }

  lookup_result warm(index_span ids, const id_resolver& resolver) override {
    const warming_scope warming(resolver_.context());
    lookup_result result;
    lookups_.enqueue([&, this] {
      result = resolver_.from_host(bag_batch::fixed(ids, 1), resolver, {miss_rules{}}, [](const ready_bags&) {});
    });
    return result;
  }

  [[nodiscard]] std::optional<read_path> path() const override { return resolver_.context().state.path; }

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

  void cancel() noexcept override { resolver_.drop_fetched(); }
  [[nodiscard]] bool is_captured() const override { return resolver_.is_captured(); }

  void finish_work() const noexcept override {
    const device_scope scope(lookups_.device(), std::nothrow);
    resolver_.fetched().try_wait();
    lookups_.finished().try_wait();
  }

 private:
  /// The kernel keeps one count, so the first cached tier gets all.
  void count_cache_misses(std::size_t misses) const {
    tier_counters* tiers = reader_.meter.tiers();
    for (const band& columns : table_.bands) {
      for (const slice& part : columns.slices) {
        if (tiers == nullptr || access_.cache_of(part) == nullptr) continue;
        tiers[part.tier].misses += misses;
        tiers[part.tier].bytes_copied += misses * columns.size.total();
        return;
      }
    }
  }

  void reduce(const ready_bags& ready, reduction op, const output_matrix& out) const {
    kernel_.launch_one(access_.segment_of(ready.band, ready.rows), ready.batch, op, out, lookups_.stream(),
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
  const reader_context& reader_;
  gpu_kernel kernel_;
  checked_stream lookups_;
  gpu_access access_;
  gpu_resolver resolver_;
  device_buffer output_;
  lookup_result since_wait_;
};

}  // namespace embshard::detail
