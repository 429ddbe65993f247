// The definitions for make_engine.hpp.
#pragma once

#include <memory>

#include "embshard/detail/engine/cpu_engine.hpp"
#include "embshard/detail/engine/make_engine.hpp"
#include "embshard/detail/engine/versioned_table_reader.hpp"

namespace embshard::detail {

EMBSHARD_INLINE std::unique_ptr<engine> make_cpu_engine(const snapshot& table, const kernel_set& kernels,
                                                        const reader_options& options, const reader_context& reader) {
  return std::make_unique<cpu_engine>(table, kernels, options, reader);
}

EMBSHARD_INLINE std::unique_ptr<engine> make_fetching_cpu_engine(const snapshot& table, const kernel_set& kernels,
                                                                 const reader_options& options,
                                                                 const reader_context& reader) {
  return std::make_unique<fetching_cpu_engine>(table, kernels, options, reader);
}

EMBSHARD_INLINE reader reader_with(const lease& table, const reader_options& options, engine_factory make) {
  return reader(std::make_unique<versioned_table_reader>(
      std::make_unique<table_reader>(snapshot_of(table), options, nullptr, make)));
}

}  // namespace embshard::detail
