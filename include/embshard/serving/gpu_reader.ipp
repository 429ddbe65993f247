// The definitions for gpu_reader.cuh.
#pragma once

#include <memory>

#include "embshard/detail/engine/gpu_engine.cuh"
#include "embshard/serving/gpu_reader.cuh"

namespace embshard::detail {

EMBSHARD_INLINE std::unique_ptr<engine> make_gpu_engine(const snapshot& table, const gpu_kernel& kernel,
                                                        reader_options options, reader_context& reader) {
  if (options.device < 0) options.device = table.device();
  const device_scope scope(checked_device(options.device));
  return std::make_unique<gpu_engine>(table, kernel, tracking_gpu_memory(options, *reader.accounts), reader);
}

}  // namespace embshard::detail
