// Many tables in one launch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/engine/gpu_access.cuh"
#include "embshard/detail/engine/gpu_packet.cuh"
#include "embshard/serving/gpu_reader.cuh"

namespace embshard {

/// One input of a model, and the table that it reads. Features may share a table.
struct feature {
  lease table;
  pooling mode = sum;
  device_id_rules rules = {};
};

/// Looks up any number of features on one GPU in a single launch, whatever their widths and shards; in two if some
/// but not all pool by `max`. Their tables have precision `P`, and only rows that the GPU reads in place: on
/// `hbm`, on a peer's, or `pinned`.
///
/// A batch has the same number of bags for each feature, feature after feature. The output is `[bags of a feature,
/// dim()]`, with the features side by side. Use it as a `reader`: from one thread at a time, and keep it while a
/// graph that captured it can run.
template <precision P>
class table_batch {
 public:
  /// Prepares the launches. Throws if there is no feature, or for a table of another precision or with rows that
  /// `device` cannot read.
  table_batch(std::vector<feature> features, int device, const reader_options& options = {})
      : features_(std::move(features)),
        lookups_(device, options.stream, options.device_memory),
        packet_(lookups_, options) {
    if (features_.empty()) detail::fail(errc::invalid_argument, "a table batch needs at least one feature");
    const detail::device_scope scope(device);
    std::vector<detail::segment> sums, maxima, gathers;
    for (feature& input : features_) {
      input.table = lease(detail::replica_for(detail::snapshot_of(input.table), {.device = device}));
      detail::check_precision_of<P>(input.table);
      detail::naming_table(input.table.name(), [&, this] {
        detail::check_takes_device_ids(*detail::snapshot_of(input.table));
        const detail::gpu_access& access = accesses_.emplace_back(*detail::snapshot_of(input.table), device, options);
        if (!access.reads_all() || access.has_cache()) {
          detail::fail(errc::unsupported, "GPU ", device,
                       " does not read all its rows in place, so it needs a reader of its own");
        }
        add_segments(input.mode == max ? maxima : sums, access, true);
        add_segments(gathers, access, false);
      });
      names_.push_back(input.table.name());
      dim_ += input.table.dim();
    }
    const detail::gpu_kernels kernels = detail::gpu_kernels_for<P>();
    lists_.emplace_back(kernels.small_sum, sums, device, options);
    lists_.emplace_back(kernels.large_sum, sums, device, options);
    lists_.emplace_back(kernels.max, maxima, device, options);
    lists_.emplace_back(kernels.gather, gathers, device, options);
    if (options.max_ids != 0) packet_.reserve(layout_for(options.max_bags, options.max_ids, options.max_ids).end);
  }

  table_batch(const table_batch&) = delete;
  table_batch& operator=(const table_batch&) = delete;
  ~table_batch() { lookups_.finished().try_wait(); }

  /// Returns the sum of the features' dims, which is the width of the output.
  [[nodiscard]] std::size_t dim() const { return dim_; }

  /// Pools a batch in device memory. It allocates nothing, waits for nothing, and can be captured in a graph.
  void pool_async(const device_bag_batch& bags, device_output out) {
    detail::check_device_bags(bags, weighing());
    const detail::output_matrix checked = output_for(bags.size, out);
    lookups_.enqueue([&, this] { pool(bags, checked); });
  }

  /// Pools a batch in host memory, which is free again on return. Bad ids show at `wait`. With two such lookups
  /// pending, it waits for the older.
  void pool_async(const bag_batch& bags, device_output out) {
    const bag_batch batch = detail::checked_bags(bags, weighing());
    detail::check_gpu_batch(batch.ids().size(), batch.size());
    const detail::output_matrix checked = output_for(batch.size(), out);
    const detail::packet_layout layout = layout_for(batch.size(), batch.weights().size(), batch.ids().size());
    lookups_.enqueue([&, this] {
      packet_.fill(layout.end, lookups_.stream(), [&, this] { pool(packet_.send_batch(batch, layout), checked); });
    });
  }

