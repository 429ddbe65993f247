#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_embedding_bag_forward_only.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>
#include <fbgemm/FbgemmEmbedding.h>

#include <optional>
#include <stdexcept>

#include "cpu/peers.hpp"

namespace bench {
namespace {

using std::int64_t;

int64_t signed_size(std::size_t size) { return static_cast<int64_t>(size); }

c10::OperatorHandle quantized_operator(const std::string& precision, const std::string& suffix) {
  at::set_num_threads(1);
  const std::string width = precision == "int8" ? "byte" : precision == "int4" ? "4bit" : "2bit";
  return c10::Dispatcher::singleton().findSchemaOrThrow(("quantized::embedding_bag_" + width + suffix).c_str(), "");
}

std::shared_ptr<std::byte> memory_of(const at::Tensor& tensor) {
  return {std::make_shared<at::Tensor>(tensor), static_cast<std::byte*>(tensor.data_ptr())};
}

template <class Stored, class Kernel>
contender calling(const packed_table& table, const Kernel& kernel) {
  return {"fbgemm", [=, rows = signed_size(table.rows())](const sum_batch& batch) {
            if (!kernel(signed_size(batch.offsets.size() - 1), signed_size(batch.ids.size()), rows,
                        reinterpret_cast<const Stored*>(table.bytes.data()), batch.ids.data(), batch.offsets.data(),
                        nullptr, batch.out.data())) {
              throw std::runtime_error("FBGEMM refused a batch");
            }
          }};
}

contender fbgemm_on(const packed_table& table) {
  const int64_t dim = signed_size(table.dim);
  const auto plain = [&]<class Stored>(Stored /*type*/) {
    return calling<Stored>(table, fbgemm::GenerateEmbeddingSpMDM<Stored, int64_t, int64_t>(
                                      dim, false, false, 16, false, true, false, table.precision == "bf16"));
  };
  if (table.precision == "int4") {
    return calling<std::uint8_t>(table, fbgemm::GenerateEmbeddingSpMDMNBit<int64_t, int64_t>(4, dim, false, false));
  }
  if (table.precision == "int8") return plain(std::uint8_t{});
  return table.precision == "fp32" ? plain(float{}) : plain(std::uint16_t{});
}

template <class Operator>
contender torch_calling(const Operator& call, const char* name = "torch") {
  return {name, [call](const sum_batch& batch) {
            const c10::InferenceMode no_gradients;
            const at::Tensor out =
                call(at::from_blob(batch.ids.data(), {signed_size(batch.ids.size())}, at::kLong),
                     at::from_blob(batch.offsets.data(), {signed_size(batch.offsets.size())}, at::kLong));
            if (batch.wants_output) at::from_blob(batch.out.data(), out.sizes(), at::kFloat).copy_(out);
          }};
}

contender torch_on(const packed_table& table) {
  at::set_num_threads(1);
  const int64_t rows = signed_size(table.rows());
  if (table.precision.starts_with("int")) {
    const at::Tensor weight = at::from_blob(table.bytes.data(), {rows, signed_size(table.row_bytes)}, at::kByte);
    const c10::OperatorHandle lookup = quantized_operator(table.precision, "_rowwise_offsets");
    return torch_calling([=](const at::Tensor& ids, const at::Tensor& offsets) {
      c10::Stack stack = {weight, ids, offsets, false, 0, false, {}, {}, true};
      lookup.callBoxed(stack);
      return stack.front().toTensor();
    });
  }
  const at::ScalarType type = table.precision == "fp32"   ? at::kFloat
                              : table.precision == "fp16" ? at::kHalf
                                                          : at::kBFloat16;
  const at::Tensor weight = at::from_blob(table.bytes.data(), {rows, signed_size(table.dim)}, type);
  return torch_calling([=](const at::Tensor& ids, const at::Tensor& offsets) {
    return std::get<0>(at::_embedding_bag_forward_only(weight, ids, offsets, false, 0, false, {}, true));
  });
}

/// Its operators for 16-bit rows need newer processors than the others, and it has none for INT8.
std::optional<contender> zentorch_on(const packed_table& table) {
  const bool is_packed = table.precision == "int4" && table.row_bytes % 4 == 0;
  const auto lookup = c10::Dispatcher::singleton().findSchema(
      {is_packed ? "zentorch::zentorch_quant_embedding_bag" : "zentorch::zentorch_embedding_bag", ""});
  if (!lookup || (!is_packed && table.precision != "fp32")) return std::nullopt;
  const at::Tensor weight =
      at::from_blob(table.bytes.data(), {signed_size(table.rows()), signed_size(table.row_bytes / 4)},
                    is_packed ? at::kInt : at::kFloat);
  const auto call = [=](const at::Tensor& ids, const at::Tensor& offsets) {
    c10::Stack stack = {weight, ids, offsets};
    if (is_packed) stack.insert(stack.end(), {4, at::kFloat});
    stack.insert(stack.end(), {false, 0, false, {}, true, -1, "embedding_bag"});
    lookup->callBoxed(stack);
    return stack.front().toTensor();
  };
  return torch_calling(call, "zentorch");
}

}  // namespace

void load_zentorch(const std::string& library) {
  if (dlopen(library.c_str(), RTLD_NOW) == nullptr)
    throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe)
}

std::vector<contender> peers_on(const packed_table& table) {
  std::vector<contender> peers = {fbgemm_on(table), torch_on(table)};
  if (const std::optional<contender> amd = zentorch_on(table)) peers.push_back(*amd);
  return peers;
}

std::shared_ptr<std::byte> peer_memory(std::size_t bytes) {
  return memory_of(at::empty({signed_size(bytes)}, at::kByte));
}

std::shared_ptr<std::byte> peer_quantize(const std::string& precision, std::span<float> values, std::size_t dim) {
  c10::Stack stack = {at::from_blob(values.data(), {signed_size(values.size() / dim), signed_size(dim)}, at::kFloat)};
  if (precision != "int8") stack.insert(stack.end(), {false, 200, 0.16});
  quantized_operator(precision, "_prepack").callBoxed(stack);
  return memory_of(stack.front().toTensor());
}

}  // namespace bench
