// Chooses a reader's engine.
#pragma once

#include <memory>

#include "embshard/detail/cpu/kernels.hpp"
#include "embshard/detail/engine/engine.hpp"
#include "embshard/detail/load/snapshot.hpp"
#include "embshard/serving/lease.hpp"

namespace embshard::detail {

std::unique_ptr<engine> make_cpu_engine(const snapshot& table, const kernel_set& kernels, const reader_options& options,
                                        const reader_context& reader);
std::unique_ptr<engine> make_fetching_cpu_engine(const snapshot& table, const kernel_set& kernels,
                                                 const reader_options& options, const reader_context& reader);

/// A reader whose engine is not the one that the table would choose.
reader reader_with(const lease& table, const reader_options& options, engine_factory make);

/// Defined by <embshard/cuda.cuh>, which a table with a GPU tier needs.
template <class P>
struct gpu_engine_maker;

/// Only the engines that the tiers can need are compiled.
template <class P, class... Shards>
std::unique_ptr<engine> make_engine(const snapshot& table, const reader_options& options, reader_context& reader) {
  if constexpr ((names_a_gpu<Shards> || ...)) {
    if (options.device >= 0 || table.device() >= 0) return gpu_engine_maker<P>::make(table, options, reader);
  }
  if (options.device >= 0)
    fail(errc::unsupported, "no GPU kernels were compiled for it: list a GPU tier, even one that gets no rows");
  if constexpr ((is_read_on_demand<Shards> || ...)) {
    if (table.has_storage())
      return make_fetching_cpu_engine(table, kernels_for<P>(options.cpu.instructions), options, reader);
  }
  return make_cpu_engine(table, kernels_for<P>(options.cpu.instructions), options, reader);
}

}  // namespace embshard::detail

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/detail/engine/make_engine.ipp"
#endif
