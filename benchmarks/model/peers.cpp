#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>

#include <stdexcept>

#include "model/peers.hpp"

namespace bench {
namespace {

using std::int64_t;

template <class T>
at::Tensor viewing(std::vector<T>& values) {
  return at::from_blob(values.data(), {std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
}

/// FBGEMM keeps scale and bias first.
void store(const es::matrix_source& source, std::byte* rows) {
  const es::row_size size = source.format.size(source.dim);
  source.read(0, {rows, source.rows * size.total()});
  for (std::byte* row = rows; row != rows + source.rows * size.total(); row += size.total())
    std::rotate(row, row + size.codes, row + size.total());
}

}  // namespace

batched_peer load_fbgemm(const std::string& library, const std::vector<es::table_config>& tables) {
  // FBGEMM expects Python to have loaded libtorch, which only this program's search path leads to.
  if (dlopen("libtorch.so", RTLD_NOW) == nullptr || dlopen(library.c_str(), RTLD_NOW) == nullptr)
    throw std::runtime_error(dlerror());
  const c10::InferenceMode no_gradients;
  const bool is_int4 = tables[0].source.format.bits == 4;
  int64_t dim = 0;  // The largest.

  std::vector<int64_t> starts = {0};
  std::vector<std::int32_t> columns = {0}, on_the_host(tables.size(), 3);
  std::vector<std::uint8_t> types(tables.size(), is_int4 ? 3 : 2);
  for (const es::table_config& table : tables) {
    starts.push_back(starts.back() + static_cast<int64_t>(es::detail::round_up(
                                         table.source.rows * table.source.format.size(table.source.dim).total(), 128)));
    columns.push_back(columns.back() + static_cast<std::int32_t>(table.source.dim));
    dim = std::max(dim, static_cast<int64_t>(table.source.dim));
  }
  const at::Tensor weights = at::empty({starts.back()}, at::kByte), none = at::empty({0}, at::kByte);
  starts.pop_back();
  for (std::size_t i = 0; i < tables.size(); ++i)
    store(tables[i].source, static_cast<std::byte*>(weights.data_ptr()) + starts[i]);

  // As the module passes them. The ids and offsets come at 12 and 13; then sum, no weights, and FP32 output.
  const c10::Stack arguments = {weights,
                                none,
                                viewing(on_the_host).clone(),
                                viewing(starts).clone(),
                                viewing(types).clone(),
                                viewing(columns).clone(),
                                int64_t{columns.back()},
                                0,
                                is_int4 ? dim : 0,
                                is_int4 ? 0 : dim,
                                0,
                                0,
                                none,
                                none,
                                0,
                                {},
                                0,
                                {},
                                {},
                                1,
                                0,
                                -1,
                                -1};
  const c10::OperatorHandle lookup =
      c10::Dispatcher::singleton().findSchemaOrThrow("fbgemm::int_nbit_split_embedding_codegen_lookup_function", "");
  return [=](model_batch& batch, int threads, std::span<float> out) {
    if (at::get_num_threads() != threads) at::set_num_threads(threads);
    const c10::InferenceMode inference;
    c10::Stack stack = arguments;
    stack[12] = viewing(batch.ids);
    stack[13] = viewing(batch.offsets);
    lookup.callBoxed(stack);
    if (!out.empty()) std::copy_n(stack.front().toTensor().data_ptr<float>(), out.size(), out.begin());
  };
}

}  // namespace bench
