// The module `embshard._core`. The Python files beside it give its calls their defaults and their documentation.
#include <unistd.h>

#include <exception>

#include "arrays.hpp"
#include "embshard/live/delta_error.hpp"
#include "interpreter.hpp"

namespace embshard::python {
namespace {

/// Before Python 3.14, a thread that asks for the GIL of an interpreter that is ending is unwound, through frames that
/// would free Python objects. This parks it instead, as 3.14 does.
struct parked_if_unwound {
  bool has_returned = false;

  ~parked_if_unwound() {
    if (has_returned) return;
    for (;;) pause();
  }
};

// Inlined into a destructor, it would end the process before it could park.
[[gnu::noinline]] void take_gil(PyThreadState* state) {
  parked_if_unwound guard;
  PyEval_RestoreThread(state);
  guard.has_returned = true;
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void raise_in_python(const std::exception_ptr& thrown, void* exception_for) {
  try {
    std::rethrow_exception(thrown);
  } catch (const error& cause) {
    const auto* refusal = dynamic_cast<const delta_error*>(&cause);
    const nb::object code = text_of(refusal != nullptr ? name_of(refusal->reason()) : name_of(cause.code()));
    const nb::object raised = call(static_cast<PyObject*>(exception_for), {code.ptr(), nb::bytes(cause.what()).ptr()});
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

released_gil::~released_gil() { take_gil(state_); }

nb::object call(nb::handle function, std::initializer_list<PyObject*> arguments) {
  parked_if_unwound guard;
  PyObject* const result = PyObject_Vectorcall(function.ptr(), arguments.begin(), arguments.size(), nullptr);
  guard.has_returned = true;
  return checked(result);
}

nb::object from_package(const char* module, const char* name) {
  return nb::getattr(nb::module_::import_(concat("embshard.", module).c_str()), name);
}

nb::object text_of(std::string_view bytes) {
  return checked(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "surrogateescape"));
}

std::string bytes_of(nb::handle text) {
  if (!nb::isinstance<nb::str>(text) && !nb::isinstance<nb::bytes>(text))
    fail(errc::invalid_argument, "a name must be a str, not ", nb::repr(text).c_str());
  const auto bytes = nb::borrow<nb::bytes>(
      nb::isinstance<nb::bytes>(text) ? nb::borrow(text)
                                      : checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

}  // namespace embshard::python

NB_MODULE(_core, module) {
  using namespace embshard::python;
  nb::set_leak_warnings(false);  // A daemon thread may hold a model to the end.
  nb::register_exception_translator(raise_in_python, from_package("_errors", "exception_for").release().ptr());
  module.attr("version") = EMBSHARD_VERSION;
#ifdef EMBSHARD_WITH_CUDA
  module.attr("has_cuda") = true;
#else
  module.attr("has_cuda") = false;
#endif
  import_arrays();
  bind_table(module);
  bind_features(module);
  bind_model(module);
  bind_operations(module);
}
