// The definitions for gpu_reader.cuh.
#pragma once

#include <memory>
#include <utility>

#include "embshard/detail/engine/gpu_engine.cuh"
#include "embshard/detail/engine/model_reader.hpp"
#include "embshard/serving/gpu_reader.cuh"

namespace embshard::detail {

EMBSHARD_INLINE std::unique_ptr<gpu_backend> make_gpu_backend(const snapshot& table, const gpu_kernels& kernels,
                                                              reader_options options, read_context& queue,
                                                              const lookup_meter& meter) {
  if (options.device < 0) options.device = table.device();
  const device_scope scope(checked_device(options.device));
  return std::make_unique<gpu_engine>(table, kernels, options, queue, meter.tiers());
}

EMBSHARD_INLINE reader reader_with(const lease& table, const reader_options& options, gpu_factory make_gpu) {
  feature_list list = features_of_table(snapshot_of(table));
  list.features[0].make_gpu = make_gpu;
  return reader(std::make_unique<model_reader>(std::move(list), staging_options{options}));
}

}  // namespace embshard::detail
