#include <cstdint>

#include "tensors.hpp"

namespace embshard::python::tensors {
namespace {

/// The layout of major version 1. Each function returns 0 if it succeeds.
struct exchange_api {
  using error_sink = void (*)(void* context, const char* kind, const char* message);

  std::uint32_t major, minor;
  const void* older;
  int (*allocate)(nb::dlpack::dltensor* like, void** managed, void* context, error_sink on_error);
  int (*export_managed)(void* object, void** managed);
  int (*adopt)(void* managed, PyObject** object);
  int (*view)(void* object, nb::dlpack::dltensor* out);
};

struct {
  const exchange_api* api = nullptr;
  nb::handle type, is_neg, requires_grad, is_tracing, dispatch_modes, float32, float16, bfloat16;
} torch;

}  // namespace

void learn_from(nb::handle type) {
  if (torch.api != nullptr) return;
  const nb::object found = call(from_package("_arrays", "exchange_api_of"), {type.ptr()});
  if (found.is_none()) return;
  const auto* api = static_cast<const exchange_api*>(PyCapsule_GetPointer(found.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  if (api->major != 1 || api->view == nullptr) return;
  const nb::module_ module = nb::module_::import_("torch");
  const auto kept = [](nb::handle owner, const char* name) { return nb::getattr(owner, name).release(); };
  torch = {api,
           type,
           kept(type, "is_neg"),
           kept(kept(type, "requires_grad"), "__get__"),
           kept(kept(module, "_C"), "_is_tracing"),
           kept(kept(module, "_C"), "_len_torch_dispatch_stack"),
           kept(module, "float32"),
           kept(module, "float16"),
           kept(module, "bfloat16")};
}

bool is_plain(nb::handle value) { return value.type().is(torch.type); }

bool view(nb::handle tensor, nb::dlpack::dltensor& out) {
  if (torch.api->view(tensor.ptr(), &out) == 0) return true;
  PyErr_Clear();
  return false;
}

bool is_negated(nb::handle tensor) { return call(torch.is_neg, {tensor.ptr()}).is(Py_True); }

bool requires_grad(nb::handle tensor) { return call(torch.requires_grad, {tensor.ptr()}).is(Py_True); }

bool may_be_tracing() {
  return call(torch.is_tracing, {}).is(Py_True) || PyObject_IsTrue(call(torch.dispatch_modes, {}).ptr()) != 0;
}

nb::object empty(std::span<const std::size_t> sizes, nb::handle dtype) {
  using nb::dlpack::dtype_code;
  const bool is_wide = dtype.is_none() || dtype.is(torch.float32);
  if (!is_wide && !dtype.is(torch.float16) && !dtype.is(torch.bfloat16)) return {};
  nb::dlpack::dltensor like;
  like.device.device_type = nb::device::cpu::value;
  like.dtype = {static_cast<std::uint8_t>(dtype.is(torch.bfloat16) ? dtype_code::Bfloat : dtype_code::Float),
                static_cast<std::uint8_t>(is_wide ? 32 : 16), 1};
  like.ndim = static_cast<std::int32_t>(sizes.size());
  like.shape = reinterpret_cast<std::int64_t*>(const_cast<std::size_t*>(sizes.data()));
  void* managed = nullptr;
  if (torch.api->allocate(&like, &managed, nullptr, [](void*, const char*, const char*) {}) != 0) return {};
  PyObject* made = nullptr;
  if (torch.api->adopt(managed, &made) != 0) throw nb::python_error();
  return nb::steal(made);
}

}  // namespace embshard::python::tensors
