// Opens any model with one call. It needs xxHash's header and nlohmann/json, and brings in all of embshard.hpp.
#pragma once

#include <string>
#include <type_traits>

#include "embshard/detail/open/catalog.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/delta_file.hpp"
#include "embshard/io/live_collection_file.hpp"
#include "embshard/open/model.hpp"
#include "embshard/open/open_options.hpp"

#ifdef __CUDACC__
#include "embshard/cuda.cuh"
#include "embshard/detail/open/gpu_catalog.cuh"
#endif

namespace embshard {
namespace detail {

embshard::model open_with(const catalog& built, const std::string& path, const open_options& options);

}  // namespace detail

// Files of one program may differ in whether they have CUDA, so the two kinds of `open` have names of their own.
#if defined(__CUDACC__) || defined(EMBSHARD_WITH_CUDA)
inline namespace with_cuda {
#else
inline namespace without_cuda {
#endif

/// Opens the tables of a safetensors file, a checkpoint's folder or index, a GGUF, npy or table file, or a saved
/// collection, and plans and loads them within a budget. Rows that do not fit are read from those files where that is
/// possible, so the files must not be written to while the model is in use.
///
/// It takes all of `known_precisions`, which takes minutes to compile without the compiled library. To take only some,
/// or one of your own, name them as in `open<int4, fp16>`. GPUs can be used if nvcc compiles the call, or with the
/// compiled library if `EMBSHARD_WITH_CUDA` is defined. Throws `error`, and `errc::bad_plan` if the model does not fit.
template <precision... Precisions>
model open(const std::string& path, const open_options& options = {}) {
  using list = std::conditional_t<sizeof...(Precisions) == 0, known_precisions, precision_list<Precisions...>>;
#if defined(__CUDACC__)
  return detail::open_with(detail::gpu_catalog<list>(), path, options);
#elif defined(EMBSHARD_WITH_CUDA)
  static_assert(sizeof...(Precisions) == 0, "to use a GPU with precisions that you name, compile this file with nvcc");
  return detail::open_with(detail::gpu_catalog<list>(), path, options);
#else
  return detail::open_with(detail::host_catalog<list>(), path, options);
#endif
}

}  // NOLINT(*-namespace-comment*): it has one of two names.
}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/open.ipp"
#endif
