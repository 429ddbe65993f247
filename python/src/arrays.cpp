#include <functional>
#include <utility>

#include "arrays.hpp"
#include "tensors.hpp"

namespace embshard::python {
namespace {

using nb::dlpack::dtype_code;

/// From _arrays.py. They are never freed, since they are needed until the process ends.
struct {
  nb::handle ndarray, array_struct, prepared, empty, dtype_name, note_write;
} known;

bool suits(nb::dlpack::dtype type, role use) {
  const auto code = static_cast<dtype_code>(type.code);
  if (type.lanes != 1) return false;
  if (use == role::indices) {
    return (code == dtype_code::Int || code == dtype_code::UInt) &&
           (type.bits == 8 || type.bits == 16 || type.bits == 32 || type.bits == 64);
  }
  if (type == nb::dtype<float>()) return true;
  return use != role::weights && type.bits == 16 && (code == dtype_code::Float || code == dtype_code::Bfloat);
}

/// Fills `into`, and returns null. If the library cannot use the array as it is, it returns what that must be.
const char* describe(const nb::dlpack::dltensor& tensor, role use, array& into) {
  if (!suits(tensor.dtype, use))
    return use == role::indices ? "integers" : use == role::weights ? "float32" : "float32, float16 or bfloat16";
  const int place = tensor.device.device_type;
  const bool is_on_host = place == nb::device::cpu::value || place == nb::device::cuda_host::value;
  if (!is_on_host && place != nb::device::cuda::value && place != nb::device::cuda_managed::value)
    return "in host or CUDA memory";
  into.device = is_on_host ? -1 : tensor.device.device_id;
  into.type = tensor.dtype;
  into.shape = {};
  for (int axis = 0; axis < tensor.ndim; ++axis) into.shape.append(static_cast<std::size_t>(tensor.shape[axis]));
  into.size = into.shape.count();
  if (into.size == 0) return nullptr;
  if (tensor.data == nullptr) return "an array that holds its values";
  into.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  std::int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr; stride *= tensor.shape[axis--]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return "contiguous";
  }
  return reinterpret_cast<std::uintptr_t>(into.data) % (tensor.dtype.bits / 8U) == 0 ? nullptr : "aligned";
}

/// The same for an array or a DLPack capsule.
const char* view(nb::handle value, role use, array& into) {
  nb::dlpack::dltensor tensor;
  if (tensors::is_plain(value))
    return tensors::view(value, tensor) ? describe(tensor, use, into) : "a dense tensor that holds its values";
  if (nb::ndarray<> writable; use == role::out && nb::try_cast(value, writable, false)) {
    into.exported = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(value, into.exported, false)) {
    return "an array of plain numbers, in the machine's byte order";
  } else if (use == role::out) {
    return "writable";
  }
  const nb::ndarray<nb::ro>& held = into.exported;
  tensor = {
      held.data_handle(), {held.device_type(), held.device_id()},      static_cast<std::int32_t>(held.ndim()),
      held.dtype(),       const_cast<std::int64_t*>(held.shape_ptr()), const_cast<std::int64_t*>(held.stride_ptr()),
      held.byte_offset()};
  return describe(tensor, use, into);
}

/// NumPy's array interface, which takes a third of the time of its DLPack.
bool view_numpy(nb::handle value, role use, array& into) {
  struct array_interface {
    int two, rank;
    char kind;
    int entry_bytes, flags;
    std::int64_t *sizes, *strides;
    void* data;
  };
  constexpr int contiguous = 0x1, in_native_order = 0x200, writable = 0x400;
  const nb::object capsule = nb::getattr(value, known.array_struct);
  const auto& found = *static_cast<const array_interface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  const int needed = contiguous | in_native_order | (use == role::out ? writable : 0);
  const bool is_number = found.kind == 'i' || found.kind == 'u' || found.kind == 'f';
  if (!is_number || (found.flags & needed) != needed) return false;
  const dtype_code code = found.kind == 'i'   ? dtype_code::Int
                          : found.kind == 'u' ? dtype_code::UInt
                                              : dtype_code::Float;
  const nb::dlpack::dtype type{static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * found.entry_bytes), 1};
  return describe({found.data, {nb::device::cpu::value, 0}, found.rank, type, found.sizes}, use, into) == nullptr;
}

/// Only for NumPy's and PyTorch's own types in host memory, since a subclass may have a mask, and a device a stream.
bool view_at_once(nb::handle value, role use, array& into) {
  if (value.type().is(known.ndarray)) return view_numpy(value, use, into);
  return tensors::is_plain(value) && view(value, use, into) == nullptr && !into.is_on_device();
}

bool has_hidden_state(nb::handle value, role use, bool is_first) {
  if (!tensors::is_plain(value)) return false;
  return tensors::is_negated(value) || (use != role::indices && tensors::requires_grad(value)) ||
         (is_first && tensors::may_be_tracing());
}

std::string place_of(int device) { return device < 0 ? "in host memory" : concat("on GPU ", device); }

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> is_before;
  return !a.empty() && !b.empty() && is_before(a.data(), b.data() + b.size()) &&
         is_before(b.data(), a.data() + a.size());
}

}  // namespace

