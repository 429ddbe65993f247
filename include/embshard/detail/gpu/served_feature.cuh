// A feature as the engine of a GPU keeps it, and its part in one call.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/gpu/feature_rules.cuh"
#include "embshard/detail/gpu/routes.cuh"

namespace embshard::detail {

struct served_feature {
  gpu_source source;
  const snapshot& table;
  const table_access& access;
  unsigned number;  ///< In the engine, and so among the counts of its status.
  std::size_t precision;
  std::size_t first_patch;  ///< Of a live table.
  feature_rules rules;
  const row_fetcher* prefetched = nullptr;  ///< For the batch under way.
  row_fetcher fetcher;

  /// `given` are the reader's options, and `options` have its accounts for resources.
  served_feature(gpu_source from, const table_access& reached, unsigned its_number, std::size_t its_precision,
                 std::size_t its_patch, const reader_options& given, const reader_options& options,
                 read_context& context)
      : source(std::move(from)),
        table(*source.open->table),
        access(reached),
        number(its_number),
        precision(its_precision),
        first_patch(its_patch),
        rules(source, given, options.device_memory),
        fetcher(
            table,
            [&, this](const band& columns, const slice& part) {
              return gpu_route(table, access, columns, part, prefetched, context, options);
            },
            context, source.open->meter.tiers(), true) {}

  /// The kernel keeps one count of misses, so the first cached tier gets all.
  [[nodiscard]] lookup_result enter(const device_counts& counts) const {
    const lookup_result found{counts.bad_ids, counts.cache_misses, counts.missing};
    lookup_meter& meter = source.open->meter;
    meter.count_found(found);
    std::size_t misses = meter.tiers() != nullptr ? counts.cache_misses : 0;
    for (const band& columns : table.bands) {
      for (const slice& part : columns.slices) {
        if (misses == 0 || access.cache_of(part) == nullptr) continue;
        meter.tiers()[part.tier].bytes_copied += misses * columns.size.total();
        meter.tiers()[part.tier].misses += std::exchange(misses, 0);
      }
    }
    if (counts.ids != 0) meter.count_ids(counts.ids), meter.count_hits();
    return found;
  }
};

struct gpu_task {
  gpu_request* request;
  served_feature* served;
  // If its positions get references:
  std::size_t first_ref = 0;     ///< That of its first position,
  std::size_t band_step = 0;     ///< and this much later for each band.
  std::size_t first_number = 0;  ///< If the host turns its ids into row numbers.

  [[nodiscard]] std::size_t bands() const { return served->table.bands.size(); }
  [[nodiscard]] std::size_t ids() const { return request->range.ids(); }
  [[nodiscard]] bool is_gather() const { return request->op == reduction::gather; }
  [[nodiscard]] index_span ids_in(const bag_batch& bags) const {
    return bags.ids().subspan(request->range.begin.position, ids());
  }

  /// Of an array that starts at `refs`: what the batch's position 0 would have.
  template <class T>
  [[nodiscard]] T* from_position_zero(T* array, std::size_t first) const {
    return bit_cast<T*>(address_of(array + first) - request->range.begin.position * sizeof(T));
  }

  /// Rises with the length of its bags, and changes only when they double.
  [[nodiscard]] int urgency() const {
    return is_gather() ? 0 : static_cast<int>(std::bit_width(ids() / std::max<std::size_t>(request->range.bags(), 1)));
  }

  /// All of a segment but the way to its rows. `out` is the output that the request's is a part of.
  [[nodiscard]] segment segment_of(std::size_t band_index, device_resolver resolver, std::size_t samples,
                                   const output_matrix& out) const {
    resolver.table = served->number;
    if (band_index != 0) resolver.status = nullptr;  // The first band reports for all.
    segment made = served->access.segment_of(band_index, resolver);
    const bag_range& range = request->range;
    made.op = request->op;
    made.key = static_cast<unsigned>(request->key);
    made.first_bag = by_samples::of(range.begin.bag, samples);
    made.bags = by_samples::of(range.bags(), samples);
    made.is_shared = request->is_shared;
    made.results = made.is_shared ? by_samples{0, 1} : by_samples::of(request->rows, samples);
    made.is_sequence = request->is_sequence;
    made.out_offset = static_cast<std::size_t>(request->out.data - out.data) / size_of(out.type) + made.first_column;
    made.out_stride = request->out.stride;
    made.counts_ids = request->counts_ids && resolver.status != nullptr;
    if (is_gather()) {
      made.first_position = by_samples::of(range.begin.position, samples);
    } else {
      made.is_weighted = request->is_weighted;
      served->rules.weigh(made);
    }
    return made;
  }
};

/// Gives tasks their places in an array of references.
class ref_placer {
 public:
  void reserve(std::size_t keys) { layers_of_key_.reserve(keys); }

  /// Returns how many it takes. With `room`, the pooled tasks may have any positions below that, as long as those of
  /// different keys do not overlap: they then share layers of that size.
  template <class Wanted>
  std::size_t place(std::span<gpu_task> tasks, std::size_t room, Wanted is_wanted) {
    const auto floats = [&](const gpu_task& task) { return room != 0 && !task.request->is_sequence; };
    std::size_t fixed = 0, layers = 0;
    for (gpu_task& task : tasks) {
      if (!is_wanted(task) || floats(task)) continue;
      task.band_step = task.ids();
      task.first_ref = std::exchange(fixed, fixed + task.bands() * task.ids());
    }
    layers_of_key_.clear();
    for (gpu_task& task : tasks) {
      if (!is_wanted(task) || !floats(task)) continue;
      layers_of_key_.resize(std::max(layers_of_key_.size(), task.request->key + 1));
      std::size_t& used = layers_of_key_[task.request->key];
      task.band_step = room;
      task.first_ref = fixed + used * room + task.request->range.begin.position;
      layers = std::max(layers, used += task.bands());
    }
    return fixed + layers * room;
  }

 private:
  std::vector<std::size_t> layers_of_key_;
};

}  // namespace embshard::detail