  /// Gathers the row of one id in place of each bag, whatever the features' modes.
  void gather_async(device_index_span ids, device_output out) {
    detail::check_gpu_batch(ids.size, ids.size);
    const detail::output_matrix checked = output_for(ids.size, out);
    lookups_.enqueue([&, this] { launch(lists_[of_gathers], device_bag_batch::fixed(ids, 1), checked); });
  }

  /// Waits for the lookups so far, and throws for the first fault in them. Positions count from the start of the batch.
  lookup_result wait() { return lookups_.wait_naming(names_); }

 private:
  enum list_place : std::uint8_t { of_small_sums, of_large_sums, of_maxima, of_gathers };

  /// The segments of one launch, on the device.
  struct segment_list {
    detail::gpu_kernel kernel;
    detail::device_buffer segments, segment_of_unit;
    unsigned units = 0;

    segment_list(const detail::gpu_kernel& chosen, std::vector<detail::segment> listed, int device,
                 const reader_options& options)
        : kernel(chosen), segments(device, options.device_memory), segment_of_unit(device, options.device_memory) {
      if (listed.empty()) return;
      std::vector<unsigned> owners;
      for (unsigned index = 0; index < listed.size(); ++index) {
        listed[index].first_unit = units;
        units += listed[index].lay_out(kernel.lane_columns);
        owners.resize(units, index);
      }
      segments.reserve(listed.size() * sizeof(detail::segment));
      segment_of_unit.reserve(units * sizeof(unsigned));
      detail::upload_and_wait(segments.data(), listed.data(), segments.size(), options.stream);
      detail::upload_and_wait(segment_of_unit.data(), owners.data(), segment_of_unit.size(), options.stream);
    }
  };

  static detail::packet_layout layout_for(std::size_t bags, std::size_t weights, std::size_t ids) {
    return {bags, weights, ids * sizeof(std::int64_t), 0};
  }

  /// For the next feature. Only its first band reports faults.
  void add_segments(std::vector<detail::segment>& segments, const detail::gpu_access& access, bool is_pooled) const {
    const feature& input = features_[names_.size()];
    auto resolver = detail::device_resolver::from(input.rules, input.table.rows(), is_pooled, lookups_.record());
    resolver.table = static_cast<unsigned>(names_.size());
    for (std::size_t band = 0; band < detail::snapshot_of(input.table)->bands.size();
         ++band, resolver.status = nullptr) {
      detail::segment& added = segments.emplace_back(access.segment_of(band, access.finder(band, resolver)));
      added.is_mean = input.mode == mean;
      added.out_column += static_cast<unsigned>(dim_);
      added.feature = resolver.table;
    }
  }

  /// The reduction whose rule on weights applies.
  [[nodiscard]] detail::reduction weighing() const {
    return lists_[of_maxima].units != 0 ? detail::reduction::max : detail::reduction::sum;
  }

  [[nodiscard]] detail::output_matrix output_for(std::size_t bags, device_output out) const {
    if (bags % features_.size() != 0) {
      detail::fail(errc::size_mismatch, bags, " bags are not the same number for each of ", features_.size(),
                   " features");
    }
    return detail::checked_output(out.matrix(), bags / features_.size(), dim_);
  }

  void pool(const device_bag_batch& bags, const detail::output_matrix& out) const {
    const bool is_small = detail::is_small_sum(lists_[of_small_sums].units, bags.size / features_.size());
    launch(lists_[is_small ? of_small_sums : of_large_sums], bags, out);
    launch(lists_[of_maxima], bags, out);
  }

  void launch(const segment_list& list, const device_bag_batch& bags, const detail::output_matrix& out) const {
    list.kernel.launch({.bags = bags,
                        .out = out,
                        .segments = reinterpret_cast<const detail::segment*>(list.segments.data()),
                        .segment_of_unit = reinterpret_cast<const unsigned*>(list.segment_of_unit.data()),
                        .feature_bags = static_cast<unsigned>(bags.size / features_.size()),
                        .units = list.units},
                       lookups_.stream());
  }

  std::vector<feature> features_;
  std::vector<std::string> names_;
  std::size_t dim_ = 0;
  checked_stream lookups_;
  std::deque<detail::gpu_access> accesses_;
  std::deque<segment_list> lists_;  ///< By `list_place`.
  detail::gpu_packet packet_;
};

}  // namespace embshard