void import_arrays() {
  known.ndarray = from_package("_arrays", "ndarray").release();
  known.array_struct = PyUnicode_InternFromString("__array_struct__");
  known.prepared = from_package("_arrays", "prepared").release();
  known.empty = from_package("_arrays", "empty").release();
  known.dtype_name = from_package("_arrays", "dtype_name").release();
  known.note_write = from_package("_arrays", "note_write").release();
}

nb::object shape::tuple() const {
  nb::object sizes = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(rank_)));
  if (!sizes.is_valid()) throw nb::python_error();
  for (std::size_t axis = 0; axis < rank_; ++axis)
    PyTuple_SetItem(sizes.ptr(), static_cast<Py_ssize_t>(axis), nb::int_(sizes_[axis]).release().ptr());
  return sizes;
}

void array::require_rank(std::size_t rank) const {
  if (*this && shape.rank() != rank)
    fail(errc::size_mismatch, name, " must be ", rank, "-D, but the shape is ", shape.text());
}

void array::require_shape(const python::shape& wanted) const {
  if (*this && shape != wanted)
    fail(errc::size_mismatch, name, " must have the shape ", wanted.text(), ", not ", shape.text());
}

const char* array::element_name() const {
  return with_element([]<class T>(T /*element*/) {
    return std::is_same_v<T, float> ? "float32" : std::is_same_v<T, float16> ? "float16" : "bfloat16";
  });
}

index_span array::indices() const {
  const auto as = [this]<class T>(T /*entry*/) {
    if (type.code == static_cast<std::uint8_t>(dtype_code::Int)) return index_span(span<const T>());
    return index_span(span<const std::make_unsigned_t<T>>());
  };
  if (type.bits == 64) return as(std::int64_t{});
  if (type.bits == 32) return as(std::int32_t{});
  return type.bits == 16 ? as(std::int16_t{}) : as(std::int8_t{});
}

array call_arrays::take(nb::handle value, const char* name, role use) {
  array taken_in;
  taken_in.name = name, taken_in.source = nb::borrow(value);
  if (view_at_once(value, use, taken_in) && !has_hidden_state(value, use, count_ == 0)) return taken_in;

  tensors::learn_from(value.type());
  constexpr const char* roles[] = {"indices", "weights", "values", "rows", "out"};
  const nb::object result = call(known.prepared, {value.ptr(), nb::str(name).ptr(),
                                                  nb::str(roles[static_cast<std::size_t>(use)]).ptr(), stream_.ptr()});
  taken_in.copy = result[0];
  if (const char* need = view(taken_in.copy, use, taken_in)) fail(errc::invalid_argument, name, " must be ", need);
  if (!taken_in.is_on_device()) return taken_in;
#ifndef EMBSHARD_WITH_CUDA
  fail(errc::device, name, " is on a GPU, but this embshard was built without CUDA: install it with ",
       "pip's option -Csetup-args=-Dcuda=enabled");
#endif
  stream_ = result[1];
  handle_ = static_cast<cuda_stream>(PyLong_AsVoidPtr(stream_.ptr()));
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return taken_in;
}

array call_arrays::input(nb::handle value, const char* name, role use) {
  array given = take(value, name, use);
  if (count_ == 0) device_ = given.device;
  if (given.device != device_)
    fail(errc::invalid_argument, name, " is ", place_of(given.device), ", but ", inputs_[0].name, " is ",
         place_of(device_));
  inputs_.at(count_++) = {name, given.bytes()};
  return given;
}

array call_arrays::output(nb::handle out, const shape& wanted, nb::handle dtype, nb::handle like) {
  array filled;
  if (out.is_none()) {
    if (device_ < 0 && tensors::is_plain(like)) filled.source = tensors::empty(wanted.sizes(), dtype);
    if (!filled) filled.source = call(known.empty, {like.ptr(), wanted.tuple().ptr(), dtype.ptr()});
    if (!view_at_once(filled.source, role::out, filled)) filled = take(filled.source, "the result", role::out);
    filled.require_shape(wanted);
    return filled;
  }
  filled = take(out, "out", role::out);
  filled.require_shape(wanted);
  if (!dtype.is_none() && bytes_of(call(known.dtype_name, {dtype.ptr()})) != filled.element_name())
    fail(errc::invalid_argument, "out is ", filled.element_name(), ", but dtype is ", nb::repr(dtype).c_str());
  if (device_ >= 0 && filled.device != device_)
    fail(errc::invalid_argument, "out is ", place_of(filled.device), ", but ", inputs_[0].name, " is ",
         place_of(device_));
  for (const taken& each : std::span(inputs_).first(count_)) {
    if (overlap(each.bytes, filled.bytes())) fail(errc::invalid_argument, "out overlaps ", each.name);
  }
  if (!out.type().is(known.ndarray)) call(known.note_write, {out.ptr()});
  return filled;
}

array input_on_host(nb::handle value, const char* name, role use) {
  array given = call_arrays().input(value, name, use);
  if (given.is_on_device()) fail(errc::unsupported, name, " must be in host memory for this call");
  return given;
}

}  // namespace embshard::python
