// The definitions for table_batch.cuh.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/engine/model_reader.hpp"
#include "embshard/serving/table_batch.cuh"

namespace embshard::detail {

struct batched_tables::state {
  model_reader reader;
  std::vector<device_id_rules> rules = {};
  std::vector<gpu_request> requests = {};
  std::size_t dim = 0;
  reduction weighing = reduction::sum;  ///< The reduction whose rule on weights applies.

  /// `on_host` is null for a batch `on_device`.
  void run(const bag_batch* on_host, const device_bag_batch& on_device, bool is_pooled, const output_matrix& out) {
    open_model& model = reader.own().model();
    const auto as_feature = [&](std::size_t i, function_ref<void()> work) { naming_table(model[i].table->name, work); };
    gpu_call call{.requests = requests, .as_feature = as_feature, .on_host = on_host, .on_device = {on_device}};
    if (call.bags() % model.size() != 0)
      fail(errc::size_mismatch, call.bags(), " bags are not the same number for each of ", model.size(), " features");
    call.samples = call.bags() / model.size();
    call.pooled = checked_output(out, call.samples, dim);
    if (call.samples == 0) return;
    const bool is_weighted = on_host != nullptr ? !on_host->weights().empty() : on_device.weights.count != 0;
    const bool counts_on_gpu = model.options().reader.stats != nullptr && on_host == nullptr && on_device.bag_size == 0;
    bag_cursor start;
    output_matrix own = call.pooled;
    for (std::size_t i = 0; i < model.size(); own.data = own.at(0, model[i++].table->dim)) {
      bag_cursor end{start.bag + call.samples, start.position + call.samples * on_device.bag_size};
      for (std::size_t bag = start.bag; on_host != nullptr && bag < end.bag; ++bag)
        end.position += on_host->length(bag);
      requests[i] = {.feature = i,
                     .key = i,
                     .op = is_pooled ? reduction_of(model.listed(i).mode) : reduction::gather,
                     .range = {std::exchange(start, end), end},
                     .rows = call.samples,
                     .out = own,
                     .is_weighted = is_weighted,
                     .device_rules = &rules[i],
                     .counts_ids = counts_on_gpu};
    }
    std::optional<timed_range> timed;
    if (model.options().reader.stats != nullptr) timed.emplace(*model.options().reader.stats, model.name());
    model.gpu_of(0).run(call);
    for (std::size_t i = 0; timed && i < model.size(); ++i) {
      model[i].meter.count_ids(requests[i].range.ids());
      model[i].meter.count_call(timed->nanoseconds());
    }
  }
};

EMBSHARD_INLINE batched_tables::batched_tables(const std::vector<embshard::feature>& features, int device,
                                               reader_options options, const gpu_support* gpu) {
  if (features.empty()) fail(errc::invalid_argument, "a table batch needs at least one feature");
  feature_list list;
  for (const embshard::feature& each : features) {
    const std::string key = concat(list.features.size());
    list.features.push_back({key, key, 0, snapshot_of(each.table), gpu, each.mode});
  }
  options.device = checked_device(device);
  options.replica = 0;
  // A collection's sizes are those of one feature.
  options.max_ids = ceil_div(options.max_ids, features.size());
  options.max_bags = ceil_div(options.max_bags, features.size());
  state_.reset(new state{model_reader(std::move(list), {options})});
  state_->requests.resize(features.size());
  for (const embshard::feature& each : features) {
    const std::size_t i = state_->rules.size();
    naming_table(each.table.name(), [&, this] {
      if (each.table.id_count() == every_id)
        fail(errc::unsupported, "only the host can find the rows of any 64-bit id, so it needs a reader of its own");
      if (!state_->reader.own().model().gpu_of(i).reads_all(i))
        fail(errc::unsupported, "GPU ", device,
             " does not read all its rows in place, so it needs a reader of its own");
      if (snapshot_of(each.table)->ids == nullptr) device_resolver::from(each.rules, each.table.rows(), true, nullptr);
    });
    state_->rules.push_back(each.rules);
    state_->dim += each.table.dim();
    if (each.mode == max) state_->weighing = reduction::max;
  }
}

EMBSHARD_INLINE batched_tables::~batched_tables() = default;

EMBSHARD_INLINE std::size_t batched_tables::dim() const { return state_->dim; }

EMBSHARD_INLINE void batched_tables::pool(const bag_batch& bags, const output_matrix& out) {
  const bag_batch checked = checked_bags(bags, state_->weighing);
  state_->run(&checked, {{}, {}}, true, out);
}

EMBSHARD_INLINE void batched_tables::reduce(const device_bag_batch& bags, bool is_pooled, const output_matrix& out) {
  check_device_bags(bags, state_->weighing);
  state_->run(nullptr, bags, is_pooled, out);
}

EMBSHARD_INLINE void batched_tables::use_stream(cuda_stream stream) { state_->reader.own().model().use_stream(stream); }

EMBSHARD_INLINE lookup_result batched_tables::wait() { return state_->reader.wait(); }

}  // namespace embshard::detail
